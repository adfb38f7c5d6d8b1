"""The way in for the runner: a client for each process, a session for each user, a call for each request."""

import contextlib
import functools
import gc
import importlib
import platform
import sys
import typing
import weakref
from collections.abc import Callable

import gevent

from llmload.client.address import remember_target
from llmload.client.call import Call
from llmload.client.clock import kernel_stamps
from llmload.client.native import Endpoint, NativeCall, NativeSession
from llmload.client.reader import EpollReader, Reader
from llmload.model.protocol import Protocol
from llmload.model.server import Preflight
from llmload.model.settings import Target
from llmload.model.turn import Turn

__all__ = ["Call", "Client", "Session", "clock_name", "open_client", "raise_file_limit"]


class Session(typing.Protocol):
    """One user's connection and cookies."""

    def prepare(self, turn: Turn, *, model: str, request_id: str, conversation: str, user: int) -> Call:
        """Connects and encodes. Network trouble is not raised: the call ends as an error when it is due."""

    def forget(self) -> None:
        """Drops the cookies and keeps the connection, so that another user can take it over."""

    def close(self) -> None: ...


class Client:
    def __init__(self, reader: Reader, session: Callable[[], Session]) -> None:
        self._new_session = session
        self._sessions: weakref.WeakSet[Session] = weakref.WeakSet()
        self._reader = reader
        self._thresholds = gc.get_threshold()

    def send_in_order(self, call: Call, at: float) -> None:
        """At that monotonic time, and not before the calls that are due earlier, even if they have to reconnect."""
        if isinstance(call, NativeCall):
            call.keep_place()
        self._reader.schedule(call, at)

    def session(self) -> Session:
        session = self._new_session()
        self._sessions.add(session)
        return session

    def settle(self) -> None:
        """Call it once everyone has connected: a full collection over thousands of users would stall the reader."""
        gc.freeze()
        gc.set_threshold(20_000, 20, 100)

    def close(self) -> None:
        """Cuts whatever is in flight or due, and closes the connections, whose files the next cell needs."""
        self._reader.close()
        for session in list(self._sessions):
            session.close()
        gc.set_threshold(*self._thresholds)
        gc.unfreeze()


def open_client(target: Target, preflight: Preflight, *, protocol: Protocol) -> Client:
    remember_target(target, protocol)
    reader = EpollReader() if clock_name(target) == "kernel" else Reader()
    endpoint = Endpoint(target, protocol, preflight, reader)
    if target.client == "openai":
        # openai takes seconds to import, and a worker that is silent for so long is taken for lost.
        sdk = gevent.get_hub().threadpool.apply(importlib.import_module, ["llmload.client.sdk"])
        platform.platform()  # the SDK asks for it; the first time that runs a command, which would be part of a TTFT
        return Client(reader, functools.partial(sdk.SdkSession, endpoint))
    return Client(reader, functools.partial(NativeSession, endpoint))


def clock_name(target: Target | None = None) -> str:
    return "kernel" if (target is None or target.client == "native") and kernel_stamps() else "recv"


def raise_file_limit(needed: int) -> str | None:
    """Makes room for that many open files, or says why it can't."""
    if sys.platform == "win32":
        return None
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return None
    # Take all that there is, since an open loop can't know what it will need. Only root can pass the hard limit.
    for limits in ((max(hard, needed),) * 2, (hard, hard), (needed, hard)):
        with contextlib.suppress(ValueError, OSError):
            if limits[0] > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, limits)
                soft = limits[0]
    if soft >= needed:
        return None
    return (
        f"This load needs about {needed:,} open files, but the limit is {soft:,} and can't be raised from here. "
        "Raise it (ulimit -Hn, or Docker's --ulimit nofile), or spread the users with --processes."
    )
