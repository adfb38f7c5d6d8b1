"""Where prompt tokens came from: the GPU's cache, RAM, disk, or computed again."""

from collections.abc import Mapping

from msgspec.structs import replace

from llmload.hooks import CellData, Declaration, RunData, Scope, Section, Slice, hookimpl

from . import figures, tables, waits

_TITLE = "KV cache tiers"
_READ = [*(metric.name for metric in figures.METRICS), "server.kv_capacity_tokens", "server.prefill_s.mean"]


@hookimpl
def declare() -> Declaration:
    reads = ("server.counted", "server.kv_capacity_tokens", "server.prefill_s")
    return Declaration(metrics=figures.METRICS, reads=reads, findings=("longest_wait",), tab="Server")


@hookimpl
def measure(data: Slice) -> Mapping[str, float | None]:
    return figures.measure(data)


@hookimpl
def analyse_cell(cell: CellData) -> Section | None:
    rounds = [part for part in cell.parts.values() if part.scope.kind == "round"]
    parts = [part for part in cell.parts.values() if part.scope.kind == "build"] + (rounds or [cell.measured])
    # Read through `cell.metrics`, so that the finding is unknown if one of them is void.
    rows = {_label(part.scope): {path: cell.metrics.get(part.scope.path(path)) for path in _READ} for part in parts}
    if all(row.get("kv.prompt_tokens") is None for row in rows.values()):
        return Section(_TITLE, unchecked={"longest_wait": "the server does not say what it had cached"})
    longest = [wait for part in rounds if (wait := waits.longest_wait(part))]
    shown = [*tables.by_phase(rows), *waits.tables(longest)]
    if not rounds and not cell.metrics.get("kv.external_tokens"):
        shown = [replace(table, detail=True) for table in shown]  # nothing spilled, so they are of less interest
    return Section(_TITLE, shown, [tables.chart(rows, "Phase")], list(waits.findings(longest)))


def _label(scope: Scope) -> str:
    return {"cell": "Measured", "build": "Build", "round": f"Round {scope.name}"}[scope.kind]


@hookimpl
def analyse_run(run: RunData) -> Section | None:
    """The cells side by side, where history was at stake."""
    cells = [cell for cell in run.cells if cell.metrics.get("kv.prompt_tokens")]
    at_stake = any(cell.metrics.get("kv.external_tokens") or "round.1.error_rate" in cell.metrics for cell in cells)
    if len(cells) < 2 or not at_stake:
        return None
    rows = {f"{cell.name} (repeat {cell.repeat})" if cell.repeat > 1 else cell.name: cell.metrics for cell in cells}
    table = replace(tables.by_cell(rows), detail=len(cells) == 2 or run.info.is_search)
    return Section(_TITLE, [table], [tables.chart(rows, "Cell")])
