"""Part of llmload.hooks."""

from llmload.model.repeats import Repeats
from llmload.model.scope import Scope
from llmload.model.sections import Value

__all__ = ["Repeats", "Scope", "Value"]
