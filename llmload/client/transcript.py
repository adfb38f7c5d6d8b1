"""What a stream of completion events adds up to. Pure: the caller brings each event's time."""

from array import array
from typing import Any

import msgspec
from msgspec import Struct

from llmload import secrets
from llmload.client.body import flatten
from llmload.client.turn import Reply, Turn

_EXCERPT_CHARS = 300


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | None = None


class _ToolCall(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct, gc=False):
    role: str | None = None
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    text: str | None = None
    finish_reason: str | None = None


class _PromptDetails(Struct, gc=False):
    cached_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None


class Event(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    metrics: Any = None
    object: str | None = None  # "error" in older vLLMs, with `message` beside it
    message: Any = None


_NO_DELTA = _Delta()


class Transcript:
    def __init__(self) -> None:
        self.times = array("d")  # of each chunk that carried a token
        self.totals: list[int] = []  # the running count, for as long as each of those chunks has brought one
        self.finish_reason: str | None = None
        self.failure: tuple[str, str] | None = None
        self.queue_s: float | None = None
        self._text = bytearray()
        self._reasoning = bytearray()
        self._calls: dict[int, dict[str, Any]] = {}
        self._answered: float | None = None
        self._finished = 0.0
        self._usage = _Usage()
        self._counted_chunks = 0  # how many of the chunks `_usage` covers
        self._cached_tokens: int | None = None

    def add(self, event: Event, time: float) -> None:
        """Runs once a token, so it is kept flat."""
        usage = event.usage
        if event.choices:
            choice = event.choices[0]
            delta = choice.delta or _NO_DELTA
            carries = False
            if text := delta.content or choice.text or delta.refusal:
                self._text += text.encode()
                carries = True
            if delta.tool_calls:
                self._add_calls(delta.tool_calls)
                carries = True
            if carries and self._answered is None:
                self._answered = time
            if text := delta.reasoning or delta.reasoning_content:
                self._reasoning += text.encode()
                carries = True
            if usage and (total := usage.completion_tokens) and len(self.totals) == len(self.times):
                before = self.totals[-1] if self.totals else 0
                # Part of a character, a held-back stop string and the end-of-text token have no text, but are counted.
                carries = carries or (total > before and not delta.role)
                if carries and total >= before:
                    self.totals.append(total)
            if carries:
                self.times.append(time)
            if choice.finish_reason:
                self.finish_reason, self._finished = choice.finish_reason, time
        if usage and usage.completion_tokens is not None:
            self._usage, self._counted_chunks = usage, len(self.times)
            if usage.prompt_tokens_details:
                self._cached_tokens = usage.prompt_tokens_details.cached_tokens
        if event.error or event.object == "error":
            self.fail("stream_error", "the server sent an error", _message_of(event.error or event.message))
        elif isinstance(event.metrics, dict) and isinstance(
            queue_ms := event.metrics.get("queue_time_ms"), int | float
        ):
            self.queue_s = queue_ms / 1000

    def fail(self, kind: str, cause: str, evidence: str | bytes = "") -> None:
        """The first failure stands."""
        if self.failure is None:
            self.failure = kind, f"{cause}: {excerpt(evidence)}" if evidence else cause

    def close(self, done: bool) -> None:
        """The stream has ended; `done` if the server said so."""
        if self.finish_reason and not self.times and self._usage.completion_tokens:
            self.times.append(self._finished)  # its only tokens had no text
        if self.finish_reason in ("abort", "error"):
            self.fail("stream_error", f"the server gave up, with finish_reason {self.finish_reason}")
        elif not done and not self.finish_reason:
            self.fail("unfinished", "the stream stopped with no finish_reason and no [DONE]")
        elif not self.times:
            self.fail("empty_reply", "the stream ended without a token")

    @property
    def running_totals(self) -> list[int]:
        return self.totals if len(self.totals) == len(self.times) else []

    @property
    def tokens(self) -> int:
        """So far. A chunk that no count covers yet is taken for one token."""
        return max(self._usage.completion_tokens or 0, self._counted_chunks) + len(self.times) - self._counted_chunks

    @property
    def answer_time(self) -> float | None:
        return self._answered if self._reasoning or not self.times else self.times[0]

    def reply(self, turn: Turn, cut: bool = False) -> Reply:
        input_tokens, output_tokens = self._usage.prompt_tokens, self._usage.completion_tokens or 0
        estimated = False
        if self.times and (output_tokens <= 0 or self._counted_chunks < len(self.times)):
            calls = "".join(call["function"]["arguments"] for call in self._calls.values()).encode()
            output_tokens, estimated = _estimate(self._reasoning + self._text + calls, self.tokens), True
        if self.times and not input_tokens:
            input_tokens, estimated = turn.input_tokens or _estimate(flatten(turn).encode(), 1), True
        kind, error = self.failure or (None, None)
        return Reply(
            status="error" if error else "cut" if cut else "ok",
            error=error,
            error_kind=kind,
            finish_reason=self.finish_reason,
            text=self._text.decode(),
            tool_calls=list(self._calls.values()),
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cached_tokens=self._cached_tokens,
            tokens_estimated=estimated,
        )

    def _add_calls(self, parts: list[_ToolCall]) -> None:
        for part in parts:
            index = part.index
            if index is None:  # then only an id tells that a new call begins
                index = len(self._calls) if part.id else max(len(self._calls) - 1, 0)
            blank = {"id": part.id or f"call_{index}", "type": "function", "function": {"name": "", "arguments": ""}}
            function = self._calls.setdefault(index, blank)["function"]
            if part.function:
                function["name"] = function["name"] or part.function.name or ""
                function["arguments"] += part.function.arguments or ""


def _estimate(text: bytes | bytearray, at_least: int) -> int:
    """A token a chunk or a word, whichever gives more; four bytes a token where both are plainly too few."""
    pieces = max(at_least, len(text.split()))
    return pieces if len(text) <= 10 * pieces else len(text) // 4


def error_message(body: bytes) -> str:
    """What an error reply says, without its JSON wrapping."""
    try:
        return _message_of(msgspec.json.decode(body))
    except (ValueError, RecursionError):
        return body.decode(errors="replace")


def _message_of(error: Any) -> str:
    while isinstance(error, dict) and (inner := error.get("error") or error.get("message") or error.get("detail")):
        error = inner
    return str(error)


def excerpt(evidence: str | bytes) -> str:
    """Redacted before it is shortened, or half a key could remain."""
    head = evidence[:16384]
    text = " ".join(secrets.redact(head if isinstance(head, str) else head.decode(errors="replace")).split())
    text = "".join(char if char.isprintable() else "?" for char in text[: _EXCERPT_CHARS + 1])
    return text if len(text) <= _EXCERPT_CHARS else text[:_EXCERPT_CHARS] + "..."
