"""The whole plugin contract. A plugin is a module that marks some of these functions with `@hookimpl`.

A hook takes only the arguments that it needs. `settings` is an instance of the class that the plugin declared.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

import pluggy
from msgspec import Struct

from llmload.client.fetch import fetch, metrics_urls
from llmload.client.server import ServerInfo
from llmload.client.turn import Reply, Turn
from llmload.errors import UsageError
from llmload.report.model import CellReport
from llmload.report.sections import Chart, Column, Finding, Mark, Metric, Section, Series, Table
from llmload.report.units import quantity
from llmload.results.data import CellData, Columns, Doubt, RunData, Slice, Span
from llmload.results.folder import Tail
from llmload.results.gaps import GapHistogram
from llmload.results.rows import Health, Phase, Record, Traffic
from llmload.results.stats import STATS, distribution
from llmload.results.wording import counted
from llmload.scenario.settings import Target
from llmload.scenario.units import Count, Distribution, Number, Pause, Seconds, Settings, Share, Tokens
from llmload.secrets import expand, redact
from llmload.workloads.author import Author, Scene
from llmload.workloads.base import Script, Think, Workload

__all__ = [
    "STATS",
    "Author",
    "CellData",
    "CellReport",
    "Chart",
    "Column",
    "Columns",
    "Count",
    "Declaration",
    "Distribution",
    "Doubt",
    "Finding",
    "GapHistogram",
    "Health",
    "Mark",
    "Metric",
    "Moment",
    "Number",
    "Pause",
    "Record",
    "Reply",
    "RunData",
    "Sampler",
    "Scene",
    "Script",
    "Seconds",
    "Section",
    "Series",
    "ServerInfo",
    "Settings",
    "Share",
    "Slice",
    "Span",
    "Table",
    "Tail",
    "Target",
    "Think",
    "Tokens",
    "Traffic",
    "Turn",
    "UsageError",
    "Workload",
    "counted",
    "distribution",
    "expand",
    "fetch",
    "hookimpl",
    "metrics_urls",
    "quantity",
    "redact",
]

hookimpl = pluggy.HookimplMarker("llmload")
_hookspec = pluggy.HookspecMarker("llmload")


class Declaration(Struct, frozen=True, kw_only=True):
    settings: type[Settings] = Settings
    metrics: Sequence[Metric] = ()
    reads: Sequence[str] = ()  # other plugins' metrics; those plugins run first
    findings: Sequence[str] = ()  # the kinds that it can raise, so that `fail_on` can be checked
    workloads: Sequence[type[Workload]] = ()
    tab: str | None = None  # the web UI's tab for its sections; plugins may share one
    default_on: bool = True


@dataclass(frozen=True, kw_only=True)
class Moment:
    """When a sampler is called: about once a second, and at each boundary (`edge`), where the test waits for it."""

    t_s: float
    cell: int
    phase: Phase
    round: int | None
    edge: Literal["start", "end"] | None
    idle: bool  # none of our requests is in flight, and none will be until the sampler returns
    target: Target  # with the real address of a managed or simulated server
    folder: Path


class Sampler(Protocol):
    def sample(self, moment: Moment) -> Mapping[str, float | str] | None:
        """What to store. It runs in a process of its own, and so may block."""

    def close(self) -> None: ...


@_hookspec
def declare() -> Declaration:
    """Say what the plugin takes and gives."""
    raise NotImplementedError


@_hookspec
def start_sampler(settings: Any) -> Sampler:
    """Collect samples during the run."""
    raise NotImplementedError


@_hookspec
def measure(data: Slice, settings: Any) -> Mapping[str, float | None]:
    """Compute the declared metrics, by dotted path. Called for the cell and for each of its parts."""
    raise NotImplementedError


@_hookspec
def doubt(cell: CellData, settings: Any) -> Iterable[Doubt]:
    """Say which of a cell's evidence can't be trusted, once every plugin has measured it."""
    raise NotImplementedError


@_hookspec
def analyse_cell(cell: CellData, settings: Any) -> Section | None:
    """Give a cell its tables, charts and findings, once it is known which figures are void."""


@_hookspec
def analyse_run(run: RunData, settings: Any) -> Section | None:
    """The same across all cells."""
