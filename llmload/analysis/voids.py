"""A cell's void figures, as findings and tables name them."""

from collections.abc import Iterable, Mapping

from msgspec import structs

from llmload.analysis.sources import EVERYTHING
from llmload.model import paths
from llmload.model.data import Doubt
from llmload.model.metric_index import MetricIndex
from llmload.model.report import Uncertainty
from llmload.model.sections import Finding, Metric


class Voids:
    def __init__(
        self, uncertain: Mapping[str, Uncertainty], metric_index: MetricIndex, metrics: Mapping[str, float | None]
    ) -> None:
        self.uncertain = {path: uncertain[path] for path in metrics if path in uncertain}
        self.paths = {path for path, each in self.uncertain.items() if each.void}
        self._metric_index, self._metrics = metric_index, metrics

    def names(self, kind: str | None = None) -> list[str]:
        """All, or those that one kind of doubt reaches. A distribution's name stands for all of its statistics."""
        void = [path for path, each in self.uncertain.items() if each.void and (not kind or kind in each.kinds)]
        return list(dict.fromkeys(map(self._brief, void)))

    def findings(self, doubts: Iterable[Doubt]) -> list[Finding]:
        found = []
        for doubt in doubts:
            if EVERYTHING in doubt.about:
                found.append(Finding(doubt.kind, "invalid", doubt.text))
            elif names := self._widest_names(doubt.kind):
                found.append(Finding(doubt.kind, "invalid", doubt.text, names))
            elif doubt.warns:
                found.append(Finding(doubt.kind, "warning", doubt.text))
        return list(dict.fromkeys(found))

    def completed(self, finding: Finding) -> Finding:
        """With all that rests on the metrics that it names."""
        if not finding.voids:
            return finding
        return structs.replace(finding, voids=self._widest_names(finding.kind) or finding.voids)

    def labels(self, metrics: Iterable[Metric]) -> dict[str, str]:
        """What to say beside each of these metrics' labels."""
        marks = {}
        for metric in metrics:
            if void := [path for path in paths.of(metric) if path in self.paths]:
                stats = ", ".join(path.removeprefix(f"{metric.name}.") for path in void)
                marks[metric.label] = "void" if self._brief(void[0]) == metric.name else f"{stats} void"
        return marks

    def _widest_names(self, kind: str) -> tuple[str, ...]:
        """A part of the cell is named only for a metric that is not void for the whole."""
        split = {name: paths.split(name, self._metric_index.metrics) for name in self.names(kind)}
        whole = [name for name, (scope, _) in split.items() if not scope]
        return tuple(name for name, (scope, rest) in split.items() if not scope or not paths.covers(whole, rest))

    def _brief(self, path: str) -> str:
        scope, rest = paths.split(path, self._metric_index.metrics)
        if metric := self._metric_index.metrics.get(rest):
            siblings = [scope.path(each) for each in paths.of(metric)]
            if all(each in self.paths or self._metrics.get(each) is None for each in siblings):
                return scope.path(metric.name)
        return path
