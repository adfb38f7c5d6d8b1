"""Part of llmload.hooks."""

from llmload.model.output import Output
from llmload.model.repeats import Repeats
from llmload.model.report import Check, Report
from llmload.model.scope import Scope
from llmload.model.sections import Value
from llmload.report.text import printable

__all__ = ["Check", "Output", "Repeats", "Report", "Scope", "Value", "printable"]
