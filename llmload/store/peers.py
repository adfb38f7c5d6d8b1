"""What `vllm bench serve --save-result` and AIPerf save, with their figures under our names and in our units."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llmload.errors import UsageError
from llmload.text_files import open_decoded

VLLM, AIPERF = "vllm bench serve", "AIPerf"
AIPERF_SUMMARY = "profile_export_aiperf.json"
# The endpoint that each --backend of `vllm bench serve` stands for.
BACKENDS = {"openai": "completions", "vllm": "completions", "openai-chat": "chat", "openai-responses": "responses"}

_HEAD_CHARS = 2**16
_SIGNS = re.compile(r'"(num_prompts|total_input_tokens|input_config|request_throughput)"')
_BETWEEN_RESULTS = re.compile(r"(?:[\s,\[\]]+|(?:#|//).*)*")
_STATISTICS = ("p50", "p90", "p95", "p99", "min", "max")
_VLLM_TIMES = {"ttft_s": "ttft", "tpot_s": "tpot", "itl_s": "itl", "e2e_s": "e2el"}
_VLLM_RATES = {
    "output_tok_s": "output_throughput",
    "total_tok_s": "total_token_throughput",
    "requests_per_s": "request_throughput",
}
_AIPERF_DISTRIBUTIONS = {
    "ttft_s": "time_to_first_token",
    "answer_s": "time_to_first_output_token",
    "tpot_s": "inter_token_latency",
    "itl_s": "inter_chunk_latency",
    "e2e_s": "request_latency",
    "decode_tok_s": "output_token_throughput_per_user",
    "input_tokens": "input_sequence_length",
    "output_tokens": "output_sequence_length",
}
_AIPERF_RATES = {
    "output_tok_s": "output_token_throughput",
    "total_tok_s": "total_token_throughput",
    "requests_per_s": "request_throughput",
}
_AIPERF_UNITS = {"ms": 1000} | dict.fromkeys(("sec", "tokens", "requests"), 1)
_AIPERF_UNITS |= dict.fromkeys(("tokens/sec", "tokens/sec/user", "requests/sec"), 1)


@dataclass(frozen=True, kw_only=True)
class PeerResult:
    """One benchmark of another tool."""

    tool: str
    version: str | None = None
    model: str | None = None
    endpoint: str | None = None
    concurrency: int | None = None  # the most requests in flight
    rate: float = math.inf  # of arrivals, a second
    burstiness: float = 1.0  # the shape of the gamma distribution of their gaps: 1 is Poisson, and infinity is even
    other_load: str | None = None  # what the load was, if those three don't describe it
    ok: int
    failed: int = 0
    is_whole: bool = True
    counts_own_tokens: bool = False  # with a tokenizer, where others take the server's counts
    is_speculative: bool = False
    label: str = ""
    metrics: dict[str, float] = field(default_factory=dict)  # by our paths


def result_files(path: Path) -> list[Path]:
    """The file itself, or those of a folder. Below its summary, AIPerf keeps one for each phase, the warm-up too."""
    if not path.is_dir():
        return [path] if path.is_file() else []
    folders = {file.parent for file in path.rglob(AIPERF_SUMMARY)}
    summaries = [folder / AIPERF_SUMMARY for folder in folders if folders.isdisjoint(folder.parents)]
    return sorted(summaries or filter(Path.is_file, path.glob("*.json")))


def read_results(path: Path) -> list[PeerResult]:
    """Several if they were appended to one file, and none if it is another kind of file."""
    results = []
    for number, saved in enumerate(_objects(path), 1):
        try:
            if "total_input_tokens" in saved and "completed" in saved:
                results.append(_bench_serve(saved))
            elif "input_config" in saved:
                results.append(_aiperf(saved))
            elif results:
                raise ValueError("it is of neither `vllm bench serve` nor AIPerf")
            else:
                break
        except ValueError as why:
            raise UsageError(f"{path}, result {number}: {why}") from None
    return results


def _objects(path: Path) -> Iterator[dict[str, Any]]:
    with open_decoded(path, "replace") as file:
        head = file.read(_HEAD_CHARS)
        if not _SIGNS.search(head):
            return
        text = head + file.read()
    place = 0
    while (between := _BETWEEN_RESULTS.match(text, place)) and (place := between.end()) < len(text):
        try:
            value, place = json.JSONDecoder().raw_decode(text, place)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path} is not whole JSON: {error}") from None
        yield value if isinstance(value, dict) else {}


def _bench_serve(saved: Mapping[str, Any]) -> PeerResult:
    if "total_output_tokens" not in saved:
        raise ValueError("it has no total_output_tokens, so it is no benchmark of text generation")
    ok = int(_number(saved["completed"], "completed"))
    metrics = {path: _number(saved[key], key) for path, key in _VLLM_RATES.items() if saved.get(key) is not None}
    for name, theirs in _VLLM_TIMES.items():
        keys = {stat: f"{stat}_{theirs}_ms" for stat in ("mean", *_STATISTICS)}
        keys |= {"p50": f"median_{theirs}_ms"} if f"median_{theirs}_ms" in saved else {}
        # It writes 0 for a time that it did not measure.
        metrics |= {f"{name}.{stat}": _number(saved[key], key) / 1000 for stat, key in keys.items() if saved.get(key)}
    for side in ("input", "output") if ok else ():
        metrics[f"{side}_tokens.mean"] = _number(saved[f"total_{side}_tokens"], f"total_{side}_tokens") / ok
    asked = int(_number(saved.get("num_prompts") or ok, "num_prompts"))  # older versions don't count failures
    backend, cap = str(saved.get("backend") or ""), saved.get("max_concurrency")
    return PeerResult(
        tool=VLLM,
        model=str(saved.get("model_id") or "") or None,
        endpoint=BACKENDS.get(backend, backend) or None,
        concurrency=int(_number(cap, "max_concurrency")) if cap else None,
        rate=_number(saved.get("request_rate") or "inf", "request_rate", may_be_infinite=True),
        burstiness=_number(saved.get("burstiness") or 1, "burstiness", may_be_infinite=True),
        other_load="a rate that ramps up" if saved.get("ramp_up_strategy") else None,
        ok=ok,
        failed=int(_number(saved["failed"], "failed")) if saved.get("failed") is not None else max(0, asked - ok),
        is_speculative=bool(saved.get("spec_decode_acceptance_rate")),
        label=str(saved.get("label") or ""),
        metrics=metrics,
    )


def _aiperf(saved: Mapping[str, Any]) -> PeerResult:
    def figure(key: str, stat: str = "avg") -> float | None:
        metric = _mapping(saved.get(key))
        if metric.get(stat) is None:
            return None
        if str(metric.get("unit")) not in _AIPERF_UNITS:
            raise ValueError(f"{key} is in {metric.get('unit')}, a unit that llmload does not know")
        return _number(metric[stat], key) / _AIPERF_UNITS[metric["unit"]]

    figures = {path: figure(key) for path, key in _AIPERF_RATES.items()}
    for name, key in _AIPERF_DISTRIBUTIONS.items():
        figures |= {f"{name}.mean": figure(key), **{f"{name}.{stat}": figure(key, stat) for stat in _STATISTICS}}
    config, errors = _mapping(saved["input_config"]), saved.get("error_summary")
    endpoint = _mapping(config.get("endpoint"))
    counts = [_mapping(each).get("count", 1) for each in errors] if isinstance(errors, list) else []
    return PeerResult(
        tool=AIPERF,
        version=str(saved.get("aiperf_version") or "") or None,
        model=_aiperf_model(config),
        endpoint=str(endpoint.get("type") or "") or None,
        ok=round(figure("request_count") or 0),
        failed=round(figure("error_request_count") or sum(_number(count, "error_summary") for count in counts)),
        is_whole=saved.get("was_cancelled") is not True and saved.get("is_complete") is not False,
        counts_own_tokens=not endpoint.get("use_server_token_count"),
        metrics={path: value for path, value in figures.items() if value is not None},
        **_aiperf_load(config),
    )


def _aiperf_model(config: Mapping[str, Any]) -> str | None:
    match config:
        case {"models": {"items": [{"name": name}, *_]}} | {"endpoint": {"model_names": [name, *_]}}:
            return str(name)
    return None


def _aiperf_load(config: Mapping[str, Any]) -> dict[str, Any]:
    match config:
        case {"phases": [*_, dict(phase)]}:
            kind, rate, shape = phase.get("type"), phase.get("rate"), phase.get("smoothness")
        case {"loadgen": dict(phase)}:  # of its earlier versions
            rate, shape = phase.get("request_rate"), phase.get("arrival_smoothness")
            kind = phase.get("arrival_pattern") or phase.get("request_rate_mode") or "poisson"
            kind = kind if rate else "concurrency"
        case _:
            return {"other_load": "a load that its file does not describe"}
    if kind not in ("concurrency", "poisson", "gamma", "constant") or phase.get("rate_series"):
        return {"other_load": f"a load of the type {'rate_series' if phase.get('rate_series') else kind}"}
    if not rate and not phase.get("concurrency"):
        return {"other_load": "a load that its file does not describe"}
    return {
        "concurrency": int(_number(phase["concurrency"], "concurrency")) if phase.get("concurrency") else None,
        "rate": _number(rate or "inf", "rate", may_be_infinite=True),
        "burstiness": math.inf if kind == "constant" else _number(shape or 1, "smoothness"),
        "other_load": "a load that ramps up" if phase.get("rate_ramp") or phase.get("concurrency_ramp") else None,
    }


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _number(value: Any, name: str, *, may_be_infinite: bool = False) -> float:
    try:
        if float(value) >= 0 and (may_be_infinite or float(value) < 1e15):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{name} is not a number of 0 or more")
