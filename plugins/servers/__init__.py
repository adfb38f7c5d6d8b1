"""What each server calls its metrics."""

from llmload.hooks import Declaration, hookimpl


@hookimpl
def declare() -> Declaration:
    return Declaration()
