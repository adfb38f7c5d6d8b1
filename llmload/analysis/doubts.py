"""Spreads a cell's doubts to its figures, and finds how far each figure may be off.

A doubt reaches the metrics that are computed from what it is about. Where it gives bounds, those metrics are measured
again at both ends, so that a doubt which changes little voids nothing.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from llmload.analysis import bounds
from llmload.analysis.measuring import Measurer
from llmload.model import paths
from llmload.model.columns import Columns, counter_of
from llmload.model.core import EVERYTHING
from llmload.model.data import Doubt
from llmload.model.metric_index import ANY_COLUMN, MetricIndex
from llmload.model.report import Uncertainty
from llmload.model.scope import Scope
from llmload.model.sections import Finding

TOLERANCE = 0.05  # a figure that may be further off is void
_SMALL_SHARE = 0.005  # but a share of 0 that may be 0.1% is not
_UNBOUNDED = 1e18  # a figure this large was computed from a bound of infinity


class _Margin(NamedTuple):
    """How far below and above a figure the truth may lie, and the kinds of doubt that reach it."""

    below: float = 0
    above: float = 0
    kinds: tuple[str, ...] = ()


class Doubts:
    def __init__(self, measurer: Measurer, requests: Columns, metric_index: MetricIndex) -> None:
        self.all: list[Doubt] = []
        self._measurer, self._requests, self._metric_index = measurer, requests, metric_index
        self._margins: defaultdict[Scope, dict[str, _Margin]] = defaultdict(dict)  # by scope and path

    def add(self, doubts: Iterable[tuple[str, Doubt]]) -> None:
        """Each with the name of its plugin, or "" for the core. Bounds that are added together are tried together."""
        groups: defaultdict[str, list[Doubt]] = defaultdict(list)
        for plugin, doubt in doubts:
            self.all.append(doubt)
            self._void(doubt, self._measurer.resting_on(doubt.about, plugin))
            # Times are late or early together. A count moves alone, or its error could cancel theirs in a rate.
            for group in bounds.groups_of(doubt, self._requests):
                groups[group].append(doubt)
        for group, together in groups.items():
            self._bound(together, bounds.at_ends(together, group, self._requests))

    def add_findings(self, findings: Iterable[Finding], plugin: str) -> bool:
        """An invalid one is a doubt about the metrics that it names, or else about all. True if there was one."""
        windows = [scope for scope in self._measurer.slices if scope.kind == "window"]
        doubts = []
        for finding in findings:
            for name in finding.voids or ([EVERYTHING] if finding.severity == "invalid" else []):
                scope, rest = paths.split(name, self._metric_index.metrics)
                scopes = windows if scope == paths.WORST_WINDOW else [scope] if scope else None
                doubts.append((plugin, Doubt(finding.kind, finding.text, [rest], scopes=scopes)))
        self.add(doubts)
        return bool(doubts)

    def uncertain(self) -> dict[str, Uncertainty]:
        """By full path."""
        found = {
            scope.path(path): self._uncertainty(path, margin.kinds, *self._range(scope, path))
            for scope, margins in self._margins.items()
            if scope.kind != "window"
            for path, margin in margins.items()
        }
        return found | dict(self._worst_windows())

    def _void(self, doubt: Doubt, reached: Sequence[str]) -> None:
        for scope, part in self._measurer.slices.items():
            if doubt.scopes is None or scope in doubt.scopes:
                for path in reached:
                    if part.metrics[path] is not None:
                        self._widen(scope, path, [doubt.kind], math.inf, math.inf)

    def _bound(self, doubts: Sequence[Doubt], ends: bounds.Ends) -> None:
        reached = self._measurer.resting_on([ANY_COLUMN, *ends.columns])
        counters = [(doubt.kind, counter_of(rows)) for doubt, rows in zip(doubts, ends.doubted, strict=True)]
        for scope, part in self._measurer.slices.items():
            kinds = [kind for kind, count in counters if count(part.requests) or count(part.overlapping)]
            if not kinds:
                continue
            at_ends = [self._measurer.again(scope, end, reached) for end in (ends.lowest, ends.highest)]
            for path in reached:
                value, others = part.metrics[path], [figures[path] for figures in at_ends]
                known = [other for other in others if other is not None]
                if value is not None and len(known) == 2:
                    self._widen(scope, path, kinds, value - min(value, *known), max(value, *known) - value)
                elif value is not None or len(known) == 2:
                    self._widen(scope, path, kinds, math.inf, math.inf)

    def _widen(self, scope: Scope, path: str, kinds: Iterable[str], below: float, above: float) -> None:
        if below or above:
            earlier = self._margins[scope].get(path, _Margin())
            self._margins[scope][path] = _Margin(earlier.below + below, earlier.above + above, (*earlier.kinds, *kinds))

    def _range(self, scope: Scope, path: str) -> tuple[float, float, float]:
        value = self._measurer.slices[scope].metrics[path] or 0
        below, above, _ = self._margins[scope].get(path, _Margin())
        return value, value - below, value + above

    def _worst_windows(self) -> Iterator[tuple[str, Uncertainty]]:
        windows = {scope: part for scope, part in self._measurer.slices.items() if scope.kind == "window"}
        for path in {path for scope in windows for path in self._margins.get(scope, ())}:
            metric = self._metric_index.metrics.get(path)
            if metric and metric.better:
                known = [s for s, part in windows.items() if part.metrics[path] is not None or path in self._margins[s]]
                worst = max if metric.better == "lower" else min
                value, low, high = map(worst, zip(*(self._range(scope, path) for scope in known), strict=True))
                kinds = [kind for scope in known for kind in self._margins[scope].get(path, _Margin()).kinds]
                if low < high:
                    yield paths.WORST_WINDOW.path(path), self._uncertainty(path, kinds, value, low, high)

    def _uncertainty(self, path: str, kinds: Iterable[str], value: float, low: float, high: float) -> Uncertainty:
        metric = self._metric_index.metrics.get(path)
        floor = _SMALL_SHARE if metric and metric.unit == "share" else 0
        sound = all(
            abs(end) < _UNBOUNDED and abs(end - value) <= max(TOLERANCE * abs(end), floor) for end in (low, high)
        )
        lowest, highest = (end if abs(end) < _UNBOUNDED else None for end in (low, high))
        return Uncertainty(tuple(dict.fromkeys(kinds)), lowest, highest, void=not sound)
