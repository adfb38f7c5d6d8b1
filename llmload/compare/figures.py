"""Which figures of the matched cells may be set against each other, and which of their changes are clear."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from llmload.compare import same_work
from llmload.compare.match import Match, Sides
from llmload.compare.statistics import Contrast, beyond_noise, contrast
from llmload.formatting import quantity
from llmload.model.core import OVERLOADED
from llmload.model.metric_index import MetricIndex
from llmload.model.repeats import Repeats
from llmload.model.report import Report
from llmload.model.sections import Value

THROUGHPUT = "output_tok_s"

_LEAST_CHANGE, _LEAST_CHANGE_BETWEEN_TOOLS = 1.02, 1.1
# With no interval to go by, it takes more of the figures that vary more from run to run.
_LEAST_CHANGE_OF_TYPICAL, _LEAST_CHANGE_OF_TAIL, _LEAST_CHANGE_OF_ONE_REQUEST = 1.1, 1.25, 2
_LEAST_REQUESTS = {"p90": 10, "p95": 20, "p99": 100}  # with fewer, the percentile is only the slowest request


class Change(NamedTuple):
    """Of one figure in one cell, from the baseline to a later run."""

    match: Match
    contrast: Contrast
    direction: str  # better or worse; empty if noise or other work may explain it


class Figures:
    def __init__(
        self, runs: Mapping[str, Report], matches: Sequence[Match], gated: Sequence[str], *, one_tool: bool
    ) -> None:
        """For any change or ratio, every run must have each of the `matches`."""
        self.least_change = _LEAST_CHANGE if one_tool else _LEAST_CHANGE_BETWEEN_TOOLS
        self.labels, self.matches = list(runs), matches
        self.index = MetricIndex(metric for report in runs.values() for metric in report.declared)
        self._indexes = {label: MetricIndex(report.declared) for label, report in runs.items()}
        cells = Repeats(cell for each in matches for side in each.sides.values() for cell in side)
        headline = self.index.headline
        self.medians = [path for path in headline if path.endswith(".p50") and cells.measured(path)]
        self.costs = [path for path in headline if path.startswith("cost_")]
        wanted = dict.fromkeys([*gated, THROUGHPUT, *self.medians, *self.costs, *headline])
        self.paths = [path for path in wanted if cells.measured(path)]
        self._changes: dict[tuple[str, str], dict[str, Change]] = {}

    def title(self, path: str) -> str:
        return self.index.column(path).title

    def units(self, path: str) -> dict[str, str]:
        """By run. They differ for prices in different currencies."""
        return {label: unit for label, index in self._indexes.items() if (unit := index.unit(path)) is not None}

    def has_one_unit(self, path: str) -> bool:
        return len(set(self.units(path).values())) <= 1

    def text(self, path: str, value: float) -> str:
        return quantity(value, self.index.column(path).unit)

    def value(self, path: str, label: str, side: Repeats) -> Value:
        values = side.measured(path)
        return Value(fmean(values) if values else None, self.units(path).get(label, ""), side.is_void(path))

    def mean(self, path: str, side: Repeats) -> float | None:
        """None unless a conclusion may rest on it."""
        return None if self.why_unsound(path, side) else side.mean(path)

    def why_unsound(self, path: str, side: Repeats) -> str | None:
        if side.flaws:
            return side.flaws[0]
        if len(side.measured(path)) < len(side):
            return "not measured"
        if same_work.is_estimate(path, side, self.index):
            return "estimated token counts"
        return "void" if side.is_void(path) else None

    def contrast(self, path: str, pair: Sides) -> Contrast | None:
        before, after = pair.values()
        if self.has_one_unit(path) and self.mean(path, before) and self.mean(path, after) is not None:
            return contrast(before.measured(path), after.measured(path))
        return None

    def changes(self, path: str, label: str) -> dict[str, Change]:
        """By the cell's name, where the figure is sound in both the baseline and that run."""
        if (path, label) not in self._changes:
            pairs = [(each, {own: each.sides[own] for own in (self.labels[0], label)}) for each in self.matches]
            found = [(each, pair, change) for each, pair in pairs if (change := self.contrast(path, pair))]
            tests = max(1, len(found) * (len(self.labels) - 1))
            standing = beyond_noise([change for _, _, change in found], tests)
            self._changes[path, label] = {
                each.name: Change(each, change, self._direction(path, each, pair, change, clear))
                for (each, pair, change), clear in zip(found, standing, strict=True)
            }
        return self._changes[path, label]

    def _direction(self, path: str, match: Match, pair: Sides, change: Contrast, clear: bool | None) -> str:
        metric = self.index.metric(path)
        if not metric or not metric.better or clear is False:
            return ""
        if change.factor < self.least_change:
            return ""
        if clear is None and _may_be_chance(path, pair, change, is_noisy=bool(metric.stats) or match.is_open_loop):
            return ""
        is_better = (change.after > change.before) == (metric.better == "higher")
        winner, loser = reversed(pair) if is_better else pair
        is_queue_length = metric.unit == "s" and all(side.has(OVERLOADED) for side in pair.values())
        if is_queue_length or same_work.has_other_slo(path, pair, self.index):
            return ""
        return "" if same_work.may_explain_lead(pair[winner], pair[loser]) else "better" if is_better else "worse"


def is_tail(path: str) -> bool:
    return path.endswith((".min", ".p90", ".p95", ".p99", ".max"))


def _may_be_chance(path: str, pair: Sides, change: Contrast, *, is_noisy: bool) -> bool:
    """Where there are too few repeats to tell."""
    if not is_tail(path):
        return is_noisy and change.factor < _LEAST_CHANGE_OF_TYPICAL
    requests = min(sum(cell.requests.ok for cell in side) for side in pair.values())
    is_one_request = requests < _LEAST_REQUESTS.get(path.rpartition(".")[2], 0)
    return change.factor < (_LEAST_CHANGE_OF_ONE_REQUEST if is_one_request else _LEAST_CHANGE_OF_TAIL)


def times(ratio: float | None) -> str:
    return "-" if ratio is None or math.isinf(ratio) else f"{ratio:,.2f}x"


def marked(ratio: float | None, direction: str) -> str:
    return f"{times(ratio)} ({direction})" if direction else times(ratio)


def interval_text(change: Contrast | None) -> str | None:
    interval = change.interval() if change else None
    return f"{interval[0]:,.2f}-{interval[1]:,.2f}" if interval else None
