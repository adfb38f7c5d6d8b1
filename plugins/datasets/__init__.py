"""The formats of data files."""

from llmload.hooks import Declaration, hookimpl


@hookimpl
def declare() -> Declaration:
    return Declaration()
