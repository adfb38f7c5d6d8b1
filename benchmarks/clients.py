"""How each client is installed, given the same closed load with its best settings for one core, and read."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import product, rig

TOKENIZER = "openai-community/gpt2"
# vLLM's benchmark clients run without these, which would bring gigabytes of CUDA.
_GPU_ONLY = """flashinfer-python humming-kernels instanttensor fastsafetensors nvidia-cudnn-frontend nvidia-cutlass-dsl
    pynvvideocodec quack-kernels tilelang tokenspeed-mla torchaudio torchcodec torchvision triton"""
_REQUIREMENTS = {
    "vllm": ["vllm==0.32.0"],
    "aiperf": ["aiperf==0.13.0"],
    "guidellm": ["guidellm[perf]==0.8.1", "torch==2.13.0"],
}


class Load(NamedTuple):
    streams: int
    requests: int
    input_tokens: int = 256
    output_tokens: int = 256
    gap_ms: float = 20
    tls: bool = False


class Claims(NamedTuple):
    """What a client reports. None if it has no such figure."""

    usage: rig.Usage
    ttfts_s: dict[str, float] | None = None  # by the request's id, or by the reply's
    gap_p99_s: float | None = None
    verdict: str | None = None


def installed(name: str) -> Path:
    """A peer's own environment, made on first use."""
    return _environment(name, _REQUIREMENTS[name])


def llmload_at(commit: str) -> Path:
    """The command of another commit of this repository, in an environment of its own."""
    repository = Path(__file__).resolve().parent.parent
    asked = [
        "git",
        "-C",
        str(repository),
        "rev-parse",
        "--verify",
        "--quiet",
        "--end-of-options",
        f"{commit}^{{commit}}",
    ]
    found = subprocess.run(asked, capture_output=True, text=True, check=False).stdout.strip()
    if not found:
        raise rig.Failed(f"{repository} has no commit {commit}")
    return _environment(f"llmload-{found[:12]}", [f"git+{repository.as_uri()}@{found}"]) / "bin/llmload"


def _environment(name: str, requirements: Sequence[str]) -> Path:
    home = rig.CACHE / name
    if not (home / "ready").exists():
        print(f"Installing {name} in {home}", file=sys.stderr)
        links = ["--find-links", os.environ["PIP_FIND_LINKS"]] if "PIP_FIND_LINKS" in os.environ else []
        try:
            subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
            subprocess.run([home / "bin/pip", "install", "-q", "uv"], check=True)
            (home / "skip.txt").write_text("\n".join(_GPU_ONLY.split()))
            install = ["pip", "install", "-q", "--compile-bytecode", "-p", str(home), "--excludes", "skip.txt", *links]
            subprocess.run([home / "bin/uv", *install, *requirements], cwd=home, check=True)
        except subprocess.CalledProcessError:
            raise rig.Failed(f"{name} could not be installed") from None
        (home / "ready").touch()
    return home


def llmload(folder: Path, host: str, load: Load) -> Claims:
    scenario = product.fixed(load.input_tokens, load.output_tokens, users=load.streams, requests=load.requests)
    usage = product.run(folder, host, scenario | {"target": {"tls": {"verify": not load.tls}}})
    ttfts_s = {row["request_id"]: row["ttft_s"] for row in product.rows(folder, "requests.jsonl")}
    return Claims(usage, ttfts_s, product.cell(folder)["metrics"]["itl_s"]["p99"], product.verdict(folder))


def floor(folder: Path, host: str, load: Load) -> Claims:
    if load.tls:
        raise rig.Failed("it has no TLS")
    port = host.rpartition(":")[2]
    return Claims(_run([rig.compiled("floor"), port, load.streams, load.requests, load.output_tokens], folder))


def bench_serve(program: Path, folder: Path, host: str, load: Load, *flags: str) -> tuple[rig.Usage, dict[str, Any]]:
    """The Python and the Rust client take the same flags, and write the same file."""
    options = f"""
        --backend openai-chat --base-url {host} --endpoint /v1/chat/completions --ignore-eos {"--insecure" * load.tls}
        --dataset-name random --random-input-len {load.input_tokens} --random-output-len {load.output_tokens}
        --max-concurrency {load.streams} --num-prompts {load.requests} --request-id-prefix r- --disable-tqdm
        --save-result --save-detailed --result-filename result.json"""
    usage = _run([program, "bench", "serve", *options.split(), *flags], folder, VLLM_NO_USAGE_STATS="1")
    return usage, json.loads((folder / "result.json").read_text())


