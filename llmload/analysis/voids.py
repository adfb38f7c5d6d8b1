"""A cell's void figures, as findings and tables name them."""

from collections.abc import Iterable, Mapping

from msgspec import structs

from llmload.model import paths
from llmload.model.core import EVERYTHING
from llmload.model.data import Doubt, Figures
from llmload.model.metric_index import MetricIndex
from llmload.model.report import Uncertainty
from llmload.model.sections import Finding, Metric, Section


class Voids:
    def __init__(self, uncertain: Mapping[str, Uncertainty], metric_index: MetricIndex, metrics: Figures) -> None:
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

    def marked(self, section: Section, metrics: Iterable[Metric]) -> Section:
        """With a mark on each row that starts with the label of one of these metrics, if that is void."""
        marks = {}
        for metric in metrics:
            if void := [path for path in paths.of(metric) if path in self.paths]:
                stats = ", ".join(path.removeprefix(f"{metric.name}.") for path in void)
                marks[metric.label] = "void" if self._brief(void[0]) == metric.name else f"{stats} void"
        tables = []
        for table in section.tables:
            rows, void_rows = list(table.rows), []
            for place, row in enumerate(rows):
                if label := next((label for label in marks if row and str(row[0]).startswith(label)), None):
                    rows[place] = [f"{row[0]} ({marks[label]})", *row[1:]]
                    void_rows.append(place)
            tables.append(structs.replace(table, rows=rows, void_rows=void_rows))
        return structs.replace(section, tables=tables)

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
