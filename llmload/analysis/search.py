"""A search's answer, from the cells that it tried."""

from collections.abc import Sequence

from llmload.analysis.checks import SEARCH
from llmload.analysis.judgement import passed
from llmload.model.report import CellReport, Check
from llmload.model.rows import RunEnded, RunInfo
from llmload.model.sections import Column, Table
from llmload.scenario.search import answer

_RESULTS = {True: "passed", False: "failed", None: "unknown"}


def conclude(info: RunInfo, cells: Sequence[CellReport], ended: RunEnded | None) -> tuple[Check, Table]:
    setting = info.scenario["search"]["setting"]
    tried = [cell for cell in cells if cell.outcome not in ("stopped", "unfinished")]
    causes = {cell.axes[setting]: cause for cell in reversed(tried) if (cause := _cause(cell))}
    found = answer(info.scenario, [(cell.axes[setting], passed(cell)) for cell in tried], causes)
    rows = []
    for cell in tried:
        limits = [check for check in cell.checks if check.rule in cell.settings.get("thresholds", ())]
        evidence = "; ".join(check.text for check in _deciding(cell) or limits)
        rows.append([cell.axes[setting], _RESULTS[passed(cell)], evidence])
    table = Table("Search", [Column(setting), Column("Result"), Column("Evidence")], rows)
    if not found.settled and not (ended and ended.outcome == "stopped"):
        return Check(SEARCH, "void", found.text), table
    return Check(SEARCH, "fail" if found.best is None else "pass", found.text), table


def _deciding(cell: CellReport) -> list[Check]:
    """The checks that kept the cell from passing."""
    outcome = "void" if passed(cell) is None else "fail"
    return [check for check in cell.checks if check.outcome == outcome]


def _cause(cell: CellReport) -> str | None:
    """Why it did not pass, unless that goes without saying: it broke its only threshold."""
    limits, deciding = cell.settings.get("thresholds", ()), _deciding(cell)
    if not deciding or (passed(cell) is False and len(limits) == 1 and [check.rule for check in deciding] == limits):
        return None
    check = next((check for check in deciding if check.rule not in limits), deciding[0])
    return check.brief or check.text
