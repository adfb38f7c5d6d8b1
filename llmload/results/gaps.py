"""A histogram of token gaps whose bins are 1% wide, so that it merges across seconds and workers."""

import math

import numpy as np
from numpy.typing import NDArray

_SMALLEST_S = 1e-6
_STEP = math.log(1.01)
BIN_COUNT = 2400  # up to six hours


def bin_of(gaps_s: NDArray[np.float64]) -> NDArray[np.intp]:
    bins = np.rint(np.log(np.maximum(gaps_s, _SMALLEST_S) / _SMALLEST_S) / _STEP)
    return np.minimum(bins, BIN_COUNT - 1).astype(np.intp)


def seconds_of(bins: NDArray[np.intp]) -> NDArray[np.float64]:
    return np.where(bins == 0, 0.0, _SMALLEST_S * np.exp(bins * _STEP))
