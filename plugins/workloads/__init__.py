"""The built-in workloads."""

from llmload.hooks import Declaration, hookimpl

from .chat import Chat
from .coding import Coding
from .fixed import Fixed
from .followup import Followup
from .rag import Rag
from .replay import Replay


@hookimpl
def declare() -> Declaration:
    notes = ("rows_repeated", "scaled_down", "scripted_calls")
    return Declaration(workloads=[Fixed, Followup, Chat, Rag, Coding, Replay], findings=notes)
