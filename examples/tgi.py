"""An API of your own: /generate_stream of Text Generation Inference (TGI).

llmload run ci-smoke --host localhost:8080 --plugin examples/tgi.py --set target.endpoint=tgi --set target.model=NAME

TGI serves one model, so the name only labels the run.
"""

from collections.abc import Collection
from typing import Any

from msgspec import Struct

from llmload.hooks import Chunk, Declaration, Protocol, TokenCount, Turn, hookimpl


class Token(Struct):
    text: str
    special: bool = False  # such as the end-of-text token


class Details(Struct):
    finish_reason: str  # length, eos_token or stop_sequence
    generated_tokens: TokenCount
    input_length: TokenCount | None = None  # older versions leave it out


class Event(Struct):
    token: Token | None = None
    details: Details | None = None  # only in the last event
    error: str | None = None


def body(turn: Turn, model: str, options: Collection[str]) -> dict[str, Any]:
    limit = turn.output_tokens or turn.max_output_tokens
    return {"inputs": turn.as_text(), "parameters": {"max_new_tokens": limit, "details": True}}


def decode(event: Event, name: str) -> Chunk:
    chunk = Chunk(error=event.error)
    if event.token and not event.token.special:
        chunk.text = event.token.text
    if details := event.details:
        chunk.finish_reason = "length" if details.finish_reason == "length" else "stop"
        chunk.input_tokens, chunk.output_tokens = details.input_length, details.generated_tokens
    return chunk


TGI = Protocol(
    name="tgi",
    path="/generate_stream",
    takes_messages=False,
    body=body,
    event_type=Event,
    decoder=lambda: decode,  # it keeps nothing between events, so all calls can share it
)


@hookimpl
def declare() -> Declaration:
    return Declaration(protocols=[TGI])
