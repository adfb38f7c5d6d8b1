"""Joins the charts over time of several cells into one."""

from collections.abc import Sequence

from msgspec.structs import replace

from llmload.model.report import CellReport, Report
from llmload.model.sections import Chart, Section, Series


def joined(report: Report) -> Report:
    """The same report, with each timeline that several cells have moved to the run's section of its plugin."""
    sections, cells = dict(report.sections), [replace(cell, sections=dict(cell.sections)) for cell in report.cells]
    found: dict[tuple[str, str], list[tuple[CellReport, Chart]]] = {}
    for cell in cells:
        for plugin, section in cell.sections.items():
            for chart in section.charts:
                if chart.timeline:
                    found.setdefault((plugin, chart.title), []).append((cell, chart))
    for (plugin, _), pieces in found.items():
        if len(pieces) > 1:
            for cell, chart in pieces:
                own = cell.sections[plugin]
                cell.sections[plugin] = replace(own, charts=[other for other in own.charts if other is not chart])
                sections.setdefault(plugin, Section(own.title))
            whole = _join([chart for _, chart in pieces])
            sections[plugin] = replace(sections[plugin], charts=[*sections[plugin].charts, whole])
    return replace(report, sections=sections, cells=cells)


def _join(charts: Sequence[Chart]) -> Chart:
    lines: dict[str, tuple[list[float | str], list[float | None]]] = {}
    for series in (series for chart in charts for series in chart.series):
        x, y = lines.setdefault(series.name, ([], []))
        if x:  # nothing was measured between two cells, so the line breaks there
            x.append(x[-1])
            y.append(None)
        x.extend(series.x)
        y.extend(series.y)
    marks = [mark for chart in charts for mark in chart.marks]
    return replace(charts[-1], series=[Series(name, x, y) for name, (x, y) in lines.items()], marks=marks)
