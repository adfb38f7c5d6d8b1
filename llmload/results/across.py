"""The core's conclusions across cells: repeats with their confidence intervals, and a search's answer."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from llmload.report.catalogue import Catalogue, measured
from llmload.report.model import CellReport, Check
from llmload.report.sections import Column, Table, Value
from llmload.report.units import SCALED, quantity
from llmload.results.checks import SEARCH
from llmload.results.rows import RunInfo
from llmload.results.stats import margin_95
from llmload.scenario.search import answer


def repeats(cells: Sequence[CellReport], catalogue: Catalogue) -> Iterator[Table]:
    groups = defaultdict(list)
    for cell in cells:
        if cell.outcome == "finished":
            groups[cell.name].append(cell)
    repeated = {name: group for name, group in groups.items() if len(group) > 1}
    paths = [path for path in catalogue.headline if any(measured(path, group) for group in repeated.values())]
    if not paths:
        return
    columns = [catalogue.column(path) for path in paths]
    shown: list[list[Value]] = []
    exact: list[list[Value]] = []
    for name, group in repeated.items():
        shown.append([name, len(group)])
        for path, column in zip(paths, columns, strict=True):
            values = measured(path, [cell for cell in group if not catalogue.void(path, [cell])])
            mean, margin = sum(values) / len(values) if values else None, margin_95(values)
            unit = column.unit if column.unit in SCALED else ""
            shown[-1].append(quantity(mean, unit) + ("" if margin is None else f" ± {quantity(margin, unit)}"))
            exact.append([name, path, len(values), mean, margin])
    note = "The mean over repeats, and half the width of its 95% confidence interval by Student's t."
    yield Table("Repeats", [Column("Cell"), Column("Repeats"), *columns], shown, note)
    titles = ("Name", "Metric", "Repeats", "Mean", "Margin")
    yield Table("Repeats, unrounded", [Column(title) for title in titles], exact, note, detail=True, export="repeats")


def search(info: RunInfo, cells: Sequence[CellReport]) -> tuple[Check, Table]:
    setting = info.scenario["search"]["setting"]
    tried = [cell for cell in cells if cell.outcome not in ("stopped", "unfinished")]
    best, text = answer(info.scenario, [(cell.axes[setting], cell.passed) for cell in tried])
    rows = [[cell.axes[setting], "passed" if cell.passed else "failed", _why(cell)] for cell in tried]
    table = Table("Search", [Column(setting), Column("Result"), Column("Evidence")], rows)
    return Check(SEARCH, "fail" if best is None else "pass", text), table


def _why(cell: CellReport) -> str:
    broken = [check for check in cell.checks if check.outcome != "pass"]
    limits = [check for check in cell.checks if check.rule in cell.settings.get("thresholds", ())]
    return "; ".join(check.text for check in broken or limits)
