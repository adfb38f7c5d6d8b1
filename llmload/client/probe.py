"""Requests for one token, which show whether the server answers, what it accepts and how it counts."""

import contextlib
import threading
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from llmload.client.address import api_url, completions_url
from llmload.client.body import request_body
from llmload.client.fetch import Line
from llmload.client.parser import EventParser
from llmload.client.server import Template, ToolMode
from llmload.client.transcript import Transcript, error_message, excerpt
from llmload.client.turn import Turn
from llmload.scenario.settings import Target

VLLM_FIELDS = frozenset({"include_usage", "continuous_usage_stats", "ignore_eos"})
_LENGTH_FIELDS = ("max_tokens", "max_completion_tokens", "min_tokens", "n")
_PATIENCE_S = 30.0

HELLO = Turn(messages=[{"role": "user", "content": "Hello"}], output_tokens=1)
_CALL = {"id": "call00001", "type": "function", "function": {"name": "now", "arguments": "{}"}}
_TOOL_TURN = Turn(
    messages=[
        *HELLO.messages,
        {"role": "assistant", "content": None, "tool_calls": [_CALL]},
        {"role": "tool", "tool_call_id": _CALL["id"], "content": "noon"},
    ],
    tools=[
        {
            "type": "function",
            "function": {"name": "now", "description": "The time", "parameters": {"type": "object", "properties": {}}},
        }
    ],
    output_tokens=1,
)


class Answer(NamedTuple):
    status: int | None  # None if the exchange broke off
    problem: str | None = None
    input_tokens: int | None = None  # only if the server counted them

    @property
    def refused(self) -> bool:
        return self.status in (400, 422)


class Prober:
    def __init__(self, target: Target, model: str) -> None:
        extra_body = {name: value for name, value in target.extra_body.items() if name not in _LENGTH_FIELDS}
        self._target = replace(target, extra_body=extra_body)
        self._model = model
        limits = target.timeouts
        self._timeout_s = min(_PATIENCE_S, limits.total or _PATIENCE_S, limits.first_token or _PATIENCE_S)
        self.accepts = VLLM_FIELDS
        self.keeps_connections = True
        self._counts = False  # a reply has come with usage

    def negotiate(self) -> Answer:
        """Narrows `accepts` to what the server takes. A lenient server costs one request."""
        answer = self._ask(HELLO, self.accepts)
        if not answer.refused and answer.status != 500:
            return answer
        self.accepts = frozenset()
        answer = self._ask(HELLO, self.accepts)
        if answer.refused and (newer := self._ask(HELLO, {"max_completion_tokens"})).status == 200:
            self.accepts, answer = frozenset({"max_completion_tokens"}), newer
        if answer.status != 200:
            return answer
        for field in ("include_usage", "continuous_usage_stats", "ignore_eos", "min_tokens"):
            if (tried := self._ask(HELLO, self.accepts | {field})).status == 200:
                self.accepts, answer = self.accepts | {field}, tried
        return answer

    def tool_mode(self) -> ToolMode:
        """Without a tool parser, vLLM refuses `tools` unless tool_choice is "none"."""
        modes: tuple[ToolMode, ...] = ("parsed", "unparsed")
        if self._target.endpoint == "completions":
            return "text"
        return next((mode for mode in modes if self._ask(_TOOL_TURN, self.accepts, mode).status == 200), "text")

    def takes_system_role(self) -> bool:
        turn = replace(HELLO, messages=[{"role": "system", "content": "Hello"}, *HELLO.messages])
        return self._ask(turn, self.accepts).status not in (400, 422, 500)

    def count(self, turns: Sequence[Turn]) -> list[int | None]:
        """All at once, since each waits for a first token."""
        counts: list[int | None] = [None] * len(turns)
        if not self._counts:
            return counts

        def ask(index: int) -> None:
            counts[index] = self._ask(turns[index], self.accepts).input_tokens

        threads = [threading.Thread(target=ask, args=(index,), daemon=True) for index in range(len(turns))]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return counts

    def _try_again_on(self, line: Line) -> None:
        """llama.cpp closes the connection just after a stream, unannounced, and so loses the next request on it."""
        try:
            line.exchange(api_url(self._target).below("models"))
        except OSError:
            self.keeps_connections = False

    def _ask(self, turn: Turn, accepts: Collection[str], tool_mode: ToolMode = "parsed") -> Answer:
        target = self._target
        body = request_body(target, turn, self._model, accepts, Template(tools=tool_mode))
        try:
            with contextlib.closing(Line(target, completions_url(target), self._timeout_s)) as line:
                status, stream = line.exchange(completions_url(target), body)
                if status == 200 and turn is HELLO:
                    self._try_again_on(line)
        except OSError as error:
            return Answer(None, excerpt(str(error)))
        if status != 200:
            return Answer(status, f"HTTP {status}: {excerpt(error_message(stream))}")
        events = EventParser(Transcript())
        events.feed(stream)
        events.close()
        reply = events.transcript.reply(turn)
        counted = reply.ok and not reply.tokens_estimated
        self._counts |= counted
        return Answer(status, reply.error, reply.input_tokens if counted else None)
