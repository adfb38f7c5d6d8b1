"""A request's life, whichever client sends it: prepared, due, in flight, ended."""

import math
from abc import ABC, abstractmethod
from time import monotonic
from typing import TYPE_CHECKING

from gevent.event import Event

from llmload.client.reply_builder import ReplyBuilder
from llmload.errors import cause_of
from llmload.model.turn import Reply, Timing, Turn

if TYPE_CHECKING:
    from llmload.client.client import Client


class Call(ABC):
    """`reply` and `timing` exist once it has ended."""

    reply: Reply
    timing: Timing

    def __init__(self, client: "Client", turn: Turn) -> None:
        self.sent: float | None = None
        self.ended = False
        self._client = client
        self._reader = client.reader
        self._turn = turn
        self._timeouts = limits = client.target.timeouts
        self.shortest_timeout_s = min(limits.between_tokens, limits.first_token or math.inf, limits.total or math.inf)
        self._builder = ReplyBuilder(turn.cap, expects_reason=client.preflight.gives_reasons)
        self._end_event = Event()

    @property
    def tokens(self) -> int:
        """Received so far."""
        return self.reply.output_tokens if self.ended else self._builder.tokens

    def connect(self, sends_at_once: bool = False) -> None:  # noqa: B027 (the SDK connects only when it sends)
        """Ahead of the send, or that does it. Trouble is not raised: the call ends as an error when it is due."""

    def send(self, at: float | None = None) -> None:
        """Now, or at that monotonic time. Returns at once."""
        if self.ended:
            return
        if at is None:
            self.launch()
            self._reader.attend()
        else:
            self._reader.schedule(self, at)

    def send_in_order(self, at: float) -> None:
        """At that monotonic time, and not before the calls that are due earlier, even if they have to reconnect."""
        self._reader.schedule(self, at)

    def wait(self) -> None:
        self._end_event.wait()

    def cut(self) -> None:
        """Ends it now, with what has arrived. It does not yield."""
        self._catch_up()
        self._end(cut=True)

    def enforce_timeouts(self, now: float) -> float:
        """Ends it if a time-out has passed. Returns when to ask again."""
        if self._next_timeout()[0] <= now:
            self._catch_up()  # the silence may have been our own
        deadline, name = self._next_timeout()
        if deadline > now:
            return min(deadline, now + self._timeouts.between_tokens)
        what = {"first_token": "no first token", "between_tokens": "no further token", "total": "no end"}[name]
        self._abort(f"{name}_timeout", f"{what} within {getattr(self._timeouts, name):g} s (target.timeouts.{name})")
        return math.inf

    @abstractmethod
    def launch(self) -> None:
        """It is due. This may run in the event loop, and so must not yield."""

    @abstractmethod
    def _release(self, timing: Timing) -> None:
        """Let go of the connection, and add to `timing` what only the transport knows."""

    def _catch_up(self) -> None:  # noqa: B027 (only a transport that can read without yielding has anything to do)
        """Take in what has arrived but is still unread."""

    def _abort(self, kind: str, cause: str, evidence: str = "") -> None:
        self._builder.fail(kind, cause, evidence)
        self._end()

    def _fail_to_connect(self, error: BaseException) -> None:
        cause = f"can't connect to {self._client.route}"
        if isinstance(error, TimeoutError):
            self._abort("connect_timeout", f"{cause} within {self._timeouts.connect:g} s (target.timeouts.connect)")
        else:
            self._abort("connect_failed", cause, str(error))

    def _next_timeout(self) -> tuple[float, str]:
        limits, times = self._timeouts, self._builder.times
        sent = math.inf if self.sent is None else self.sent
        total = sent + (limits.total or math.inf), "total"
        if times:
            return min(total, (times[-1] + limits.between_tokens, "between_tokens"))
        return min(total, (sent + (limits.first_token or math.inf), "first_token"))

    def _end(self, cut: bool = False, time: float | None = None) -> None:
        if self.ended:
            return
        self.ended = True
        builder, ended = self._builder, time or monotonic()
        sent = ended if self.sent is None else self.sent
        try:
            self.reply = builder.reply(self._turn, cut)
            self.timing = builder.timing(self._turn, self.reply, sent, ended)
        except Exception as error:  # from a plugin's chunks; its user must not wait for ever
            self.reply = Reply(status="error", error_kind="bad_event", error=f"a Chunk is wrong ({cause_of(error)})")
            self.timing = Timing(sent=sent, ended=ended)
        self._release(self.timing)
        self._reader.forget(self)
        self._end_event.set()
