"""The way in for the runner: a client for each process, a session for each user, a call for each request."""

import gc
import importlib
import platform
import typing
import weakref
from collections.abc import Callable

import gevent.socket

from llmload.client.address import endpoint_url, fill_headers, header_safe, remember_target, target_headers, tls_context
from llmload.client.body import request_body
from llmload.client.call import Call
from llmload.client.clock import kernel_stamps
from llmload.client.connection import Connection
from llmload.client.native import watch_sample
from llmload.client.native_session import NativeSession
from llmload.client.reader import EpollReader, Reader
from llmload.client.route import Route
from llmload.model.protocol import Protocol
from llmload.model.server import Preflight
from llmload.model.settings import Target
from llmload.model.turn import Turn

_OBJECTS_PER_USER = 100


class Session(typing.Protocol):
    """One user's connection and cookies."""

    def prepare(self, turn: Turn, *, model: str, request_id: str, conversation: str, user: int) -> Call:
        """Encodes it. The session's last call may still be in flight."""

    def forget(self) -> None:
        """Drops the cookies and keeps the connection, so that another user can take it over."""

    def close(self) -> None: ...


class Client:
    """What all sessions of a process share, whether they are our own or the SDK's."""

    def __init__(self, target: Target, preflight: Preflight, *, protocol: Protocol) -> None:
        remember_target(target, protocol)
        self.target, self.preflight, self.protocol = target, preflight, protocol
        self.reader = EpollReader() if clock_name(target) == "kernel" else Reader()
        self.route = Route(endpoint_url(target, protocol), gevent.socket)
        self.watch_sample = watch_sample()
        self._headers = target_headers(target, protocol)
        self._context = tls_context(target.tls) if self.route.url.scheme == "https" else None
        self._sessions: weakref.WeakSet[Session] = weakref.WeakSet()
        self._thresholds = gc.get_threshold()
        self._session_type: Callable[[Client], Session] = NativeSession
        if target.client == "openai":
            # openai takes seconds to import, and a worker that is silent for so long is taken for lost.
            sdk = gevent.get_hub().threadpool.apply(importlib.import_module, ["llmload.client.sdk"])
            self._session_type = sdk.SdkSession
            platform.platform()  # the SDK asks for it, and the first call runs a command, which would add to a TTFT

    def session(self) -> Session:
        session = self._session_type(self)
        self._sessions.add(session)
        return session

    def settle(self) -> None:
        """Call it once everyone has connected: a full collection over thousands of users would stall the reader."""
        gc.freeze()
        # Requests that are ready or still to be recorded come and go in waves, which must not look like garbage.
        gc.set_threshold(20_000 + _OBJECTS_PER_USER * len(self._sessions), 20, 100)

    def attend(self) -> None:
        """Call it during work that does not yield."""
        self.reader.attend()

    def close(self) -> None:
        """Cuts whatever is in flight or due, and closes the connections, whose files the next cell needs."""
        self.reader.close()
        for session in list(self._sessions):
            session.close()
        gc.set_threshold(*self._thresholds)
        gc.unfreeze()

    def body(self, turn: Turn, model: str) -> dict[str, typing.Any]:
        return request_body(self.target, self.protocol, turn, model, self.preflight.accepts)

    def headers(self, request_id: str, conversation: str, user: int) -> dict[str, str]:
        return fill_headers(self._headers, conversation, user) | {"x-request-id": header_safe(request_id)}

    def connect(self) -> Connection:
        return Connection(self.route, self._context, self.target.timeouts.connect, self.reader.clock is not None)


def clock_name(target: Target) -> str:
    return "kernel" if target.client == "native" and kernel_stamps() else "recv"
