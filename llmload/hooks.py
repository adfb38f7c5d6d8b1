"""The whole plugin contract. A plugin is a module that marks some of these functions with `@hookimpl`.

A hook takes only the arguments that it needs. `settings` is an instance of the class that the plugin declared.
"""

from llmload.budget.token_bytes import kv_bytes_per_token
from llmload.client.fetch import fetch, metrics_urls
from llmload.errors import UsageError
from llmload.formatting import quantity
from llmload.model.author import Author, Scene
from llmload.model.cell_settings import CellSettings
from llmload.model.columns import Columns
from llmload.model.data import CellData, Doubt, RunData, Slice, Span
from llmload.model.data_format import DataFormat, DataRow, UnusableRow
from llmload.model.gaps import GapHistogram
from llmload.model.plugin import Declaration, Moment, Sampler, hookimpl
from llmload.model.protocol import Chunk, Protocol, TokenCount, ToolCallPart
from llmload.model.repeats import Repeats
from llmload.model.report import CellReport, Check, Output, Report
from llmload.model.rows import Health, Record, Traffic
from llmload.model.scope import Scope
from llmload.model.sections import Chart, Column, Finding, Mark, Metric, Section, Series, Table, Value
from llmload.model.server import ServerInfo
from llmload.model.server_metrics import Selector, ServerMetrics
from llmload.model.session import Session, SessionCall, SessionTurn
from llmload.model.settings import Target
from llmload.model.turn import Reply, Turn
from llmload.model.units import (
    Bytes,
    Count,
    Distribution,
    Number,
    Pause,
    PositiveCount,
    Seconds,
    Settings,
    Share,
    Tokens,
)
from llmload.model.workload import Order, OutputLength, Script, Subagents, Think, Workload, WorkloadWithOutputLength
from llmload.report.text import printable
from llmload.secrets import expand, redact
from llmload.stats import STATS, distribution
from llmload.store.folder import Tail
from llmload.wording import counted
from llmload.workloads.data.corpus import read_corpus
from llmload.workloads.data.dataset import Dataset, open_dataset
from llmload.workloads.data.dialogue import Dialogue
from llmload.workloads.data.trace import TraceRequest, TraceWindow, open_trace
from llmload.workloads.history import History
from llmload.workloads.sessions.files import read_sessions

__all__ = [
    "STATS",
    "Author",
    "Bytes",
    "CellData",
    "CellReport",
    "CellSettings",
    "Chart",
    "Check",
    "Chunk",
    "Column",
    "Columns",
    "Count",
    "DataFormat",
    "DataRow",
    "Dataset",
    "Declaration",
    "Dialogue",
    "Distribution",
    "Doubt",
    "Finding",
    "GapHistogram",
    "Health",
    "History",
    "Mark",
    "Metric",
    "Moment",
    "Number",
    "Order",
    "Output",
    "OutputLength",
    "Pause",
    "PositiveCount",
    "Protocol",
    "Record",
    "Repeats",
    "Reply",
    "Report",
    "RunData",
    "Sampler",
    "Scene",
    "Scope",
    "Script",
    "Seconds",
    "Section",
    "Selector",
    "Series",
    "ServerInfo",
    "ServerMetrics",
    "Session",
    "SessionCall",
    "SessionTurn",
    "Settings",
    "Share",
    "Slice",
    "Span",
    "Subagents",
    "Table",
    "Tail",
    "Target",
    "Think",
    "TokenCount",
    "Tokens",
    "ToolCallPart",
    "TraceRequest",
    "TraceWindow",
    "Traffic",
    "Turn",
    "UnusableRow",
    "UsageError",
    "Value",
    "Workload",
    "WorkloadWithOutputLength",
    "counted",
    "distribution",
    "expand",
    "fetch",
    "hookimpl",
    "kv_bytes_per_token",
    "metrics_urls",
    "open_dataset",
    "open_trace",
    "printable",
    "quantity",
    "read_corpus",
    "read_sessions",
    "redact",
]
