"""The whole plugin contract. A plugin is a module that marks some of these functions with `@hookimpl`.

A hook takes only the arguments that it needs. `settings` is an instance of the class that the plugin declared.
"""

from llmload._hooks_analyses import *  # noqa: F403
from llmload._hooks_protocols import *  # noqa: F403
from llmload._hooks_servers import *  # noqa: F403
from llmload._hooks_workloads import *  # noqa: F403
from llmload.client.fetch import fetch, metrics_urls
from llmload.errors import UsageError
from llmload.formatting import quantity
from llmload.model.author import Author, Scene
from llmload.model.data import CellData, Columns, Doubt, RunData, Slice, Span
from llmload.model.gaps import GapHistogram
from llmload.model.plugin import Declaration, Moment, Sampler, hookimpl
from llmload.model.report import CellReport
from llmload.model.rows import Health, Record, Traffic
from llmload.model.sections import Chart, Column, Finding, Mark, Metric, Section, Series, Table
from llmload.model.server import ServerInfo
from llmload.model.settings import Target
from llmload.model.turn import Reply, Turn
from llmload.model.units import Count, Distribution, Number, Pause, Seconds, Settings, Share, Tokens
from llmload.model.workload import Script, Think, Workload
from llmload.secrets import expand, redact
from llmload.stats import STATS, distribution
from llmload.store.folder import Tail
from llmload.wording import counted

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
