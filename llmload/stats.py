"""The statistics that metrics are made of."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}
STATS = ("mean", *PERCENTILES)
LEAST_REPEATS = 3  # for a confidence interval


def distribution(name: str, values: ArrayLike, *, at_least: ArrayLike = ()) -> dict[str, float | None]:
    """`name.mean`, `name.p99` and so on, over the values that are finite; None for each if there are none.

    `at_least` holds lower bounds on further values. They can raise a statistic, and never lower one.
    """
    known, bounds = _finite(values), _finite(at_least)
    samples = [known, np.concatenate([known, bounds])] if len(bounds) else [known]
    ranks = list(PERCENTILES.values())
    figures = [[each.mean(), *np.percentile(each, ranks, overwrite_input=True)] for each in samples if len(each)]
    highest = np.max(figures, axis=0).tolist() if figures else [None] * len(STATS)
    return {f"{name}.{stat}": figure for stat, figure in zip(STATS, highest, strict=True)}


@cache
def t_quantile(probability: float, degrees: float) -> float:
    """Of Student's t, for degrees >= 1. Over atan(t / sqrt(degrees)), its density is a cosine's power."""
    edges = np.linspace(-np.pi / 2, np.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees - 1))
    return float(np.sqrt(degrees) * np.tan(np.interp(probability, mass / mass[-1], edges[1:])))


def margin_95(values: Sequence[float]) -> float | None:
    """Half the width of the mean's 95% confidence interval."""
    if len(values) < LEAST_REPEATS:
        return None
    return t_quantile(0.975, len(values) - 1) * float(np.std(values, ddof=1) / np.sqrt(len(values)))


def _finite(values: ArrayLike) -> NDArray[np.float64]:
    """A copy."""
    array = np.asarray(values, dtype=np.float64)
    finite: NDArray[np.float64] = array[np.isfinite(array)]
    return finite
