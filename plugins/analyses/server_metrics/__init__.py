"""The server's own figures, from /metrics or a Prometheus server. Other plugins read them as `server.*` metrics."""

from collections.abc import Iterator, Mapping

from llmload.hooks import CellData, Declaration, Doubt, Sampler, Section, Slice, hookimpl

from . import doubts, figures, section
from .sampler import ServerSampler
from .settings import ServerMetricsSettings


@hookimpl
def declare() -> Declaration:
    return Declaration(settings=ServerMetricsSettings, metrics=figures.METRICS, findings=section.FINDINGS, tab="Server")


@hookimpl
def start_sampler(settings: ServerMetricsSettings) -> Sampler:
    return ServerSampler(settings)


@hookimpl
def measure(data: Slice) -> Mapping[str, float | None]:
    return figures.measure(data)


@hookimpl
def doubt(cell: CellData, settings: ServerMetricsSettings) -> Iterator[Doubt]:
    return doubts.find(cell, settings.scrape_interval_s)


@hookimpl
def analyse_cell(cell: CellData, settings: ServerMetricsSettings) -> Section | None:
    return section.build(cell, settings.prometheus)
