"""A search's answer, from the cells that it tried."""

from collections.abc import Sequence

from llmload.report.model import CellReport, Check
from llmload.report.sections import Column, Table
from llmload.results.checks import SEARCH
from llmload.results.rows import RunInfo
from llmload.scenario.search import answer


def conclude(info: RunInfo, cells: Sequence[CellReport]) -> tuple[Check, Table]:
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
