"""A report's metrics by path: what each is called, what it rests on, and its value over repeats."""

from collections.abc import Iterable
from statistics import fmean

from llmload.model import paths
from llmload.model.repeats import Repeats
from llmload.model.sections import Column, Metric, Value
from llmload.stats import margin_95

ANY_COLUMN = "any column"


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

    def value(self, path: str, repeats: Repeats) -> Value:
        """The repeats' mean; but the lowest min and the highest max, since a mean of those is what nobody got."""
        repeats = finished(repeats)
        values, unit, void = repeats.measured(path), self.unit(path) or "", repeats.is_void(path)
        if not values:
            return Value(None)
        if path.endswith((".min", ".max")):
            return Value(min(values) if path.endswith(".min") else max(values), unit, void)
        return Value(fmean(values), unit, void, margin_95(values))

    def rests_on(self, path: str) -> set[str]:
        """The metric's name and all that it is computed from. ANY_COLUMN stands for what was not declared."""
        sources = {m.name: (ANY_COLUMN,) if m.sources is None else m.sources for m in self.metrics.values()}
        metric = self.metric(path)
        found = newest = {metric.name} if metric else set()
        while newest:
            newest = {source for name in newest for source in sources.get(name, ())} - found
            found = found | newest
        return found


def finished(repeats: Repeats) -> Repeats:
    """Or all, if none did. One that was cut short would skew the mean of the others."""
    return Repeats(cell for cell in repeats if cell.outcome == "finished") or repeats
