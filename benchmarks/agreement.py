"""llmload and `vllm bench serve` in turns on a real server, which nothing else may use meanwhile."""

import json
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

from benchmarks import clients, product, rig
from benchmarks.table import Row, milliseconds

_LOAD = clients.Load(streams=2, requests=8, input_tokens=64, output_tokens=32)


class _Run(NamedTuple):
    ttft_s: float
    tpot_s: float
    output_tok_s: float
    input_tokens: int
    output_tokens: int
    counted: tuple[int, int]  # by the server


def agreement(folder: Path, host: str, tokenizer: str, runs: int) -> Iterator[Row]:
    theirs, ours = [], []
    for number in range(runs):
        theirs.append(_bench_serve(folder / f"vllm-{number}", host, tokenizer, seed=number))
        # The peer's length leaves out the chat template, and ours is what the server counts.
        ours.append(_llmload(folder / f"llmload-{number}", host, round(theirs[-1].input_tokens / _LOAD.requests)))
    for client, results in {"vllm-python": theirs, "llmload": ours}.items():
        ttfts_s, tpots_s, speeds, inputs, outputs, counted = zip(*results, strict=True)
        yield {
            "Client": client,
            "Median TTFT, ms": milliseconds(*_spread(ttfts_s)),
            "Median TPOT, ms": milliseconds(*_spread(tpots_s)),
            "Output, tok/s": " / ".join(f"{speed:.1f}" for speed in _spread(speeds)),
            "Input tokens, client / server": f"{sum(inputs):,} / {sum(pair[0] for pair in counted):,}",
            "Output tokens, client / server": f"{sum(outputs):,} / {sum(pair[1] for pair in counted):,}",
        }


def _spread(values: tuple[float, ...]) -> tuple[float, float, float]:
    return min(values), statistics.median(values), max(values)


def _bench_serve(folder: Path, host: str, tokenizer: str, seed: int) -> _Run:
    folder.mkdir(parents=True)
    program, before = clients.installed("vllm") / "bin/vllm", _counters(host)
    model = json.loads(_get(f"{host}/v1/models"))["data"][0]["id"]  # the peer can find only vLLM's by itself
    flags = "--model", model, "--tokenizer", tokenizer, "--seed", str(seed)
    _, result = clients.bench_serve(program, folder, host, _LOAD, *flags)
    after = _counters(host)
    return _Run(
        ttft_s=result["median_ttft_ms"] / 1e3,
        tpot_s=result["median_tpot_ms"] / 1e3,
        output_tok_s=result["output_throughput"],
        input_tokens=result["total_input_tokens"],
        output_tokens=result["total_output_tokens"],
        counted=(after[0] - before[0], after[1] - before[1]),
    )


def _llmload(folder: Path, host: str, input_tokens: int) -> _Run:
    folder.mkdir(parents=True)
    scenario = product.fixed(input_tokens, _LOAD.output_tokens, users=_LOAD.streams, requests=_LOAD.requests)
    product.run(folder, host, scenario)
    metrics, records = product.cell(folder)["metrics"], list(product.rows(folder, "requests.jsonl"))
    counted = metrics["server"]["counted"]
    return _Run(
        ttft_s=metrics["ttft_s"]["p50"],
        tpot_s=metrics["tpot_s"]["p50"],
        output_tok_s=metrics["output_tok_s"],
        input_tokens=sum(record["input_tokens"] for record in records),
        output_tokens=sum(record["output_tokens"] for record in records),
        # From the run's own scrapes, since counters read around the command would include pre-flight's trial.
        counted=(round(counted["prompt_tokens"]), round(counted["output_tokens"])),
    )


def _get(url: str) -> str:
    with urlopen(url, timeout=10) as reply:
        return str(reply.read().decode())


def _counters(host: str) -> tuple[int, int]:
    text = _get(f"{host}/metrics")

    def total(names: str) -> int:
        if not (values := re.findall(rf"^(?:{names})(?:\{{.*\}})? (\S+)$", text, re.MULTILINE)):
            raise rig.Failed(f"{host}/metrics has no {names}")
        return round(sum(map(float, values)))

    return (
        total("vllm:prompt_tokens_total|llamacpp:prompt_tokens_total"),
        total("vllm:generation_tokens_total|llamacpp:tokens_predicted_total"),
    )
