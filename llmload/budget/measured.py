"""Sets the budget beside what a stored run's server reported, and the speed that its streams got."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct

from llmload.budget.estimate import Budget
from llmload.model.report import Report
from llmload.model.server import ServerInfo

_SPEED = "decode_tok_s.p50"
_LABELS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "block_size": ("block_size", int),
    "kv_cache_dtype": ("cache_dtype", str),
    "kv_cache_memory_bytes": ("kv_cache_memory_bytes", int),
    "gpu_memory_utilization": ("gpu_memory_utilization", float),
}


class CellComparison(Struct, frozen=True, kw_only=True):
    name: str
    served_model: str | None
    predicted_kv_cache_tokens: int
    kv_cache_tokens: int | None
    speed_bound_tok_s: float | None
    decode_tok_s: float | None
    concurrency: float | None


class Comparison(Struct, frozen=True, kw_only=True):
    folder: str
    simulated: bool
    cells: list[CellComparison]


def compare(folder: Path, report: Report, predict: Callable[[dict[str, Any]], Budget]) -> Comparison:
    """`predict` is given the settings that a cell's server disclosed: a sweep may restart it with other flags."""
    cells = []
    for cell in report.cells:
        server = cell.server if cell.outcome == "failed" else cell.server or report.run.server
        budget = predict(_settings(server) if server and not report.run.simulated else {})
        distrusted = any(finding.severity == "invalid" and not finding.voids for finding in cell.findings)
        void = distrusted or cell.is_void(_SPEED)
        cells.append(
            CellComparison(
                name=cell.name,
                served_model=server.model if server else None,
                predicted_kv_cache_tokens=budget.reported_kv_cache_tokens,
                kv_cache_tokens=_capacity(server.cache) if server else None,
                speed_bound_tok_s=budget.speed_bound_tok_s,
                decode_tok_s=None if void else cell.metrics.get(_SPEED),
                concurrency=cell.metrics.get("concurrency"),
            )
        )
    return Comparison(folder=str(folder), simulated=report.run.simulated, cells=cells)


def _settings(server: ServerInfo) -> dict[str, Any]:
    found = {key: _label(server.cache, label, read) for key, (label, read) in _LABELS.items()}
    return {key: value for key, value in (found | {"max_model_len": server.context_tokens}).items() if value}


def _capacity(cache: dict[str, str]) -> int | None:
    blocks, block_tokens = (_label(cache, label, int) or 0 for label in ("num_gpu_blocks", "block_size"))
    return _label(cache, "kv_cache_size_tokens", int) or blocks * block_tokens or None


def _label(cache: dict[str, str], label: str, read: Callable[[str], Any]) -> Any:
    try:
        return read(cache[label])
    except (KeyError, ValueError):  # vLLM writes "None" for what is unset
        return None
