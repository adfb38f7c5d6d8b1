"""Joins the charts over time of several cells into one."""

from collections.abc import Sequence

from msgspec.structs import replace

from llmload.model.report import Report
from llmload.model.sections import Chart, Section, Series


def joined(report: Report) -> Report:
    """The same report, with each timeline that several cells have moved to the run's section of its plugin."""
    found: dict[tuple[str, str], list[tuple[Section, Chart]]] = {}
    for cell in report.cells:
        for plugin, section in cell.sections.items():
            for chart in section.charts:
                if chart.timeline:
                    found.setdefault((plugin, chart.title), []).append((section, chart))
    shared = {key: pieces for key, pieces in found.items() if len(pieces) > 1}
    sections = dict(report.sections)
    for (plugin, _), pieces in shared.items():
        section = sections.get(plugin, Section(pieces[0][0].title))
        sections[plugin] = replace(section, charts=[*section.charts, _join([chart for _, chart in pieces])])

    def rest(plugin: str, section: Section) -> Section:
        return replace(section, charts=[c for c in section.charts if not (c.timeline and (plugin, c.title) in shared)])

    cells = [
        replace(cell, sections={name: rest(name, s) for name, s in cell.sections.items()}) for cell in report.cells
    ]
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
