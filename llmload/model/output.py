"""An extension point: files that are derived from a report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from llmload.model.report import Report


@dataclass(frozen=True)
class Output:
    name: str
    render: Callable[[Report], Mapping[str, str | bytes]]  # each file's content by its name; llmload writes them
