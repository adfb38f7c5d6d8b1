"""What tokens and requests cost, from the price of the servers under test."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import harmonic_mean

from llmload.hooks import (
    CellReport,
    Column,
    Declaration,
    Finding,
    Metric,
    Number,
    RunData,
    Section,
    Settings,
    Slice,
    Table,
    hookimpl,
)

# Each is the price of a second, over a rate, for so many units.
_COSTS = {
    "cost_per_million_output": ("output_tok_s", 1e6, "1M output tokens"),
    "cost_per_million_total": ("total_tok_s", 1e6, "1M tokens, in and out"),
    "cost_per_thousand_requests": ("requests_per_s", 1e3, "1,000 requests"),
}


class CostSettings(Settings, frozen=True, kw_only=True):
    per_hour: Number
    currency: str = "$"


@hookimpl
def declare() -> Declaration:
    metrics = [
        Metric(name, "", "lower", f"Cost of {label}", headline=(name,) if name == "cost_per_million_output" else ())
        for name, (_, _, label) in _COSTS.items()
    ]
    return Declaration(settings=CostSettings, metrics=metrics, findings=("best_cost",), tab="Cells", default_on=False)


@hookimpl
def measure(data: Slice, settings: CostSettings) -> Mapping[str, float | None]:
    if data.scope.startswith(("workload.", "model.", "replica.")):
        return {}  # the price pays for all of the traffic, and nothing says what a part of it used
    return {
        name: settings.per_hour / 3600 / rate * units if (rate := data.metrics.get(path)) else None
        for name, (path, units, _) in _COSTS.items()
    }


@hookimpl
def analyse_run(run: RunData, settings: CostSettings) -> Section | None:
    repeats: dict[str, list[CellReport]] = defaultdict(list)
    for cell in run.cells:
        if cell.metrics.get("cost_per_million_output") is not None:
            repeats[cell.name].append(cell)
    if not repeats:
        return None
    columns = [Column("Cell"), *(Column(label, settings.currency) for _, _, label in _COSTS.values())]
    rows = [[name, *(_mean(cells, path) for path in _COSTS)] for name, cells in repeats.items()]
    note = f"At {_money(settings.per_hour, settings.currency)} an hour, if every hour paid for ran at this load."
    table = Table("Cost", columns, rows, note, detail=len(rows) > 1)
    return Section("Cost", [table], findings=list(_best(list(repeats.values()), settings.currency)))


def _best(loads: Sequence[Sequence[CellReport]], currency: str) -> Iterator[Finding]:
    """For each workload, since tokens of different shapes are not the same goods."""
    shapes = defaultdict(list)
    for cells in loads:
        shapes[repr(cells[0].settings.get("workload"))].append(cells)
    for tried in shapes.values():
        candidates = [cells for cells in tried if all(map(_meets_slo, cells))]
        if not candidates or len(tried) == 1 < len(shapes):  # nothing was chosen, and the table has each cost
            continue
        cells = min(candidates, key=lambda cells: _mean(cells, "cost_per_million_output") or 0)
        output, total, requests = (_money(_mean(cells, path), currency) for path in _COSTS)
        where = "cheapest load that" if tried[1:] else "one load, which"
        text = (
            f"At the {where} meets the SLO ({cells[0].name}), a million output tokens cost {output},"
            f" a million in and out {total}, and a thousand requests {requests}."
        )
        yield Finding("best_cost", "info", text)


def _money(amount: float | None, currency: str) -> str:
    if amount is None:
        return "an unknown amount"
    digits = f"{amount:,.2f}" if amount >= 0.1 else f"{amount:.2g}"
    return f"{digits} {currency}" if currency.isalpha() else currency + digits


def _meets_slo(cell: CellReport) -> bool:
    doubtful = any(one.kind == "overloaded" or "slo_attainment" in one.voids for one in cell.findings)
    return cell.outcome == "finished" and cell.metrics.get("slo_met") == 1 and not doubtful


def _mean(cells: Sequence[CellReport], path: str) -> float | None:
    """Harmonic, which is the cost at the repeats' mean rate."""
    values = [value for cell in cells if (value := cell.metrics.get(path))]
    return harmonic_mean(values) if values else None
