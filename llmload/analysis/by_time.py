"""Finds the rows that belong to a span of time."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from llmload.model.columns import Columns
from llmload.model.data import Span, overlap_s
from llmload.store.run_log import StoredPhase


def ended_s(requests: Columns) -> NDArray[np.float64]:
    return np.asarray(requests["start_s"] + requests["elapsed_s"])


class InFlight:
    """Finds requests, which are in the order of sending, by the time that they were in flight."""

    def __init__(self, requests: Columns) -> None:
        self._requests, self._start_s, self._latest_end_s = requests, requests["start_s"], requests.compute(ended_s)
        np.maximum.accumulate(self._latest_end_s, out=self._latest_end_s)

    def during(self, span: Span) -> Columns:
        near = slice(np.searchsorted(self._latest_end_s, span.start_s), np.searchsorted(self._start_s, span.end_s))
        return self._requests.where(near).where(lambda rows: ended_s(rows) >= span.start_s)


class Seconds:
    """Finds the per-second rows that touch some spans."""

    def __init__(self, rows: Columns) -> None:
        self._rows, self._end_s, self._start_s = rows, rows["t_s"], rows["t_s"] - rows["span_s"]

    def touching(self, spans: Sequence[Span]) -> Columns:
        near = (self._end_s > np.min(spans, initial=np.inf)) & (self._start_s < np.max(spans, initial=-np.inf))
        return self._rows.where(near).where(
            lambda rows: overlap_s(spans, rows["t_s"] - rows["span_s"], rows["t_s"]) > 0
        )


class SamplePicker:
    """Gives a span one plugin's samples: from edge to edge, or else from just before it starts."""

    def __init__(self, samples: Columns) -> None:
        self._samples = samples
        self._t_s = np.maximum.accumulate(samples["t_s"])
        marked = np.flatnonzero(np.isin(samples["edge"].astype(object), ("start", "end")))
        edges = samples.where(marked)
        keys = zip(edges["phase"], np.nan_to_num(edges["round"]), edges["edge"], strict=True)
        self._edges = dict(zip(keys, marked.tolist(), strict=True))

    def of(self, stage: StoredPhase, span: Span, whole: bool) -> Columns:
        """`whole` says that the span covers its stage from edge to edge."""
        first, last = (self._edges.get((stage.phase, stage.round or 0, edge)) for edge in ("start", "end"))
        before, after = (np.searchsorted(self._t_s, span, "right") - 1).tolist()
        if first is not None:
            before = first if whole else max(before, first)
        if last is not None:
            after = last if whole else min(after, last)
        return self._samples.where(slice(max(before, 0), after + 1))
