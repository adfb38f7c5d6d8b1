"""The built-in formats of data files."""

from llmload.hooks import Declaration, hookimpl

from . import conversations, traces


@hookimpl
def declare() -> Declaration:
    return Declaration(data_formats=[*conversations.FORMATS, *traces.FORMATS])
