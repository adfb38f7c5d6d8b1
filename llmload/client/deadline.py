"""A limit on a whole exchange. A socket's own time-out starts again with each byte, so a slow drip never meets it."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from socket import socket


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
