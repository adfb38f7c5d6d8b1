"""The files that a report is written to."""

from llmload.hooks import Declaration, hookimpl


@hookimpl
def declare() -> Declaration:
    return Declaration()
