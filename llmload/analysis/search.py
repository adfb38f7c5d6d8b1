"""A search's answer, from the cells that it tried. Inside a sweep, there is a search for each of its points."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from llmload.analysis import search_charts
from llmload.analysis.checks import SEARCH
from llmload.analysis.judgement import passed
from llmload.model.core import OUTSIDE_FIT
from llmload.model.metric_index import MetricIndex
from llmload.model.report import CellReport, Check
from llmload.model.rows import RunEnded, RunInfo
from llmload.model.sections import Chart, Column, Finding, Section, Series, Table
from llmload.scenario import search
from llmload.scenario.sweep import shortest_names

_RESULTS = {True: "passed", False: "failed", None: "unknown"}
_TITLES = {"load.users": "Users carried", "load.rate": "Conversations carried per second"}
_MOST_NAMED = 8


class Conclusion(NamedTuple):
    check: Check
    section: Section
    best: CellReport | None  # the first of those at the largest value that passed


class Point(NamedTuple):
    """One search of a run."""

    name: str  # of the sweep's point; empty if there is no sweep
    cells: list[CellReport]
    answer: search.Answer

    def at(self, setting: str, value: float | None) -> CellReport | None:
        return next((cell for cell in self.cells if cell.axes[setting] == value), None)


def conclude(info: RunInfo, cells: Sequence[CellReport], ended: RunEnded | None, index: MetricIndex) -> Conclusion:
    setting = info.scenario["search"]["setting"]
    points = points_of(info, cells) or [_point(info, [], "")]
    top = max(points, key=lambda point: point.answer.best or 0)
    trials = _trials(setting, points)
    searches = [search_charts.Trials(point.name, point.cells, point.answer.best) for point in points]
    charts = list(search_charts.against_limits(setting, searches, index))
    if info.scenario.get("sweep") and top.cells:
        text = _overview(setting, points, whole=bool(ended and ended.outcome == "finished"))
        table, chart = _by_point(setting, points, is_fitted=bool(info.prediction and info.prediction.fit))
        section = Section("Search", [table, trials], [chart, *charts], [Finding("capacity", "info", text)])
    else:
        text = top.answer.text
        section = Section("Search", [trials], charts, [Finding("capacity", "info", text)])
    settled, stopped = all(point.answer.settled for point in points), bool(ended and ended.outcome == "stopped")
    if top.answer.best is not None and (settled or stopped):
        check = Check(SEARCH, "pass", text)
    else:
        check = Check(SEARCH, "fail" if settled else "void", text)
    return Conclusion(check, section, top.at(setting, top.answer.best))


def points_of(info: RunInfo, cells: Sequence[CellReport]) -> list[Point]:
    """Those at which a cell has ended. Their settings tell them apart, since a cell's name abridges long values."""
    setting = info.scenario["search"]["setting"]
    groups: dict[str, list[CellReport]] = {}
    for cell in cells:
        if cell.outcome not in ("stopped", "unfinished"):
            groups.setdefault(repr([value for key, value in cell.axes.items() if key != setting]), []).append(cell)
    points, names = [], Counter[str]()
    for group in groups.values():
        name = group[0].name.rpartition(" ")[0]  # the last word is the searched setting's
        names[name] += 1
        points.append(_point(info, group, name if names[name] == 1 else f"{name} #{names[name]}"))
    return points


def _point(info: RunInfo, cells: list[CellReport], name: str) -> Point:
    scenario, setting = info.scenario, info.scenario["search"]["setting"]
    causes = {cell.axes[setting]: cause for cell in reversed(cells) if (cause := _cause(cell))}
    if scenario.get("sweep") and cells:
        scenario = cells[0].settings | {"search": scenario["search"]}
    return Point(name, cells, search.answer(scenario, [(cell.axes[setting], passed(cell)) for cell in cells], causes))


def _trials(setting: str, points: Sequence[Point]) -> Table:
    rows = []
    for point in points:
        for cell in sorted(point.cells, key=lambda cell: cell.axes[setting]):
            limits = [check for check in cell.checks if check.rule in cell.settings.get("thresholds", ())]
            evidence = "; ".join(check.text for check in _deciding(cell) or limits)
            rows.append([point.name, cell.axes[setting], _RESULTS[passed(cell)], evidence])
    columns = [Column("With"), Column(setting), Column("Result"), Column("Evidence")]
    if not points[0].name:
        return Table("Search", columns[1:], [row[1:] for row in rows])
    return Table("Every trial", columns, rows, detail=True)


def _overview(setting: str, points: Sequence[Point], whole: bool) -> str:
    parts = [f"{point.answer.brief} with {point.name}" for point in points[:_MOST_NAMED]]
    more = f", and {len(points) - _MOST_NAMED} more in the table" if len(points) > _MOST_NAMED else ""
    goals = {search.goal(point.cells[0].settings) for point in points}
    goal = goals.pop() if len(goals) == 1 else "within the thresholds"
    text = f"{_title(setting)}, keeping {goal}: {'; '.join(parts)}{more}."
    return text if whole else f"{text} The sweep is not finished."


def _by_point(setting: str, points: Sequence[Point], is_fitted: bool) -> tuple[Table, Chart]:
    rows: list[list[str | None]] = []
    for point in points:
        answer = point.answer
        failing, best = point.at(setting, answer.failing), point.at(setting, answer.best)
        failed = [cell for cell in point.cells if cell.axes[setting] == answer.failing and not passed(cell)]
        limit = "search.to was reached" if answer.finished else "the search is not finished"
        if failed:
            limit = (
                f"at {answer.failing:.12g}, {'; '.join(check.brief or check.text for check in _deciding(failed[0]))}"
            )
        outside = any(cell and cell.has(OUTSIDE_FIT) for cell in (best, failing))
        within = is_fitted and (best or answer.settled)  # or there is no answer to place
        rows.append([point.name, answer.brief, limit, "outside" if outside else "within" if within else None])
    title = _title(setting)
    columns = [Column("With"), Column(title, numeric=True), Column("Limit"), Column("Fitted range")]
    axis, names = shortest_names([point.name for point in points])
    answers = dict(zip(names, (point.answer for point in points), strict=True))
    at_least = [name for name, answer in answers.items() if answer.best is not None and not answer.is_exact]
    note = f"The limit was not found at {', '.join(at_least)}, and may be higher." if at_least else ""
    series = [Series(title, names, [answer.carried for answer in answers.values()])]
    chart = Chart(title, "bars", Column(axis or "With"), Column(title), series, note=note, lead=search_charts.LEAD + 1)
    return Table(title, columns, rows, export="capacity"), chart


def _title(setting: str) -> str:
    return _TITLES.get(setting, f"Largest {setting}")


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
