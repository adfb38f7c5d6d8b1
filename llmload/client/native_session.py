"""What the tuned client keeps for a user between calls: the idle connection and the cookies."""

import contextlib
import re
from email.utils import parsedate
from time import gmtime, monotonic
from typing import TYPE_CHECKING, Any

import gevent
import msgspec

from llmload.client.call import Call
from llmload.client.connection import REFRESH_AFTER_S, STALE_AFTER_S, Connection
from llmload.client.native import NativeCall
from llmload.client.route import http_head
from llmload.model.turn import Turn

if TYPE_CHECKING:
    from llmload.client.client import Client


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

    def connect(self, sends_at_once: bool) -> None:
        """Raises OSError."""
        if self._idle and sends_at_once:  # the send checks it
            return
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
        if connection.idle_s(monotonic()) > max_idle_s or not connection.is_quiet():
            connection.close()
            return None
        return connection

    def reserve(self, at: float) -> Connection | None:
        """Like `take`, for a request at that moment. One that has been closed is renewed meanwhile."""
        if not self._idle or self._idle.idle_s(at) > STALE_AFTER_S:
            return None
        if not (connection := self.take()):
            self.renew()
        return connection

    def renew(self) -> None:
        gevent.spawn(self._replace, None)

    def give_back(self, connection: Connection) -> None:
        if self._closed or self._idle:
            connection.close()
        else:
            self._idle = connection

    def _replace(self, old: Connection | None) -> None:
        with contextlib.suppress(OSError):  # if the server is gone, the call will say so
            fresh = self.client.connect()
            if old and self._idle is old:
                self._idle = None
                old.close()
            self.give_back(fresh)


def _cookie_expired(attributes: str) -> bool:
    if max_age := re.search(r"(?i)max-age=(-?\d{1,18})", attributes):
        return int(max_age[1]) <= 0
    expires = re.search(r"(?i)expires=([^;]+)", attributes)
    date = parsedate(expires[1]) if expires else None
    return date is not None and date[:6] < gmtime()[:6]
