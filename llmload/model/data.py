"""What plugins analyse: a cell's rows, cut into slices, and the doubts about them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmload.model.columns import NO_ROWS, Columns
from llmload.model.gaps import GapHistogram
from llmload.model.repeats import Repeats
from llmload.model.report import CellReport
from llmload.model.rows import RunInfo
from llmload.model.scope import Scope
from llmload.model.sections import Finding
from llmload.model.server import ServerInfo

STALL_S = 2.0  # a request that is cut after this much silence has hung

Bounds = Mapping[str, tuple[NDArray[Any], NDArray[Any]]]


class Figures(dict[str, float | None]):
    """Metrics by path. One that is absent, perhaps because its plugin is off, was not measured."""

    def __missing__(self, path: str) -> None:
        return None


class Span(NamedTuple):
    start_s: float
    end_s: float


def merged(spans: Iterable[Span], within_s: float = 0) -> list[Span]:
    """In order, with those joined that overlap or lie that close."""
    joined: list[Span] = []
    for span in sorted(spans):
        if joined and span.start_s <= joined[-1].end_s + within_s:
            span = Span(joined[-1].start_s, max(joined.pop().end_s, span.end_s))
        joined.append(span)
    return joined


def overlap_s(spans: Sequence[Span], start_s: NDArray[Any], end_s: NDArray[Any]) -> NDArray[np.float64]:
    """How long each interval lies inside the spans, which are in order."""
    if not spans:
        return np.zeros(len(start_s))
    edges = np.maximum.accumulate(np.ravel(spans))
    inside_so_far = np.concatenate([[0], np.cumsum(np.diff(edges) * (np.arange(1, len(edges)) % 2))])
    overlap: NDArray[np.float64] = np.interp(end_s, edges, inside_so_far) - np.interp(start_s, edges, inside_so_far)
    return overlap


class _OnDemand:
    """An array field that may be given as a function, so that a long run's slices need not all hold their arrays."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, holder: object, value: NDArray[np.float64] | Callable[[], NDArray[np.float64]]) -> None:
        vars(holder)[self._name] = value

    def __get__(self, holder: object, owner: type) -> NDArray[np.float64]:
        value = vars(holder)[self._name] if holder else lambda: np.zeros(0)
        return value() if callable(value) and holder else value  # type: ignore[return-value]


@dataclass(frozen=True, kw_only=True)
class Slice:
    """What metrics are computed over: a cell's measured window, or one part of the cell."""

    scope: Scope
    settings: Mapping[str, Any]  # the cell's, as stored
    server: ServerInfo | None
    spans: Sequence[Span]
    idle_edges: bool  # nothing was in flight at any span's start or end, so counter deltas are exact
    requests: Columns  # those sent in it: Record's fields, with tags as tags.<name>; every status
    overlapping: Columns = NO_ROWS  # those in flight during it, whenever they were sent
    cell_requests: Columns = NO_ROWS  # all of the cell's, of every phase; none while a live view has only the latest
    # For each of `overlapping`: the part of it that was served in the spans, from 0 to 1; 0 if it failed.
    served: _OnDemand = _OnDemand()
    gaps: GapHistogram = field(default_factory=GapHistogram)
    watched_gaps: GapHistogram = field(default_factory=GapHistogram)  # of the streams that were read eagerly
    workers: Columns = NO_ROWS  # Health's fields, for the seconds that touch the spans; none for a share of the traffic
    samples: Sequence[Columns] = ()  # this plugin's, for each span, edge to edge; none for a share of the traffic
    metrics: Mapping[str, float | None]  # the core's and those of the plugins that ran before, for this slice

    def __post_init__(self) -> None:
        object.__setattr__(self, "scope", Scope(self.scope))  # it may be given as plain text

    @property
    def window_s(self) -> float:
        return sum(span.end_s - span.start_s for span in self.spans)

    @property
    def starved(self) -> Columns:
        """Warm-up requests that got no token in all of the measured window, or hung in mid-reply."""
        if not self.spans or self.scope.kind == "window":
            return self.overlapping.where(slice(0))
        rows = self.overlapping.where(lambda rows: rows["phase"] == "warmup")
        unserved = rows["start_s"] + np.fmin(rows["ttft_s"], rows["elapsed_s"]) >= self.spans[-1].end_s
        return rows.where(unserved | (rows["silent_s"] >= STALL_S))

    @property
    def closed_loop(self) -> bool:
        """Its users wait for each reply. Those of a locustfile do."""
        return bool(self.settings.get("load", {}).get("users")) or not self.settings.get("workload")


def changed(data: Slice, **fields: Any) -> Slice:
    """As `dataclasses.replace`, but `served` stays uncomputed."""
    return Slice(**vars(data) | fields)


@dataclass(frozen=True, kw_only=True)
class CellData:
    name: str
    clock: str = "kernel"  # as in run.json
    measured: Slice
    parts: Mapping[Scope, Slice]  # of many rounds, only the first and the last few
    requests: Columns  # of every phase
    traffic: Columns  # Traffic's fields; `gaps` and `merged_gaps` are counts
    workers: Columns
    samples: Columns  # this plugin's, over the whole cell: t_s, phase, round, edge, and a column for each value
    metrics: Mapping[str, float | None]  # every plugin's, by dotted path, narrowed ones included
    findings: Sequence[Finding]  # the core's, and those of the plugins that ran before
    outages: Sequence[Span] = ()  # when nothing was served
    void: Collection[str] = ()  # the paths in `metrics` that are void

    @property
    def slices(self) -> dict[Scope, Slice]:
        """The measured window, and then the parts."""
        return {self.measured.scope: self.measured, **self.parts}


@dataclass(frozen=True)
class Doubt:
    """A reason not to trust some of a cell's evidence. It flows to every metric that is computed from that."""

    kind: str  # of the finding that it becomes if it voids a figure
    text: str
    about: Sequence[str] = ()  # "load", "gaps", "samples" or the plugin's own metrics: off by an unknown amount
    # For columns of the records: the lowest and the highest true value of each of the cell's requests. A function that
    # gives them for any batch of those requests saves memory.
    bounds: Bounds | Callable[[Columns], Bounds] = field(default_factory=dict)
    scopes: Collection[str] | None = None  # the slices that it concerns, "" being the cell's own; None for all
    transient: bool = False  # repeating the cell may clear it
    warns: bool = False  # it is worth a warning even if it voids nothing


@dataclass(frozen=True, kw_only=True)
class RunData:
    info: RunInfo
    cells: Sequence[CellReport]

    def at(self, cells: Iterable[CellReport]) -> str:
        """For a sentence about these cells, such as " at users=8 and 2 more". Empty if the run has only one load."""
        first, *more = Repeats.by_name(cells)
        if len(Repeats.by_name(self.cells)) == 1:
            return ""
        if len(more) > 1:
            return f" at {first} and {len(more)} more"
        return f" at {' and '.join([first, *more])}"
