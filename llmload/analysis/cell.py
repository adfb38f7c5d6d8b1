"""Analyses one cell: plugins measure it, doubts spread to the figures, plugins write sections, rules are checked."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from llmload.analysis import checks, judgement, outages, overview, prediction, reconcile_cell, reconcile_replies
from llmload.analysis.doubts import Doubts
from llmload.analysis.measuring import Measurer, TrackedFigures
from llmload.analysis.plugin_runner import PluginRunner
from llmload.analysis.slicer import Slicer
from llmload.analysis.uninstalled import UninstalledPlugins
from llmload.analysis.voids import Voids
from llmload.model import core, paths
from llmload.model.columns import NO_ROWS
from llmload.model.data import CellData, Doubt, Figures, Slice, changed
from llmload.model.metric_index import MetricIndex
from llmload.model.report import CellReport, Counts
from llmload.model.rows import RunInfo
from llmload.model.scope import CELL, Scope
from llmload.model.sections import Finding, Mark, Metric, Section
from llmload.registry import EnabledPlugin, Registry


class CellAnalysis:
    _voids: Voids  # once the doubts have been raised

    def __init__(self, info: RunInfo, slicer: Slicer, uninstalled: UninstalledPlugins, registry: Registry) -> None:
        log, requests = slicer.log, slicer.requests
        self._info, self._slicer = info, slicer
        self._plugins = PluginRunner(log.rules.plugins, registry)
        self._metric_index = MetricIndex([*self._plugins.declared, *uninstalled.declared])
        measurer = Measurer(self._plugins, slicer)
        last_metrics, self._last_uncertain, self._sections = uninstalled.of_cell(log.started)
        self._metrics = Figures(_by_path(measurer.slices, self._plugins.declared) | last_metrics)
        self._unchecked = reconcile_replies.unchecked(requests)
        self._findings = list(overview.findings(log, requests, measurer.slices[CELL]))  # the core's
        if found_outages := outages.find(requests, slicer.traffic):
            self._findings.append(outages.finding(found_outages, requests))
        if info.prediction and info.prediction.fit:
            self._findings += prediction.outside_fit(info.prediction.fit, measurer.slices[CELL].requests)
        self._data = CellData(
            name=log.started.name,
            clock=info.clock,
            measured=measurer.slices[CELL],
            parts={scope: part for scope, part in measurer.slices.items() if scope},
            requests=requests,
            traffic=slicer.traffic,
            workers=slicer.workers,
            samples=NO_ROWS,
            metrics=self._metrics,
            findings=self._findings,  # which grow as the analysis goes on
            outages=found_outages,
        )
        self._doubts = Doubts(measurer, requests, self._metric_index)

    def report(self) -> CellReport:
        self._write_sections(self._raise_doubts())
        log, started, data = self._slicer.log, self._slicer.log.started, self._data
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
            end_s=self._slicer.end_s,
            phases=_phases(self._slicer),
            window_s=data.measured.window_s or None,
            requests=Counts(**Counter(data.measured.requests["status"])),
            ended_requests=int((data.requests["status"] != "cut").sum()),
            metrics=dict(data.metrics),
            uncertain=self._voids.uncertain,
            void=self._voids.names(),
            unchecked=self._unchecked | self._plugins.unchecked(self._sections),
            findings=most_severe_first(self._all_findings()),
            sections=self._shown_sections(),
        )
        evidence = checks.Evidence(log, data, self._metric_index, self._doubts.all)
        report.checks = list(checks.of_cell(report, evidence, self._info.is_search))
        judgement.assess(report, evidence, self._info)
        return report

    def _raise_doubts(self) -> dict[str, list[Doubt]]:
        """Returns the plugins' own, by plugin."""
        data, slicer, plugins = self._data, self._slicer, self._plugins
        own = [*reconcile_cell.doubts(data, slicer.log, slicer.samples), *reconcile_replies.doubts(data)]
        raised = {plugin.name: plugins.doubts(plugin, self._view(plugin.name)) for plugin in plugins.working("doubt")}
        self._doubts.add((plugin, doubt) for plugin, each in {"": own, **raised}.items() for doubt in each)
        self._doubts.add_findings(self._findings, "")
        self._update_voids()
        self._findings += self._voids.findings(own)
        return raised

    def _write_sections(self, raised: Mapping[str, Sequence[Doubt]]) -> None:
        for plugin in self._plugins.enabled:
            section = self._section(plugin) if plugin in self._plugins.working("analyse_cell") else None
            if doubted := self._voids.findings(raised.get(plugin.name, ())):
                section = section or Section(plugin.name)
                section = structs.replace(section, findings=[*doubted, *section.findings])
            if section:
                self._sections[plugin.name] = section
        self._findings += self._plugins.failures.values()

    def _all_findings(self) -> list[Finding]:
        return [*self._findings, *(finding for section in self._sections.values() for finding in section.findings)]

    def _shown_sections(self) -> dict[str, Section]:
        shown = {core.SECTION: overview.section(self._data, self._metric_index, self._voids.paths)}
        metrics = {plugin.name: plugin.declaration.metrics for plugin in self._plugins.enabled}
        for name, section in self._sections.items():
            if not section.is_empty:
                shown[name] = self._voids.marked(section, metrics.get(name, ()))
        return shown

    def _section(self, plugin: EnabledPlugin) -> Section | None:
        read: set[str] = set()
        cell, metrics = self._view(plugin.name), TrackedFigures(self._metrics, read)
        measured = changed(cell.measured, metrics=TrackedFigures(cell.measured.metrics, read))
        cell = replace(cell, measured=measured, metrics=metrics, findings=self._all_findings(), void=self._voids.paths)
        section = self._plugins.section(plugin, "analyse_cell", cell=cell)
        if void := sorted(read & self._voids.paths):
            self._unchecked |= dict.fromkeys(plugin.declaration.findings, f"its plugin reads {void[0]}, which is void")
        if section and self._doubts.add_findings(section.findings, plugin.name):
            self._update_voids()
            return structs.replace(section, findings=list(map(self._voids.completed, section.findings)))
        return section

    def _view(self, plugin: str) -> CellData:
        """With that plugin's own samples."""
        parts = {scope: self._slicer.with_samples(part, plugin) for scope, part in self._data.slices.items()}
        measured = parts.pop(CELL)
        return replace(self._data, measured=measured, parts=parts, samples=self._slicer.samples.get(plugin, NO_ROWS))

    def _update_voids(self) -> None:
        self._voids = Voids(self._doubts.uncertain() | self._last_uncertain, self._metric_index, self._metrics)


def most_severe_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: ("invalid", "warning", "info").index(finding.severity))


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
