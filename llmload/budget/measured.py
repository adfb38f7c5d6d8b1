"""Sets the budget beside what a stored run's server reported, and the speed that its streams got."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from llmload.budget.deployment import Deployment
from llmload.budget.estimate import estimate
from llmload.budget.loaded import KV_VALUE_BYTES
from llmload.model.report import Report
from llmload.model.sections import voids_all
from llmload.model.server import ServerInfo

_SPEED = "decode_tok_s.p50"


class CellComparison(Struct, frozen=True, kw_only=True):
    name: str
    served_model: str | None
    predicted_kv_cache_tokens: int | None  # None for a KV data type whose size is not known
    kv_cache_tokens: int | None
    speed_bound_tok_s: float | None
    decode_tok_s: float | None
    concurrency: float | None


class Comparison(Struct, frozen=True, kw_only=True):
    folder: str
    simulated: bool
    cells: list[CellComparison]


def compare(folder: Path, report: Report, deployment: Deployment) -> Comparison:
    """Each cell has a budget of its own: a sweep may restart the server with other flags."""
    cells = []
    for cell in report.cells:
        server = cell.server if cell.outcome == "failed" else cell.server or report.run.server
        served = _as_disclosed(deployment, server) if server and not report.run.simulated else deployment
        budget, is_sized = estimate(served), served.kv_cache_dtype in ("auto", *KV_VALUE_BYTES)
        distrusted = any(voids_all(finding) for finding in cell.findings)
        void = distrusted or cell.is_void(_SPEED)
        cells.append(
            CellComparison(
                name=cell.name,
                served_model=server.model if server else None,
                predicted_kv_cache_tokens=budget.reported_kv_cache_tokens if is_sized else None,
                kv_cache_tokens=server.cache_tokens if server else None,
                speed_bound_tok_s=budget.speed_bound_tok_s,
                decode_tok_s=None if void else cell.metrics.get(_SPEED),
                concurrency=cell.metrics.get("concurrency"),
            )
        )
    return Comparison(folder=str(folder), simulated=report.run.simulated, cells=cells)


def _as_disclosed(deployment: Deployment, server: ServerInfo) -> Deployment:
    disclosed = {
        "block_size": _label(server, "block_size"),
        "kv_cache_dtype": _label(server, "cache_dtype", lambda name: "fp8" if name.startswith("fp8") else name),
        "kv_cache_memory_bytes": _label(server, "kv_cache_memory_bytes"),
        "gpu_memory_utilization": _label(server, "gpu_memory_utilization", float),
        "max_model_len": server.context_tokens,
    }
    return replace(deployment, **{key: value for key, value in disclosed.items() if value})


def _label(server: ServerInfo, label: str, read: Callable[[str], Any] = int) -> Any:
    try:
        return read(server.cache[label])
    except (KeyError, ValueError):  # vLLM writes "None" for what is unset
        return 0
