"""A histogram of token gaps whose bins are 1% wide, so that it merges across seconds and workers."""

import math
from array import array
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from llmload.model.rows import Gaps
from llmload.stats import PERCENTILES, STATS, distribution

_SMALLEST_S = 1e-6
_STEP = math.log(1.01)
BIN_COUNT = 2400  # up to six hours
_BATCH_CHUNKS = 8192  # about 0.1 ms of counting


def bin_of(gaps_s: NDArray[np.float64]) -> NDArray[np.intp]:
    bins = np.rint(np.log(np.maximum(gaps_s, _SMALLEST_S) / _SMALLEST_S) / _STEP)
    return np.minimum(bins, BIN_COUNT - 1).astype(np.intp)


def seconds_of(bins: NDArray[np.intp]) -> NDArray[np.float64]:
    return np.where(bins == 0, 0.0, _SMALLEST_S * np.exp(bins * _STEP))


class GapTally:
    """Counts streams' gaps in batches: one stream at a time is slow, and a whole second's would stall the reader."""

    def __init__(self) -> None:
        self._counts = np.zeros(BIN_COUNT, np.int64)
        self._merged = 0
        self._times = array("d")
        self._seams: list[int] = []  # the gaps that would span two streams

    def add(self, chunk_times: Sequence[float], merged: int) -> None:
        if len(chunk_times) < 2:
            return
        if self._times:
            self._seams.append(len(self._times) - 1)
        self._times.extend(chunk_times)
        self._merged += merged
        if len(self._times) >= _BATCH_CHUNKS:
            self._count()

    def total(self) -> Gaps | None:
        self._count()
        bins = np.flatnonzero(self._counts)
        return Gaps(bins.tolist(), self._counts[bins].tolist(), self._merged) if len(bins) else None

    def _count(self) -> None:
        self._counts += np.bincount(bin_of(np.delete(np.diff(self._times), self._seams)), minlength=BIN_COUNT)
        self._times, self._seams = array("d"), []


class GapHistogram:
    """The sum of stored `Gaps`, or of other histograms."""

    def __init__(self, parts: Iterable["GapHistogram"] = ()) -> None:
        self.counts: NDArray[np.int64] = np.zeros(BIN_COUNT, np.int64)
        self.merged = 0
        for part in parts:
            self.counts += part.counts
            self.merged += part.merged

    def __len__(self) -> int:
        return int(self.counts.sum())

    def add(self, gaps: Gaps | None) -> None:
        """Raises ValueError, IndexError or OverflowError if they are not a histogram."""
        if gaps:
            # `array` reads a list faster than numpy does, and refuses negative numbers.
            bins, counts = np.array(array("I", gaps.bins), np.intp), np.array(array("I", gaps.counts), np.int64)
            np.add.at(self.counts, bins, counts)
            self.merged += gaps.merged

    @property
    def merged_share(self) -> float | None:
        return min(self.merged, len(self)) / len(self) if len(self) else None

    def distribution(self, name: str, *, at_least: ArrayLike = ()) -> dict[str, float | None]:
        """What `distribution` gives for the gaps themselves, within 1%."""
        if len(open_s := np.asarray(at_least, np.float64)):
            with_open = GapHistogram([self])
            np.add.at(with_open.counts, bin_of(open_s), 1)
            closed = self.distribution(name)
            return {path: max(value or 0, closed[path] or 0) for path, value in with_open.distribution(name).items()}
        if not len(self):
            return distribution(name, ())
        seconds = seconds_of(np.arange(BIN_COUNT))
        ranks = np.array(list(PERCENTILES.values())) / 100 * (len(self) - 1)
        below, above = seconds[np.searchsorted(self.counts.cumsum(), [np.floor(ranks), np.ceil(ranks)], "right")]
        figures = [np.average(seconds, weights=self.counts), *(below + (above - below) * (ranks % 1))]
        return {f"{name}.{stat}": float(figure) for stat, figure in zip(STATS, figures, strict=True)}
