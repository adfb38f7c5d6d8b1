"""Analyses one cell: plugins measure it, doubts spread to the figures, plugins write sections, rules are checked."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from llmload.analysis import checks, judgement, outages, overview, reconcile_cell, reconcile_replies
from llmload.analysis.doubts import Doubts
from llmload.analysis.measuring import Measurer, TrackedFigures
from llmload.analysis.plugin_runner import PluginRunner
from llmload.analysis.slicer import Slicer
from llmload.analysis.uninstalled import UninstalledPlugins
from llmload.analysis.voids import Voids
from llmload.model import core, paths
from llmload.model.data import NO_ROWS, CellData, Doubt, Figures, Slice
from llmload.model.metric_index import MetricIndex
from llmload.model.report import CellReport
from llmload.model.rows import RunInfo
from llmload.model.scope import CELL, Scope
from llmload.model.sections import Finding, Mark, Metric, Section, Table
from llmload.registry import EnabledPlugin, Registry


class _Analysis:
    """The steps, in the order in which `analyse_cell` takes them."""

    def __init__(self, info: RunInfo, slicer: Slicer, uninstalled: UninstalledPlugins, registry: Registry) -> None:
        log, requests = slicer.log, slicer.requests
        self.plugins = PluginRunner(log.rules.plugins, registry)
        self.metric_index = MetricIndex([*self.plugins.declared, *uninstalled.declared])
        self.measurer = Measurer(self.plugins, slicer)
        self.last = uninstalled.of_cell(log.started)
        self.sections = dict(self.last.sections)
        self.unchecked = reconcile_replies.unchecked(requests)
        slices, found_outages = self.measurer.slices, outages.find(requests, slicer.traffic)
        self.findings = list(overview.findings(log, requests, slices[CELL]))  # the core's
        if found_outages:
            self.findings.append(outages.finding(found_outages, requests))
        self.data = CellData(
            name=log.started.name,
            clock=info.clock,
            measured=slices[CELL],
            parts={scope: part for scope, part in slices.items() if scope},
            requests=requests,
            traffic=slicer.traffic,
            workers=slicer.workers,
            samples=NO_ROWS,
            metrics=Figures(_by_path(slices, self.plugins.declared) | self.last.metrics),
            findings=(),
            outages=found_outages,
        )
        self.doubts = Doubts(self.measurer, requests, self.metric_index)
        self.voids = Voids({}, self.metric_index, self.data.metrics)
        self._slicer = slicer
        self._raised: dict[str, list[Doubt]] = {}  # by plugin

    def raise_doubts(self) -> None:
        data, slicer = self.data, self._slicer
        own = [*reconcile_cell.doubts(data, slicer.log, slicer.row_counts), *reconcile_replies.doubts(data)]
        for plugin in self.plugins.working("doubt"):
            self._raised[plugin.name] = self.plugins.doubts(plugin, self._view(plugin.name))
        self.doubts.add((plugin, doubt) for plugin, each in {"": own, **self._raised}.items() for doubt in each)
        self.doubts.add_findings(self.findings, "")
        self._update_voids()
        self.findings += self.voids.findings(own)

    def write_sections(self) -> None:
        for plugin in self.plugins.enabled:
            section = self._section(plugin) if plugin in self.plugins.working("analyse_cell") else None
            if doubted := self.voids.findings(self._raised.get(plugin.name, ())):
                section = section or Section(plugin.name)
                section = structs.replace(section, findings=[*doubted, *section.findings])
            if section:
                self.sections[plugin.name] = section
        self.findings += self.plugins.failures.values()
        self.unchecked |= self.plugins.unchecked(self.sections)

    def all_findings(self) -> list[Finding]:
        return [*self.findings, *(finding for section in self.sections.values() for finding in section.findings)]

    def shown_sections(self) -> dict[str, Section]:
        requests, slices = self.data.requests, self.measurer.slices
        shown = {core.SECTION: overview.section(requests, slices, self.metric_index, self.findings, self.voids.paths)}
        labels = {plugin.name: self.voids.labels(plugin.declaration.metrics) for plugin in self.plugins.enabled}
        for name, section in self.sections.items():
            if not section.is_empty:
                tables = [_marked(table, labels.get(name, {})) for table in section.tables]
                shown[name] = structs.replace(section, tables=tables)
        return shown

    def _section(self, plugin: EnabledPlugin) -> Section | None:
        read: set[str] = set()
        cell = replace(_tracked(self._view(plugin.name), read), findings=self.all_findings(), void=self.voids.paths)
        section = self.plugins.section(plugin, "analyse_cell", cell=cell)
        if void := sorted(read & self.voids.paths):
            self.unchecked |= dict.fromkeys(plugin.declaration.findings, f"its plugin reads {void[0]}, which is void")
        if section and self.doubts.add_findings(section.findings, plugin.name):
            self._update_voids()
            return structs.replace(section, findings=list(map(self.voids.completed, section.findings)))
        return section

    def _view(self, plugin: str) -> CellData:
        """With that plugin's own samples."""
        data, measurer = self.data, self.measurer
        parts = {scope: measurer.view(part, plugin) for scope, part in data.parts.items()}
        measured = measurer.view(data.measured, plugin)
        return replace(data, measured=measured, parts=parts, samples=measurer.samples(plugin), findings=self.findings)

    def _update_voids(self) -> None:
        self.voids = Voids(self.doubts.uncertain() | self.last.uncertain, self.metric_index, self.data.metrics)


