"""The APIs that llmload speaks."""

from llmload.hooks import Declaration, hookimpl

from .openai_requests import CHAT, COMPLETIONS


@hookimpl
def declare() -> Declaration:
    return Declaration(protocols=[CHAT, COMPLETIONS])