def vllm_python(folder: Path, host: str, load: Load) -> Claims:
    return _vllm(installed("vllm") / "bin/vllm", folder, host, load)


def vllm_rust(folder: Path, host: str, load: Load) -> Claims:
    return _vllm(next(installed("vllm").glob("lib/*/site-packages/vllm/vllm-rs")), folder, host, load)


def _vllm(program: Path, folder: Path, host: str, load: Load) -> Claims:
    usage, result = bench_serve(program, folder, host, load, "--model", "metronome", "--tokenizer", _tokenizer_folder())
    ttfts_s = {f"r-{number}": ttft_s for number, ttft_s in enumerate(result["ttfts"])}
    return Claims(usage, ttfts_s, result["p99_itl_ms"] / 1e3)


def _tokenizer_folder() -> str:
    """The Rust client's own downloader does not work through every mirror of the hub."""
    patterns = ["config.json", "tokenizer.json", "tokenizer_config.json"]
    code = f"import huggingface_hub as hub; print(hub.snapshot_download({TOKENIZER!r}, allow_patterns={patterns}))"
    return subprocess.check_output([installed("vllm") / "bin/python", "-c", code], text=True).strip()


def aiperf(folder: Path, host: str, load: Load) -> Claims:
    options = f"""
        --url {host} --model metronome --tokenizer {TOKENIZER} --endpoint-type chat --streaming
        --isl {load.input_tokens} --osl {load.output_tokens} --concurrency {load.streams}
        --request-count {load.requests} --workers-max 1 --record-processors 1 --use-server-token-count
        --no-server-metrics --no-gpu-telemetry --ui-type none --artifact-dir ."""
    command = [installed("aiperf") / "bin/aiperf", "profile", *options.split()]
    usage = _run(command, folder, AIPERF_HTTP_SSL_VERIFY="false")
    with (folder / "profile_export.jsonl").open() as file:
        ttfts_s = {
            row["metadata"]["x_request_id"]: ttft["value"] / 1e3
            for row in map(json.loads, file)
            if (ttft := row["metrics"].get("time_to_first_token"))
        }
    summary = json.loads((folder / "profile_export_aiperf.json").read_text())
    return Claims(usage, ttfts_s, summary["inter_chunk_latency"]["p99"] / 1e3)


def guidellm(folder: Path, host: str, load: Load) -> Claims:
    """It sends no request id but keeps the reply's, and has only each request's mean gap."""
    options = f"""
        --backend kind=openai_http,target={host},model=metronome,http2=false
        --tokenizer kind=huggingface_auto,model={TOKENIZER} --profile kind=concurrent,streams={load.streams}
        --data kind=synthetic_text,prompt_tokens={load.input_tokens},output_tokens={load.output_tokens}
        --constraint kind=max_requests,count={load.requests} --metrics kind=generative,sample_size=0
        --output kind=json,path=result.json --disable-console"""
    command = [installed("guidellm") / "bin/guidellm", "run", *options.split()]
    usage = _run(command, folder, GUIDELLM__MAX_WORKER_PROCESSES="1")
    requests = json.loads((folder / "result.json").read_text())["benchmarks"][0]["requests"]["successful"]
    return Claims(usage, {request["response_id"]: request["time_to_first_token_ms"] / 1e3 for request in requests})


def _run(command: Sequence[object], folder: Path, **env: str) -> rig.Usage:
    usage = rig.run(command, folder, env)
    if usage.exit_code:
        raise rig.Failed(f"it ended with exit code {usage.exit_code}; see {folder / 'client.log'}")
    return usage


CLIENTS: dict[str, Callable[[Path, str, Load], Claims]] = {
    "llmload": llmload,
    "vllm-rust": vllm_rust,
    "vllm-python": vllm_python,
    "aiperf": aiperf,
    "guidellm": guidellm,
    "floor": floor,
}
