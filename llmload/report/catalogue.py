"""A report's metrics by path: what each is called, and whether a finding has voided it."""

import math
from collections.abc import Iterable, Sequence

from llmload.report.model import CellReport
from llmload.report.sections import Column, Metric
from llmload.results import paths


class Catalogue:
    def __init__(self, declared: Iterable[Metric]) -> None:
        self.metrics = {path: metric for metric in declared for path in paths.of(metric)}
        self.headline = list(dict.fromkeys(path for metric in self.metrics.values() for path in metric.headline))

    def metric(self, path: str) -> Metric | None:
        return self.metrics.get(paths.split(path, self.metrics)[1])

    def column(self, path: str) -> Column:
        scope, base = paths.split(path, self.metrics)
        if base not in self.metrics:
            return Column(path)
        metric = self.metrics[base]
        stat = base.removeprefix(metric.name).lstrip(".")
        return Column(f"{metric.label} {stat}".rstrip() + (f", {scope}" if scope else ""), metric.unit)

    def void(self, path: str, cells: Sequence[CellReport]) -> bool:
        names = {name for cell in cells for finding in cell.findings for name in finding.voids}
        return paths.covers(names, path) or paths.covers(names, paths.split(path, self.metrics)[1])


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
