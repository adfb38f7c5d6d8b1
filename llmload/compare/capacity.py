"""How much load each run carries: the answers of searches, or a rate that overloads only some of the runs."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from llmload.analysis.search import points_of
from llmload.compare.figures import Figures, marked, times
from llmload.compare.lead import Lead
from llmload.compare.match import Sides, offered
from llmload.model.core import OVERLOADED
from llmload.model.repeats import Repeats
from llmload.model.report import Report
from llmload.model.sections import Chart, Column, Series, Table
from llmload.scenario import search

_NOUNS = {"load.users": "users", "load.rate": "conversations a second"}
_MOST_NAMED = 3


class _Found(NamedTuple):
    """One run's search, at one point of its sweep."""

    answer: search.Answer
    goal: str
    offered: dict[str, str]  # all of its workload and load but the searched setting
    best: Repeats

    @property
    def amount(self) -> str:
        """To stand before a noun."""
        return {"none": "no", "unknown": "an unknown number of"}.get(self.answer.brief, self.answer.brief)


class Searches:
    """Runs that searched the same setting. Each tried its own values, so most of their cells have no match."""

    def __init__(self, runs: Mapping[str, Report], setting: str) -> None:
        self._labels, self.setting = list(runs), setting
        found = {label: _points(report, setting) for label, report in runs.items()}
        names = dict.fromkeys(name for points in found.values() for name in points)
        self._points = {name: {label: own[name] for label, own in found.items() if name in own} for name in names}

    @staticmethod
    def of(runs: Mapping[str, Report]) -> "Searches | None":
        setting, *others = {(report.run.scenario.get("search") or {}).get("setting") for report in runs.values()}
        return Searches(runs, setting) if setting and not others else None

    def best_cells(self) -> dict[str, Sides]:
        """By point, where every run has an answer to the same question."""
        return {
            name or "all": {label: each.best for label, each in point.items()}
            for name, point in self._points.items()
            if not self._unlike(point) and all(each.best for each in point.values())
        }

    def lead(self) -> Lead | None:
        if not self._points:
            return None
        noun = _NOUNS.get(self.setting, f"as {self.setting}")
        parts = [self._sentence(name, point, noun) for name, point in list(self._points.items())[:_MOST_NAMED]]
        more = f", and {len(self._points) - _MOST_NAMED} more in the table" if len(self._points) > _MOST_NAMED else ""
        goals = {each.goal for point in self._points.values() for each in point.values()}
        text = (
            f"{f'Keeping {goals.pop()}' if len(goals) == 1 else 'Within its own thresholds'}, {'; '.join(parts)}{more}."
        )
        if unlike := next(filter(None, map(self._unlike, self._points.values())), None):
            text += f" There is no ratio where {unlike}."
        title = f"{noun.capitalize()} carried" if self.setting in _NOUNS else f"Largest {self.setting}"
        return Lead("capacity", math.inf, text, [self._table(title)], self._chart(title))

    def _sentence(self, name: str, point: Mapping[str, _Found], noun: str) -> str:
        (label, first), *others = sorted(point.items(), key=lambda item: -(item[1].answer.best or 0))
        text = f"{label} carries {first.amount} {noun}"
        for own, each in others:
            text += f" and {own} {'an unknown number' if each.answer.carried is None else each.answer.brief}"
        ratio = self._ratio(point, others[0][0], label) if others else None
        return text + (f" ({times(ratio)})" if ratio and ratio != 1 else "") + (f" with {name}" if name else "")

    def _unlike(self, point: Mapping[str, _Found]) -> str | None:
        """Why the runs' answers are not to one question."""
        first, *others = point.values()
        if len(point) < len(self._labels):
            return "only some of the runs searched"
        if any(each.goal != first.goal for each in others):
            return "the searches had other thresholds"
        return "the searches had another workload or load" if any(e.offered != first.offered for e in others) else None

    def _ratio(self, point: Mapping[str, _Found], before: str, after: str) -> float | None:
        if self._unlike(point) or not (point[before].answer.is_exact and point[after].answer.is_exact):
            return None
        old, new = point[before].answer.best, point[after].answer.best
        return new / old if old and new else None

    def _table(self, title: str) -> Table:
        baseline, *others = self._labels
        columns = [Column("With"), Column(baseline, numeric=True)]
        columns += [Column(head, numeric=True) for label in others for head in (label, "Ratio")]
        rows = []
        for name, point in self._points.items():
            texts = {label: each.answer.brief for label, each in point.items()}
            row = [name or "the scenario", texts.get(baseline, "-")]
            for label in others:
                ratio = self._ratio(point, baseline, label)
                direction = "" if ratio is None or ratio == 1 else "better" if ratio > 1 else "worse"
                row += [texts.get(label, "-"), marked(ratio, direction)]
            rows.append(row)
        return Table(title, columns, rows)

    def _chart(self, title: str) -> Chart:
        def carried(found: _Found | None) -> float | None:
            return found.answer.carried if found else None

        points = self._points
        if list(points) == [""]:
            x, bars = Column("Run"), [Series(title, self._labels, [carried(points[""].get(n)) for n in self._labels])]
        else:
            bars = [Series(n, list(points), [carried(point.get(n)) for point in points.values()]) for n in self._labels]
            x = Column("With")
        answers = [(label, each.answer) for point in points.values() for label, each in point.items()]
        open_ended = dict.fromkeys(label for label, answer in answers if not answer.is_exact)
        note = f"A limit was not found in {', '.join(open_ended)}, and may be higher." if open_ended else ""
        return Chart(title, "bars", x, Column(title), bars, note=note)


def _points(report: Report, setting: str) -> dict[str, _Found]:
    found = {}
    for name, cells, answer in points_of(report.run, report.cells):
        scenario = cells[0].settings
        last_word = f".{setting.rpartition('.')[2]}"
        rest = {path: value for path, value in offered(cells[0]).items() if not path.endswith(last_word)}
        best = Repeats(cell for cell in cells if cell.axes[setting] == answer.best)
        found[name] = _Found(answer, search.goal(scenario) + _slo(scenario), rest, best)
    return found


def _slo(scenario: Mapping[str, object]) -> str:
    """A threshold on attainment or goodput means nothing without it."""
    slo, limits = scenario.get("slo"), str(scenario.get("thresholds"))
    if not isinstance(slo, dict) or not ("slo_" in limits or "goodput_" in limits):
        return ""
    return f" (SLO: {', '.join(f'{key} {value:g}' for key, value in slo.items() if value)})"


def overload(figures: Figures) -> Lead | None:
    """The lowest rate that one run keeps up with and another does not."""
    for each in sorted(figures.matches, key=lambda each: each.level or 0):
        behind = [label for label, side in each.sides.items() if side.has(OVERLOADED)]
        sound = {label: side for label, side in each.sides.items() if not (side.flaws or side.is_unchecked(OVERLOADED))}
        ahead = [label for label in sound if label not in behind]
        if behind and ahead and each.is_open_loop:
            where = f"at {each.name}" if len(figures.matches) > 1 else "at this rate"
            return Lead("capacity", math.inf, f"{behind[0]} is overloaded {where}, where {ahead[0]} keeps up.")
    return None
