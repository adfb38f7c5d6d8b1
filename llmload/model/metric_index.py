"""A report's metrics by path: what each is called, and whether it is void."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

from llmload.model import paths
from llmload.model.report import CellReport
from llmload.model.sections import Column, Metric


class MetricIndex:
    def __init__(self, declared: Iterable[Metric]) -> None:
        self.metrics = {path: metric for metric in declared for path in paths.of(metric)}
        self.headline = list(dict.fromkeys(path for metric in self.metrics.values() for path in metric.headline))

    def metric(self, path: str) -> Metric | None:
        return self.metrics.get(paths.split(path, self.metrics)[1])

    def unit(self, path: str) -> str | None:
        metric = self.metric(path)
        return metric.unit if metric else None

    def column(self, path: str) -> Column:
        scope, base = paths.split(path, self.metrics)
        if base not in self.metrics:
            return Column(path)
        metric = self.metrics[base]
        stat = base.removeprefix(metric.name).lstrip(".")
        return Column(f"{metric.label} {stat}".rstrip() + (f", {scope}" if scope else ""), metric.unit)

    def void(self, path: str, cells: Sequence[CellReport]) -> bool:
        return any(cell.is_void(path) for cell in cells)


def by_name(cells: Iterable[CellReport]) -> dict[str, list[CellReport]]:
    """A cell's repeats share its name."""
    repeats: dict[str, list[CellReport]] = {}
    for cell in cells:
        repeats.setdefault(cell.name, []).append(cell)
    return repeats


def counting(repeats: Sequence[CellReport]) -> Sequence[CellReport]:
    """One that was cut short would skew the mean of the others."""
    return [cell for cell in repeats if cell.outcome == "finished"] or repeats


def measured(path: str, cells: Sequence[CellReport]) -> list[float]:
    """The metric in each of the cells that has it."""
    return [value for cell in cells if (value := cell.metrics.get(path)) is not None and math.isfinite(value)]


def is_extreme(path: str) -> bool:
    return path.endswith((".min", ".max"))


def over_repeats(path: str, values: Sequence[float]) -> float:
    """Their mean; but the lowest of minima and the highest of maxima, since a mean of those is what nobody got."""
    return min(values) if path.endswith(".min") else max(values) if path.endswith(".max") else fmean(values)
