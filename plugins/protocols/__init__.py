"""The APIs that llmload speaks."""

from llmload.hooks import Declaration, hookimpl
from llmload.model.protocol import Protocol


@hookimpl
def declare() -> Declaration:
    return Declaration(protocols=[Protocol("chat"), Protocol("completions")])
