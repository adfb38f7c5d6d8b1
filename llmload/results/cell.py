"""Analyses one cell: plugins measure it, doubts spread to the figures, plugins write sections, rules are checked."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from llmload.report.catalogue import Catalogue
from llmload.report.model import CellReport
from llmload.report.sections import Finding, Mark, Metric, Section, Value
from llmload.results import checks, core, judgement, outages, overview, paths, reconcile_cell, reconcile_replies
from llmload.results.data import NO_ROWS, CellData, Doubt, Figures, Slice
from llmload.results.doubts import Doubts
from llmload.results.measuring import Measurer, WatchedFigures
from llmload.results.panel import Panel
from llmload.results.rows import RunInfo
from llmload.results.slicer import Slicer
from llmload.results.stored import Stored
from llmload.results.voids import Voids


def analyse_cell(info: RunInfo, slicer: Slicer, stored: Stored) -> CellReport:
    log, started, requests = slicer.log, slicer.log.started, slicer.requests
    panel = Panel(log.rules.plugins)
    catalogue = Catalogue([*panel.declared, *stored.declared])
    measurer = Measurer(panel, slicer)
    slices = measurer.slices
    kept = stored.of_cell(started)
    metrics = Figures(_by_path(slices, panel.declared) | kept.metrics)
    found_outages = outages.find(requests, slicer.traffic)
    own = list(overview.findings(log, requests, slices[""]))
    own += [outages.finding(found_outages, requests)] if found_outages else []
    data = CellData(
        name=started.name,
        clock=info.clock,
        measured=slices[""],
        parts={scope: part for scope, part in slices.items() if scope},
        requests=requests,
        traffic=slicer.traffic,
        workers=slicer.workers,
        samples=NO_ROWS,
        metrics=metrics,
        findings=own,
        outages=found_outages,
    )

    def view(plugin: str) -> CellData:
        parts = {scope: measurer.view(part, plugin) for scope, part in data.parts.items()}
        measured = measurer.view(data.measured, plugin)
        return replace(data, measured=measured, parts=parts, samples=measurer.samples(plugin))

    raised: dict[str, list[Doubt]] = {
        "": [*reconcile_cell.doubts(data, log, slicer.row_counts), *reconcile_replies.doubts(data)]
    }
    for plugin in panel.working("doubt"):
        raised[plugin.name] = panel.doubts(plugin, view(plugin.name))
    doubts = Doubts(measurer, requests, catalogue)
    doubts.add((plugin, doubt) for plugin, each in raised.items() for doubt in each)
    doubts.add_findings(own, "")
    voids = Voids(doubts.uncertain(), catalogue, metrics)
    own += voids.findings(raised.pop(""))

    sections, unchecked = dict(kept.sections), reconcile_replies.unchecked(requests)
    for plugin in panel.members:
        section = None
        if plugin in panel.working("analyse_cell"):
            earlier = [*own, *(finding for each in sections.values() for finding in each.findings)]
            read: set[str] = set()
            cell = replace(_watched(view(plugin.name), read), findings=earlier, void=voids.paths)
            section = panel.section(plugin, "analyse_cell", cell=cell)
            if void := sorted(read & voids.paths):
                unchecked |= dict.fromkeys(plugin.declaration.findings, f"its plugin reads {void[0]}, which is void")
        if section and doubts.add_findings(section.findings, plugin.name):
            voids = Voids(doubts.uncertain(), catalogue, metrics)
            section = structs.replace(section, findings=list(map(voids.completed, section.findings)))
        if doubted := voids.findings(raised.get(plugin.name, ())):
            section = section or Section(plugin.name)
            section = structs.replace(section, findings=[*doubted, *section.findings])
        if section:
            sections[plugin.name] = section
    own += panel.failures.values()
    voids = Voids(voids.uncertain | kept.uncertain, catalogue, metrics)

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
        ended_requests=int((requests["status"] != "cut").sum()),
        metrics=dict(metrics),
        uncertain=voids.uncertain,
        void=voids.names(),
        unchecked=unchecked | panel.unchecked(sections),
        findings=gravest_first([*own, *(finding for section in sections.values() for finding in section.findings)]),
    )
    report.sections = {core.SECTION: overview.section(requests, slices, catalogue, own, voids.paths)}
    labels = {plugin.name: voids.labels(plugin.declaration.metrics) for plugin in panel.members}
    for name, section in sections.items():
        if section.tables or section.charts or section.findings:
            report.sections[name] = _marked(section, labels.get(name, {}))
    evidence = checks.Evidence(log, data, catalogue, doubts.all)
    report.checks = list(checks.of_cell(report, evidence, checks.is_search(info)))
    judgement.assess(report, evidence, doubts.on_load(), info)
    return report


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: ("invalid", "warning", "info").index(finding.severity))


def _watched(cell: CellData, read: set[str]) -> CellData:
    measured = replace(cell.measured, metrics=WatchedFigures(cell.measured.metrics, read))
    return replace(cell, measured=measured, metrics=WatchedFigures(cell.metrics, read))


def _marked(section: Section, marks: Mapping[str, str]) -> Section:
    """Adds a mark to each row that starts with one of these labels."""

    def mark(row: Sequence[Value]) -> Sequence[Value]:
        label = next((label for label in marks if row and str(row[0]).startswith(label)), None)
        return row if label is None else [f"{row[0]} ({marks[label]})", *row[1:]]

    tables = [structs.replace(table, rows=list(map(mark, table.rows))) for table in section.tables]
    return structs.replace(section, tables=tables) if marks else section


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
