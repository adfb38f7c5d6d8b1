"""A limit on a whole exchange. The time-outs of sockets and of requests start anew with each byte of a slow drip."""

import io
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from socket import socket
from typing import Any

from llmload import secrets

MAX_BODY_BYTES = 64 << 20
_CUT_OFF = "the connection closed in the middle of the answer"


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @contextmanager
    def limiting(self, sock: socket) -> Iterator[None]:
        """Put it around each call that waits for the socket. Raises TimeoutError."""
        left_s = self._end - time.monotonic()
        if left_s <= 0:
            raise TimeoutError("timed out")
        sock.settimeout(left_s)
        if not type(sock).__module__.startswith("gevent"):
            yield
            return
        # Within one call, gevent's TLS sockets wait anew for each piece of a record.
        with sys.modules["gevent"].Timeout(left_s, TimeoutError("timed out")):
            yield


def read_response(sock: socket, deadline: Deadline, method: str) -> tuple[Any, bytes]:
    """An `http.client.HTTPResponse`, and its body. Raises OSError."""
    import http.client  # it imports ssl: see address.py

    source: Any = _Incoming(sock, deadline)
    try:
        with http.client.HTTPResponse(source, method=method) as reply:
            reply.begin()
            body = b"".join(iter(lambda: reply.read1(1 << 20), b""))
    except OSError:  # some are also of the kinds below
        raise
    except http.client.IncompleteRead:
        raise ConnectionError(_CUT_OFF) from None
    except (http.client.HTTPException, ValueError) as error:
        raise OSError(f"the answer is not valid HTTP: {secrets.redact(repr(error))[:200]}") from None
    if reply.length:
        raise ConnectionError(_CUT_OFF)
    return reply, body


class _Incoming(io.RawIOBase):
    """What `http.client` reads in place of the socket, so that the limits hold for headers and trailers too."""

    def __init__(self, sock: socket, deadline: Deadline) -> None:
        self._socket, self._deadline = sock, deadline
        self._received = 0

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._deadline.limiting(self._socket):
            count = self._socket.recv_into(buffer)
        self._received += count
        if self._received > MAX_BODY_BYTES:
            raise OSError(f"the answer is larger than {MAX_BODY_BYTES >> 20} MiB")
        return count
