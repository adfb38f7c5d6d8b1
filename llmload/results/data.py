"""What plugins analyse: a run's stored rows as numpy columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmload.client.server import ServerInfo
from llmload.report.model import CellReport
from llmload.report.sections import Finding
from llmload.results.rows import RunInfo


class Columns:
    """Rows as named arrays. A missing number is NaN, a missing text None; a column that no row has is all NaN."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._arrays = arrays

    def __len__(self) -> int:
        return len(next(iter(self._arrays.values()), ()))

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name] if name in self._arrays else np.full(len(self), np.nan)

    @property
    def names(self) -> list[str]:
        return list(self._arrays)

    def where(self, rows: NDArray[Any]) -> "Columns":
        """By mask or by index."""
        return Columns({name: array[rows] for name, array in self._arrays.items()})

    def groups(self, name: str) -> Iterator[tuple[Any, "Columns"]]:
        """The rows for each value of a column, in its order, without those that have none."""
        raise NotImplementedError


class Span(NamedTuple):
    start_s: float
    end_s: float


@dataclass(frozen=True, kw_only=True)
class Slice:
    """What metrics are computed over: a cell's measured window, or one part of the cell."""

    scope: str  # "" for the cell; else build, round.2, workload.rag, model.smol, replica.a or window.3
    settings: Mapping[str, Any]  # the cell's, as stored
    server: ServerInfo | None
    spans: Sequence[Span]
    idle_edges: bool  # nothing was in flight at any span's start or end, so counter deltas are exact
    requests: Columns  # Record's fields, with tags as tags.<name>; every status
    gaps: NDArray[np.int64]  # counts by gap bin
    samples: Sequence[
        Columns
    ]  # this plugin's, for each span, from its start to its end; none for a share of the traffic
    metrics: Mapping[str, float | None]  # the core's and those that this plugin reads, for this slice

    @property
    def window_s(self) -> float:
        return sum(span.end_s - span.start_s for span in self.spans)


@dataclass(frozen=True, kw_only=True)
class CellData:
    name: str
    measured: Slice
    parts: Mapping[str, Slice]  # by scope
    requests: Columns  # of every phase
    traffic: Columns
    workers: Columns
    samples: Columns  # this plugin's, over the whole cell
    metrics: Mapping[str, float | None]  # every plugin's, by dotted path, narrowed ones included
    findings: Sequence[Finding]  # the core's, and those of the plugins whose metrics this one reads


@dataclass(frozen=True, kw_only=True)
class RunData:
    info: RunInfo
    cells: Sequence[CellReport]
