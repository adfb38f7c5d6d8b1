"""The tuned client's sessions and calls."""

import contextlib
import math
import random
import re
from collections.abc import Iterator
from email.utils import parsedate
from time import gmtime, monotonic
from typing import TYPE_CHECKING, Any

import gevent
import msgspec

from llmload.client.call import Call
from llmload.client.connection import Connection
from llmload.client.parser import ReplyParser
from llmload.client.reader import TICK_S, WRITABLE
from llmload.client.retry_after import retry_after_s
from llmload.client.route import http_head
from llmload.model.turn import Timing, Turn

if TYPE_CHECKING:
    from llmload.client.client import Client

# vLLM closes a used connection after 5 s of silence. A request that crosses that close is lost and can't be resent,
# so such a connection is replaced beforehand, and is not trusted at all towards the end.
REFRESH_AFTER_S = 3.5
STALE_AFTER_S = 4.5

WATCH_ONE_IN = 20
_FEW_STREAMS = 32  # so few that all can stay hot
_PROMPT_READ_S = 2 * TICK_S  # a first token that is read within this is not in doubt
_LINGER_S = 0.25  # for the end of the HTTP message, once the outcome is known


def watch_sample() -> Iterator[bool]:
    """One call in each WATCH_ONE_IN, at a random place: a fixed one would always hit the same workload of a mix."""
    rng = random.Random("watch")
    while True:
        chosen = rng.randrange(WATCH_ONE_IN)
        yield from (place == chosen for place in range(WATCH_ONE_IN))


class NativeSession:
    """It keeps the idle connection until a call is due, so a call that is never sent holds nothing."""

    def __init__(self, client: "Client") -> None:
        self.client = client
        self._idle: Connection | None = None
        self._cookies: dict[str, str] = {}  # each name=value, by its name
        self._refresh: Any = None
        self._closed = False

    def prepare(self, turn: Turn, *, model: str, request_id: str, conversation: str, user: int) -> Call:
        client = self.client
        body = msgspec.json.encode(client.body(turn, model))
        headers = client.route.headers | {"content-type": "application/json"}
        headers |= client.headers(request_id, conversation, user) | {"content-length": str(len(body))}
        return NativeCall(self, turn, headers, body)

    def head(self, headers: dict[str, str]) -> bytes:
        """With the cookies of this moment."""
        if self._cookies:
            headers = headers | {"cookie": "; ".join(filter(None, [headers.get("cookie"), *self._cookies.values()]))}
        return http_head("POST", self.client.route.request_target, headers)

    def connect(self) -> None:
        """Raises OSError."""
        self._idle = self.take(REFRESH_AFTER_S) or self.client.connect()
        if (idle_since := self._idle.idle_since) is not None:
            self._refresh = self.client.reader.loop.timer(max(idle_since + REFRESH_AFTER_S - monotonic(), 0))
            self._refresh.start(gevent.spawn, self._replace, self._idle)

    def keep_cookie(self, set_cookie: str) -> None:
        """For routers that pin sessions. They all go to one URL, so only a cookie's lifetime matters."""
        pair, _, attributes = set_cookie.partition(";")
        name = pair.partition("=")[0].strip()
        if _cookie_expired(attributes):
            self._cookies.pop(name, None)
        else:
            self._cookies[name] = pair.strip()

    def forget(self) -> None:
        self._cookies.clear()

    def close(self) -> None:
        self._closed = True
        if connection := self.take():
            connection.close()

    def take(self, max_idle_s: float = STALE_AFTER_S) -> Connection | None:
        """The idle connection, if a request can safely be sent on it."""
        if self._refresh:
            self._refresh.close()
        connection, self._idle, self._refresh = self._idle, None, None
        if connection is None:
            return None
        stale = connection.idle_since is not None and monotonic() - connection.idle_since > max_idle_s
        if stale or not connection.is_quiet():
            connection.close()
            return None
        return connection

    def renew_if_closed(self) -> None:
        if self._idle and not self._idle.is_quiet():
            gevent.spawn(self._replace, self._idle)

    def give_back(self, connection: Connection) -> None:
        if self._closed or self._idle:
            connection.close()
        else:
            self._idle = connection

    def _replace(self, old: Connection) -> None:
        with contextlib.suppress(OSError):  # if the server is gone, the call will say so
            fresh = self.client.connect()
            if self._idle is old:
                self._idle = None
                old.close()
            self.give_back(fresh)


def _cookie_expired(attributes: str) -> bool:
    if max_age := re.search(r"(?i)max-age=(-?\d{1,18})", attributes):
        return int(max_age[1]) <= 0
    expires = re.search(r"(?i)expires=([^;]+)", attributes)
    date = parsedate(expires[1]) if expires else None
    return date is not None and date[:6] < gmtime()[:6]


class NativeCall(Call):
    _connection: Connection  # from the send on

    def __init__(self, session: NativeSession, turn: Turn, headers: dict[str, str], body: bytes) -> None:
        super().__init__(session.client, turn)
        self._session = session
        self._headers: dict[str, str] | None = headers  # until they have been put before the body
        self._request = body
        self._refusal: OSError | None = None
        self._parser = ReplyParser(self._builder, self._client.protocol)
        self._watched = next(self._client.watch_sample)
        self._keeps_place = False
        self._writer: Any = None
        self._last_read = 0.0
        self._linger_until = math.inf
        self._segments: int | None = None  # at the last count, plus one for each read since
        self._merged = 0
        self._first_doubtful = False

    def connect(self) -> None:
        self._add_head()
        self._reader.attend()
        try:
            self._refusal = None
            self._session.connect()
        except OSError as error:
            self._refusal = error

    def send_in_order(self, at: float) -> None:
        """Other workers can't wait for this call, so a connection that has been closed is renewed before it is due."""
        self._keeps_place = True
        self._session.renew_if_closed()
        super().send_in_order(at)

    def launch(self) -> None:
        if self._refusal:
            self._fail_to_connect(self._refusal)
        elif connection := self._session.take():
            self._write(connection)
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
        return self._session.give_back(connection) if self.ended else self._write(connection)

    def _write(self, connection: Connection) -> None:
        self._connection, self._segments = connection, connection.segments()
        self._add_head()
        request, self._request = self._request, b""
        self._reader.watch(connection.fd, self._read)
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
            chunks = len(times) - before
            if chunks > 1 or (chunks and not before):
                self._audit(chunks, first=not before, stamped=stamped)
        if connection.at_eof:
            parser.feed_eof()
        if parser.ended:
            self._end(time=self._last_read if data else None)
        elif parser.concluding and self._linger_until == math.inf:
            self._linger_until = monotonic() + _LINGER_S
            self._reader.sweep_by(self._linger_until)
        return None

    def _audit(self, chunks: int, first: bool, stamped: bool) -> None:
        """Chunks that share a read have lost their own stamps, unless the server put them in one segment."""
        late = self._last_read - self._reader.looked > _PROMPT_READ_S
        expected, self._segments = self._segments, self._connection.segments()
        if expected is None or self._segments is None:
            merged = chunks - 1 if late else 0
        else:
            merged = max(min(chunks - 1, self._segments - expected), 0)
        self._merged += merged
        if first:
            self._first_doubtful = late and (merged > 0 or not stamped)
            if not self._watched and len(self._reader.in_flight) > _FEW_STREAMS:
                self._reader.cool(self._connection.fd)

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
        if self.sent is None:
            return
        connection = self._connection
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
