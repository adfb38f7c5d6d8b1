"""A limit on a whole exchange. The time-outs of sockets and of requests start anew with each byte of a slow drip."""

import io
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from socket import socket
from typing import Any

from llmload import secrets

MAX_BODY_BYTES = 64 << 20
_CUT_OFF = "the connection closed in the middle of the answer"


@contextmanager
def time_limit(sock: socket, seconds: float) -> Iterator[None]:
    """Put it around each call that waits for the socket. Raises TimeoutError."""
    if seconds <= 0:
        raise TimeoutError("timed out")
    sock.settimeout(seconds)
    # Within one call, gevent's TLS sockets wait anew for each piece of a record.
    is_gevents = type(sock).__module__.startswith("gevent")
    with sys.modules["gevent"].Timeout(seconds, TimeoutError("timed out")) if is_gevents else nullcontext():
        yield


def exchange(sock: socket, method: str, request: bytes, timeout_s: float) -> tuple[Any, bytes]:
    """Sends the request, and returns an `http.client.HTTPResponse` with its body. Raises OSError."""
    import http.client  # it imports ssl: see address.py

    source: Any = _Incoming(sock, time.monotonic() + timeout_s)
    with time_limit(sock, timeout_s):
        sock.sendall(request)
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

    def __init__(self, sock: socket, deadline: float) -> None:
        self._socket, self._deadline = sock, deadline
        self._received = 0

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with time_limit(self._socket, self._deadline - time.monotonic()):
            count = self._socket.recv_into(buffer)
        self._received += count
        if self._received > MAX_BODY_BYTES:
            raise OSError(f"the answer is larger than {MAX_BODY_BYTES >> 20} MiB")
        return count
