"""The server's own figures, from /metrics or a Prometheus server. Other plugins read them as `server.*` metrics."""

from collections.abc import Iterator, Mapping

from llmload.hooks import CellData, Declaration, Doubt, Sampler, Section, Slice, hookimpl

from . import doubts, figures, findings, tables
from .metrics import METRICS
from .sampler import BALANCER, ServerSampler
from .settings import ServerMetricsSettings


@hookimpl
def declare() -> Declaration:
    return Declaration(settings=ServerMetricsSettings, metrics=METRICS, findings=findings.KINDS, tab="Server")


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
def analyse_cell(cell: CellData, settings: ServerMetricsSettings) -> Section:
    if not len(cell.samples):
        return Section("Server", unchecked=dict.fromkeys(findings.KINDS, "the server's metrics were not sampled"))
    found, unchecked = findings.find(cell, settings.scrape_interval_s)
    if BALANCER in figures.losses(cell.samples):
        return Section("Server", findings=found, unchecked=unchecked)
    shown = list(tables.tables(cell.metrics, settings.scrape_interval_s))
    return Section("Server", shown, list(tables.timelines(cell.samples)), found, unchecked)
