"""Part of llmload.hooks."""

from llmload.model.data_format import DataFormat, DataRow, UnusableRow
from llmload.model.units import PositiveCount, PositiveSeconds
from llmload.model.workload import Order
from llmload.workloads.data.corpus import read_corpus
from llmload.workloads.data.dataset import Dataset
from llmload.workloads.data.dialogue import Dialogue, Exchange
from llmload.workloads.data.opening import open_dataset
from llmload.workloads.data.trace import TraceRequest, open_trace
from llmload.workloads.history import History, is_valid_tool_call
from llmload.workloads.lengths import OutputLength, WorkloadWithOutputLength, planned_tokens, require_context

__all__ = [
    "DataFormat",
    "DataRow",
    "Dataset",
    "Dialogue",
    "Exchange",
    "History",
    "Order",
    "OutputLength",
    "PositiveCount",
    "PositiveSeconds",
    "TraceRequest",
    "UnusableRow",
    "WorkloadWithOutputLength",
    "is_valid_tool_call",
    "open_dataset",
    "open_trace",
    "planned_tokens",
    "read_corpus",
    "require_context",
]
