"""Analyses one cell: every plugin measures every slice, then each writes its section, then the rules are checked."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from llmload.report.catalogue import Catalogue
from llmload.report.model import CellReport
from llmload.report.sections import Finding, Mark, Metric, Section, Value
from llmload.results import checks, core, overview, paths
from llmload.results.data import CellData, Figures, Slice
from llmload.results.panel import Panel
from llmload.results.rows import RunInfo
from llmload.results.slicer import Slicer
from llmload.results.stored import Stored


def analyse_cell(info: RunInfo, slicer: Slicer, stored: Stored) -> CellReport:
    log, started = slicer.log, slicer.log.started
    panel = Panel(log.rules.plugins)
    slices = {part.scope: part for part in slicer.slices()}
    samplers = {plugin.name: slicer.sampler(plugin.name) for plugin in panel.members}

    def view(part: Slice, plugin: str) -> Slice:
        return replace(part, samples=samplers[plugin].of(part.scope))

    for plugin in panel.members:
        if plugin.has("measure"):
            measured = [panel.measure(plugin, data=view(part, plugin.name)) for part in slices.values()]
            if plugin.name not in panel.failures:
                for part, figures in zip(list(slices.values()), measured, strict=True):
                    slices[part.scope] = replace(part, metrics=Figures({**part.metrics, **figures}))

    kept_metrics, sections = stored.of_cell(started)
    metrics = _by_path(slices, panel.declared) | kept_metrics
    own = list(overview.findings(log, slicer.requests, slices[""]))
    for plugin in panel.members:
        if plugin.has("analyse_cell") and plugin.name not in panel.failures:
            data = CellData(
                name=started.name,
                clock=info.clock,
                measured=view(slices[""], plugin.name),
                parts={scope: view(part, plugin.name) for scope, part in slices.items() if scope},
                requests=slicer.requests,
                traffic=slicer.traffic,
                workers=slicer.workers,
                samples=samplers[plugin.name].all,
                metrics=Figures(metrics),
                findings=[*own, *(finding for section in sections.values() for finding in section.findings)],
            )
            if section := panel.section(plugin, "analyse_cell", cell=data):
                sections[plugin.name] = section
    own += panel.failures.values()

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
        window_s=slices[""].window_s or None,
        requests=overview.count(slices[""].requests),
        ended_requests=int((slicer.requests["status"] != "cut").sum()),
        metrics=metrics,
        findings=gravest_first([*own, *(finding for section in sections.values() for finding in section.findings)]),
    )
    catalogue = Catalogue([*panel.declared, *stored.declared])
    void = {path for path in catalogue.metrics if catalogue.void(path, [report])}
    report.sections = {core.SECTION: overview.section(slicer.requests, slices, catalogue, own, void), **sections}
    for plugin in panel.members:
        labels = tuple(metric.label for metric in plugin.declaration.metrics if void.intersection(paths.of(metric)))
        if labels and plugin.name in sections:
            report.sections[plugin.name] = _marked(sections[plugin.name], labels)
    failed = len(overview.failures(slicer.requests))
    report.checks = list(checks.of_cell(report, log, catalogue, failed, panel.silenced, checks.is_search(info)))
    report.passed = all(check.outcome == "pass" for check in report.checks)
    return report


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: ("invalid", "warning", "info").index(finding.severity))


def _marked(section: Section, void_labels: tuple[str, ...]) -> Section:
    """A plugin can't mark the rows of its own void metrics: the finding may come from one that runs after it."""

    def mark(row: Sequence[Value]) -> Sequence[Value]:
        return [f"{row[0]} (void)", *row[1:]] if row and str(row[0]).startswith(void_labels) else row

    tables = [structs.replace(table, rows=list(map(mark, table.rows))) for table in section.tables]
    return structs.replace(section, tables=tables)


def _by_path(slices: Mapping[str, Slice], declared: Sequence[Metric]) -> dict[str, float | None]:
    metrics: dict[str, float | None] = dict.fromkeys(path for metric in declared for path in paths.of(metric))
    windows = [part.metrics for scope, part in slices.items() if scope.startswith("window.")]
    for scope, part in slices.items():
        if not scope.startswith("window."):
            metrics |= {paths.join(scope, path): value for path, value in part.metrics.items()}
    for metric in declared:
        for path in paths.of(metric) if metric.better else ():
            values = [value for window in windows if (value := window[path]) is not None and metrics[path] is not None]
            worst = max if metric.better == "lower" else min
            metrics[paths.join(paths.WORST_WINDOW, path)] = worst(values, default=None)
    return metrics


def _phases(slicer: Slicer) -> list[Mark]:
    marks = []
    for phase, group in itertools.groupby(slicer.log.stages, lambda stage: stage.phase):
        stages = list(group)
        marks.append(Mark(phase, stages[0].start_s, slicer.end_s if stages[-1].end_s is None else stages[-1].end_s))
    return marks
