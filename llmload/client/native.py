"""The tuned client's call: it sends one request, and reads and times the reply."""

import math
import random
from collections.abc import Iterator
from time import monotonic
from typing import TYPE_CHECKING, Any

import gevent

from llmload.client.call import Call
from llmload.client.connection import STALE_AFTER_S, Connection
from llmload.client.parser import ReplyParser
from llmload.client.reader import TICK_S, WRITABLE
from llmload.client.retry_after import retry_after_s
from llmload.model.turn import Timing, Turn

if TYPE_CHECKING:
    from llmload.client.native_session import NativeSession

WATCH_ONE_IN = 20
_FEW_STREAMS = 32  # so few that all can stay hot
_PROMPT_READ_S = 2 * TICK_S  # a first token that is read within this is not in doubt
_PACE_CHUNKS = 4  # enough to tell the pace of a stream
_FORESEEN_TOKENS = 64  # before its cap; a pace may not hold for more
_AUDITED_TOGETHER = 16  # chunks that shared a read, in a stream that is known to be read late
_LINGER_S = 0.25  # for the end of the HTTP message, once the outcome is known


def watch_sample() -> Iterator[bool]:
    """One call in each WATCH_ONE_IN, at a random place: a fixed one would always hit the same workload of a mix."""
    rng = random.Random("watch")
    while True:
        chosen = rng.randrange(WATCH_ONE_IN)
        yield from (place == chosen for place in range(WATCH_ONE_IN))