def analyse_cell(info: RunInfo, slicer: Slicer, uninstalled: UninstalledPlugins, registry: Registry) -> CellReport:
    analysis = _Analysis(info, slicer, uninstalled, registry)
    analysis.raise_doubts()
    analysis.write_sections()
    log, started, data = slicer.log, slicer.log.started, analysis.data
    report = CellReport(
        index=started.cell,
        name=started.name,
        repeat=started.repeat,
        axes=started.axes,
        settings=started.settings,
        server=started.server,
        command=started.command,
        outcome=log.ended.outcome if log.ended else "unfinished",
        start_s=started.t_s,
        end_s=slicer.end_s,
        phases=_phases(slicer),
        window_s=data.measured.window_s or None,
        requests=overview.count(data.measured.requests),
        ended_requests=int((data.requests["status"] != "cut").sum()),
        metrics=dict(data.metrics),
        uncertain=analysis.voids.uncertain,
        void=analysis.voids.names(),
        unchecked=analysis.unchecked,
        findings=most_severe_first(analysis.all_findings()),
        sections=analysis.shown_sections(),
    )
    evidence = checks.Evidence(log, data, analysis.metric_index, analysis.doubts.all)
    report.checks = list(checks.of_cell(report, evidence, info.is_search))
    judgement.assess(report, evidence, analysis.doubts.on_load(), info)
    return report


def most_severe_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: ("invalid", "warning", "info").index(finding.severity))


def _tracked(cell: CellData, read: set[str]) -> CellData:
    measured = replace(cell.measured, metrics=TrackedFigures(cell.measured.metrics, read))
    return replace(cell, measured=measured, metrics=TrackedFigures(cell.metrics, read))


def _marked(table: Table, marks: Mapping[str, str]) -> Table:
    """Adds a mark to each row that starts with one of these labels."""
    rows, void_rows = list(table.rows), []
    for place, row in enumerate(rows):
        if label := next((label for label in marks if row and str(row[0]).startswith(label)), None):
            rows[place] = [f"{row[0]} ({marks[label]})", *row[1:]]
            void_rows.append(place)
    return structs.replace(table, rows=rows, void_rows=void_rows)


def _by_path(slices: Mapping[Scope, Slice], declared: Sequence[Metric]) -> dict[str, float | None]:
    metrics: dict[str, float | None] = dict.fromkeys(path for metric in declared for path in paths.of(metric))
    windows = [part.metrics for scope, part in slices.items() if scope.kind == "window"]
    for scope, part in slices.items():
        if scope.kind != "window":
            metrics |= {scope.path(path): value for path, value in part.metrics.items()}
    for metric in declared:
        for path in paths.of(metric) if metric.better else ():
            values = [value for window in windows if (value := window[path]) is not None and metrics[path] is not None]
            worst = max if metric.better == "lower" else min
            metrics[paths.WORST_WINDOW.path(path)] = worst(values, default=None)
    return metrics


def _phases(slicer: Slicer) -> list[Mark]:
    marks = []
    for phase, group in itertools.groupby(slicer.log.stages, lambda stage: stage.phase):
        stages = list(group)
        marks.append(Mark(phase, stages[0].start_s, slicer.end_s if stages[-1].end_s is None else stages[-1].end_s))
    return marks
