"""Finds a cell's measured window, and cuts its rows into the slices that metrics are computed over."""

import itertools
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from llmload.analysis import throughput
from llmload.analysis.by_time import InFlight, SamplePicker, Seconds, ended_s
from llmload.model.columns import NO_ROWS, Columns
from llmload.model.data import Figures, Slice, Span, changed
from llmload.model.gaps import GapHistogram
from llmload.model.rows import Traffic
from llmload.model.scope import CELL, TRAFFIC_SHARES, Scope
from llmload.store.run_log import CellLog, StoredPhase

_FIRST_ROUNDS, _LAST_ROUNDS = 50, 10
_MOST_SHARES = 100
_BASELINE_S = 10  # counters are measured from a sample before the span
_USUAL_WINDOWS, _MOST_WINDOWS = 48, 2000
_ROUND_WIDTHS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 28800, 86400)


@dataclass(frozen=True)
class _Segment:
    """One span of a slice, and the requests sent in it."""

    stage: StoredPhase
    span: Span
    rows: slice  # of the cell's requests
    own: bool  # it runs from their first send to their last token, so that nothing flows in or out
    whole: bool = True  # it covers its stage from edge to edge


class Slicer:
    """`since_s` is finite for the live view, which has only the requests that ended after it."""

    def __init__(self, log: CellLog, requests: Columns, now_s: float, since_s: float) -> None:
        self.log = log
        self.end_s = log.ended.t_s if log.ended else now_s
        self.traffic = self.workers = NO_ROWS
        self.samples: Mapping[str, Columns] = {}
        self._pickers: dict[str, SamplePicker] = {}
        self._since_s = since_s
        requests = requests.where(lambda rows: ended_s(rows) >= since_s)
        self.requests = requests.where(np.argsort(requests["start_s"], kind="stable"))
        self._by_phase = {phase: self.requests["phase"] == phase for phase in ("build", "measure")}
        self._segments = list(self._find("measure"))
        self._spans = [segment.span for segment in self._segments]
        rounds = {segment.stage.round: segment for segment in self._segments if segment.stage.round}
        windows = self._divide() if self._segments else []
        self._parts = {"": self._segments}  # by scope; a share of the traffic has the cell's
        if build := list(self._find("build")):
            self._parts["build"] = build
        for place, number in enumerate(sorted(rounds)):
            if place < _FIRST_ROUNDS or place >= len(rounds) - _LAST_ROUNDS or self._named(f"round.{number}"):
                self._parts[f"round.{number}"] = [rounds[number]]
        self._parts |= {f"window.{number}": segments for number, segments in enumerate(windows, 1)}
        self._window_starts = [segments[0].span.start_s for segments in windows]
        self._round_starts = {number: segment.span.start_s for number, segment in rounds.items()}
        # All gaps and the watched ones, by the scopes that they count in.
        self._gaps: defaultdict[frozenset[str], tuple[GapHistogram, GapHistogram]]
        self._gaps = defaultdict(lambda: (GapHistogram(), GapHistogram()))
        self._traffic_of: dict[str, Columns] = {}  # each share of the traffic

    def add_gaps(self, row: Traffic) -> None:
        if not row.gaps or row.t_s < self._since_s or row.phase not in self._by_phase:
            return
        if row.phase == "build":
            scopes = ["build"]
        elif row.round and row.round not in self._round_starts:
            return
        else:
            window = bisect_right(self._window_starts, self._round_starts.get(row.round or 0, row.t_s - row.span_s / 2))
            scopes = ["", f"workload.{row.workload}", f"window.{max(window, 1)}"]
            scopes += [f"round.{row.round}"] if f"round.{row.round}" in self._parts else []
        every, watched = self._gaps[frozenset(scopes)]
        every.add(row.gaps)
        watched.add(row.watched_gaps)

    def attach(self, traffic: Columns, workers: Columns, samples: Mapping[str, Columns]) -> None:
        self.traffic, self.workers = (rows.where(rows["t_s"] >= self._since_s) for rows in (traffic, workers))
        self.samples = {name: rows.where(rows["t_s"] >= self._since_s - _BASELINE_S) for name, rows in samples.items()}
        self._pickers = {plugin: SamplePicker(rows) for plugin, rows in self.samples.items() if len(rows)}

    def slices(self) -> dict[Scope, Slice]:
        """The cell's first. Each holds the core's metrics."""
        slices = {data.scope: self.measure(data) for data in list(self._unmeasured())}
        cell = slices[CELL]
        for column in TRAFFIC_SHARES:
            overlapping = dict(cell.overlapping.groups(column))
            traffic = dict(self.traffic.groups(column)) if column in self.traffic.names else {}
            for place, (name, requests) in enumerate(cell.requests.groups(column)):
                scope = Scope(f"{column}.{name}")
                if place < _MOST_SHARES or self._named(scope):
                    self._traffic_of[scope] = traffic.get(name, NO_ROWS)
                    rows = overlapping.get(name, requests)
                    share = changed(cell, scope=scope, requests=requests, overlapping=rows, workers=NO_ROWS)
                    slices[scope] = self.measure(share)
        return slices

    def measure(self, data: Slice) -> Slice:
        """Fills in what was served, the gaps and the core's metrics."""
        segments, traffic = self._parts.get(data.scope, self._segments), self._traffic_of.get(data.scope, self.traffic)
        own = all(segment.own for segment in segments)
        # Until a request ends it has no record, and only the per-second rows know of its tokens.
        recorded = self.log.ended is not None or all(segment.stage.idle_end for segment in segments)
        if recorded or own:
            work = throughput.of_records(data, None if own else self._spans)
        else:
            work = throughput.of_traffic(data, traffic)
        if own and not recorded:
            work = throughput.with_unrecorded(work, traffic, [segment.stage for segment in segments])
        histograms = [pair for scopes, pair in self._gaps.items() if data.scope in scopes]
        return changed(
            data,
            served=partial(data.overlapping.compute, work.served),
            gaps=GapHistogram(every for every, _ in histograms),
            watched_gaps=GapHistogram(watched for _, watched in histograms),
            metrics=Figures(throughput.metrics(data, work, self.log.rules.load.users)),
        )

    def with_samples(self, data: Slice, plugin: str) -> Slice:
        picker, segments = self._pickers.get(plugin), self._parts.get(data.scope, ())
        return changed(data, samples=[picker.of(each.stage, each.span, each.whole) for each in segments if picker])

    def _named(self, scope: str) -> bool:
        return any(text.lstrip().startswith(f"{scope}.") for text in self.log.rules.thresholds)

    def _find(self, phase: str) -> Iterator[_Segment]:
        rules, numbers = self.log.rules, self.requests.compute(lambda rows: np.nan_to_num(rows["round"]))
        numbers[~self._by_phase[phase]] = -1
        sent = np.argsort(numbers, kind="stable")
        numbers.sort()
        for stage in self.log.stages:
            end_s = max(self.end_s, stage.start_s) if stage.end_s is None else stage.end_s
            still_live = stage.end_s is None and math.isfinite(self._since_s)
            if stage.phase != phase or end_s < self._since_s or (stage.round and still_live):
                continue
            first, last = np.searchsorted(numbers, [stage.round or 0, (stage.round or 0) + 1])
            mine = sent[first:last]
            rows = slice(mine[0], mine[-1] + 1) if len(mine) else slice(0, 0)
            timed = phase == "measure" and not stage.round and bool(rules.load.duration or not rules.workload)
            whole = stage.start_s >= self._since_s
            own = bool(stage.round) or phase == "build" or (whole and not timed and stage.idle_start and stage.idle_end)
            span = Span(max(stage.start_s, self._since_s), end_s)
            if len(mine) and own:
                span = _first_to_last(self.requests.where(mine))
                span = span._replace(end_s=end_s) if stage.end_s is None else span
            yield _Segment(stage, span, rows, own, whole)

    def _divide(self) -> list[list[_Segment]]:
        """Into windows of one width, of which the last takes the remainder. A round goes whole into one."""
        start_s, end_s = self._segments[0].span.start_s, self._segments[-1].span.end_s
        length_s, measured = end_s - start_s, self.requests.where(self._by_phase["measure"])
        least_s = max(length_s / _USUAL_WINDOWS, float(np.median(measured["elapsed_s"])) if len(measured) else 0)
        width_s = self.log.rules.load.window or next((s for s in _ROUND_WIDTHS_S if s >= least_s), least_s)
        width_s = max(width_s, length_s / _MOST_WINDOWS, 1e-3)
        count = max(1, int(min(length_s / width_s + 0.01, _MOST_WINDOWS)))
        if count == 1:
            return [self._segments]
        if self._segments[0].stage.round:
            by_window = itertools.groupby(
                self._segments, lambda segment: min((segment.span.start_s - start_s) // width_s, count - 1)
            )
            return [list(segments) for _, segments in by_window]
        segment = self._segments[0]
        edges = [*(start_s + width_s * np.arange(count)).tolist(), end_s]
        cuts = [segment.rows.start, *np.searchsorted(self.requests["start_s"], edges[1:-1]), segment.rows.stop]
        return [
            [_Segment(segment.stage, Span(*span), slice(*rows), own=False, whole=False)]
            for span, rows in zip(itertools.pairwise(edges), itertools.pairwise(cuts), strict=True)
        ]

    def _unmeasured(self) -> Iterator[Slice]:
        in_flight, health = InFlight(self.requests), Seconds(self.workers)
        for scope, segments in self._parts.items():
            spans = [segment.span for segment in segments]
            filled = [segment.rows for segment in segments if segment.rows.stop > segment.rows.start]
            rows = slice(filled[0].start, filled[-1].stop) if filled else slice(0)
            requests = self.requests.where(rows).where(self._by_phase["build" if scope == "build" else "measure"][rows])
            yield Slice(
                scope=Scope(scope),
                settings=self.log.started.settings,
                server=self.log.started.server,
                spans=spans,
                idle_edges=all(each.whole and each.stage.idle_start and each.stage.idle_end for each in segments),
                requests=requests,
                overlapping=in_flight.during(spans[0]) if segments and not segments[0].own else requests,
                cell_requests=NO_ROWS if math.isfinite(self._since_s) else self.requests,
                workers=health.touching(spans),
                metrics=Figures(),
            )


def _first_to_last(requests: Columns) -> Span:
    """From the first send to the last token, or to the last end if none had a token."""
    answered = requests.where(requests["output_tokens"] > 0)
    end_s = (answered if len(answered) else requests).compute(ended_s).max()
    return Span(float(requests.where(slice(1))["start_s"][0]), float(end_s))