class NativeCall(Call):
    _connection: Connection  # from the send on, or while it is `_reserved`

    def __init__(self, session: "NativeSession", turn: Turn, headers: dict[str, str], body: bytes) -> None:
        super().__init__(session.client, turn)
        self._session = session
        self._headers: dict[str, str] | None = headers  # until they have been put before the body
        self._request = body
        self._refusal: OSError | None = None
        self._parser = ReplyParser(self._builder, self._client.protocol)
        self._watched = next(self._client.watch_sample)
        self._keeps_place = self._reserved = False
        self._foresee_at = _PACE_CHUNKS if turn.cap else math.inf
        self._writer: Any = None
        self._last_read = 0.0
        self._linger_until = math.inf
        self._segments: int | None = None  # at the last count, plus one for each read since
        self._merged = 0
        self._shared, self._audit_at = 0, 1  # chunks that shared a read with an earlier one, since the last count
        self._first_doubtful = False

    def connect(self, sends_at_once: bool = False) -> None:
        self._add_head()
        self._reader.attend()
        try:
            self._refusal = None
            self._session.connect(sends_at_once)
        except OSError as error:
            self._refusal = error.with_traceback(None)  # whose frames would hold this call in a cycle

    def send_in_order(self, at: float) -> None:
        """The calls behind it wait for it, so all but the write is done beforehand, and a closed connection renewed."""
        self._keeps_place = True
        if not self.ended and not self._refusal and (connection := self._session.reserve(at)):
            self._attach(connection)
            self._reserved = True
        super().send_in_order(at)

    def launch(self) -> None:
        # Only the kernel's reader has just looked whether the server closed it.
        if self._reserved and (not self._reader.clock or self._connection.idle_s(monotonic()) > STALE_AFTER_S):
            self._give_up_reserved()
        if self._reserved:
            self._write()
        elif self._refusal:
            self._fail_to_connect(self._refusal)
        elif connection := self._session.take():
            self._attach(connection)
            self._write()
        else:
            self._reader.track(self, monotonic())
            reconnecting = gevent.spawn(self._reconnect)
            if self._keeps_place:
                self._reader.hold_behind(reconnecting)

    def enforce_timeouts(self, now: float) -> float:
        if now >= self._linger_until:
            self._abort("disconnected", "the reply never ended")
            return math.inf
        return min(super().enforce_timeouts(now), self._linger_until)

    def _add_head(self) -> None:
        if self._headers:
            self._request, self._headers = self._session.head(self._headers) + self._request, None

    def _reconnect(self) -> None:
        try:
            connection = self._client.connect()
        except OSError as error:
            return self._fail_to_connect(error)
        if self.ended:
            return self._session.give_back(connection)
        self._attach(connection)
        return self._write()

    def _attach(self, connection: Connection) -> None:
        self._connection, self._segments = connection, connection.segments()
        self._add_head()
        self._reader.watch(connection.fd, self._read)

    def _check_reserved(self) -> None:
        if self._connection.is_quiet():
            self._segments = self._connection.segments()
        else:
            self._reserved = False
            self._reader.unwatch(self._connection.fd)
            self._connection.close()
            self._session.renew()

    def _give_up_reserved(self) -> None:
        self._reserved = False
        self._reader.unwatch(self._connection.fd)
        self._session.give_back(self._connection)

    def _write(self) -> None:
        connection, request = self._connection, self._request
        self._request, self._reserved = b"", False
        self.sent = self._last_read = monotonic()
        try:
            written = connection.send(request)
        except OSError:
            written = False  # reading will tell why, perhaps with the server's own words
        if not written:
            self._writer = self._reader.loop.io(connection.fd, WRITABLE)
            self._writer.start(self._write_more)
        self._reader.track(self, self.sent)

    def _write_more(self) -> None:
        try:
            if self._connection.flush():
                self._writer.close()
                self._writer = None
        except OSError:
            self._writer.stop()

    def _read(self) -> None:
        """Runs once a token, so it is kept flat."""
        if self._reserved:
            return self._check_reserved()
        connection, parser, times = self._connection, self._parser, self._builder.times
        try:
            data, stamp = connection.receive()
        except OSError as error:
            return self._abort("disconnected", "the connection broke", str(error))
        if data:
            arrived, stamped = monotonic(), False
            if clock := self._reader.clock:
                stamp += clock.offset
                if self._last_read <= stamp <= arrived and stamp >= clock.since:
                    arrived, stamped = stamp, True
            self._last_read = arrived
            before = len(times)
            parser.feed(data, arrived)
            if self._segments is not None:
                self._segments += 1
            if (count := len(times)) > before:
                self._shared += count - before - 1
                if not before:
                    self._on_first_token(stamped)
                elif self._shared >= self._audit_at:
                    self._audit()
                if count >= self._foresee_at:
                    self._foresee_end()
        if connection.at_eof:
            parser.feed_eof()
        if parser.ended:
            self._end(time=self._last_read if data else None)
        elif parser.concluding and self._linger_until == math.inf:
            self._linger_until = monotonic() + _LINGER_S
            self._reader.sweep_by(self._linger_until)
        return None

    def _on_first_token(self, stamped: bool) -> None:
        self._audit()
        self._first_doubtful = self._is_late() and (self._merged > 0 or not stamped)
        if not self._watched and len(self._reader.in_flight) > _FEW_STREAMS:
            self._reader.cool(self._connection.fd)

    def _foresee_end(self) -> None:
        """From its pace and its cap. It looks again when most of the rest has come, since a server's pace changes."""
        times, tokens = self._builder.times, self._builder.tokens
        left = (self._turn.cap or 0) - tokens
        if left <= _FORESEEN_TOKENS:
            self._reader.expect_end(self._connection.fd, times[-1] + left * (times[-1] - times[0]) / (tokens - 1))
        further = max(left - _FORESEEN_TOKENS, left * 2 / 3)
        self._foresee_at = len(times) * (1 + further / tokens) if left > 1 else math.inf

    def _audit(self) -> None:
        """Chunks that share a read have lost their own stamps, unless the server put them in one segment."""
        shared, self._shared = self._shared, 0
        expected, self._segments = self._segments, self._connection.segments()
        if expected is None or self._segments is None:
            self._merged += shared if self._is_late() else 0
        else:
            merged = max(min(shared, self._segments - expected), 0)
            self._merged += merged
            self._audit_at = _AUDITED_TOGETHER if 0 < shared == merged else 1

    def _is_late(self) -> bool:
        return self._last_read - self._reader.looked > _PROMPT_READ_S

    def _catch_up(self) -> None:
        if self.sent is not None and not self.ended:
            if self._reader.clock:
                self._reader.clock.check()
            self._read()
            if self._parser.concluding:
                self._abort("disconnected", "the reply never ended")

    def _abort(self, kind: str, cause: str, evidence: str = "") -> None:
        if not self.ended:
            self._parser.close(kind, cause, evidence)
            self._end()

    def _release(self, timing: Timing) -> None:
        parser, session = self._parser, self._session
        parser.release()
        if self._reserved:
            self._give_up_reserved()
        if self.sent is None:
            return
        connection = self._connection
        if self._shared:
            self._audit()
        timing.connect_s, connection.connect_s = connection.connect_s, 0.0
        timing.watched, timing.merged_chunks, timing.first_doubtful = self._watched, self._merged, self._first_doubtful
        if name := self._client.target.replica_header:
            timing.replica = next(iter(parser.header(name)), None)
        if self.reply.status == "error":
            timing.retry_after_s = retry_after_s(lambda name: next(iter(parser.header(name)), None))
        for cookie in parser.header("set-cookie"):
            session.keep_cookie(cookie)
        self._reader.unwatch(connection.fd)
        if self._writer:
            self._writer.close()
        stays_open = self._client.preflight.keeps_connections and not connection.at_eof
        if parser.reusable and stays_open and not self._writer:
            connection.idle_since = timing.ended
            session.give_back(connection)
        else:
            connection.close()
