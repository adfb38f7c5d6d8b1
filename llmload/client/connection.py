"""One open connection, which never blocks once it is made.

TLS runs over memory buffers, so that the socket is still read with `recvmsg` and keeps its kernel timestamps.
"""

import _socket
import socket
import ssl
import struct
import sys
from time import monotonic

from llmload.client.clock import SO_TIMESTAMPNS, STAMP, STAMP_SPACE
from llmload.client.deadline import time_limit
from llmload.client.route import Route

# vLLM closes a used connection after 5 s of silence. A request that crosses that close is lost and can't be resent,
# so such a connection is replaced beforehand, and is not trusted at all towards the end.
REFRESH_AFTER_S = 3.5
STALE_AFTER_S = 4.5

_READ_BYTES = 1 << 16
_WRITE_BYTES = 1 << 18
_DATA_SEGS_IN = struct.Struct("@152xI")  # in Linux's struct tcp_info

_unpack_stamp = STAMP.unpack


class Connection:
    def __init__(self, route: Route, context: ssl.SSLContext | None, timeout_s: float, stamped: bool) -> None:
        began = monotonic()
        self._stamped = stamped
        self._tls: ssl.SSLObject | None = None
        self._unsent = self._plain = memoryview(b"")
        with route.dial(timeout_s) as sock:
            if stamped:
                sock.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
            if context:
                self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
                self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=route.url.host)
                with time_limit(sock, timeout_s):  # one limit is enough, since this is gevent's socket
                    self._shake_hands(self._tls, sock)
            # gevent's socket would wait where we want to be told that there is nothing.
            self._socket = _socket.socket(fileno=sock.detach())
        self._socket.setblocking(False)
        self.fd = self._socket.fileno()
        self.connect_s = monotonic() - began
        self.idle_since: float | None = None  # None until it has carried a request
        self.at_eof = False

    def receive(self) -> tuple[bytes, float]:
        """What has arrived, which may be nothing, and its wall-clock stamp, or 0. It may set `at_eof`."""
        stamp = 0.0
        try:
            if self._stamped:
                data, control, _, _ = self._socket.recvmsg(_READ_BYTES, STAMP_SPACE)
                if control:
                    seconds, nanoseconds = _unpack_stamp(control[0][2])
                    stamp = seconds + nanoseconds * 1e-9
            else:
                data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return b"", stamp
        if not data:
            self.at_eof = True
        elif self._tls:
            data = self._decrypt(self._tls, data)
        return data, stamp

    def idle_s(self, at: float) -> float:
        """How long the server will have waited for a further request."""
        return 0.0 if self.idle_since is None else at - self.idle_since

    def is_quiet(self) -> bool:
        """Still open, with nothing to say. A TLS session ticket is nothing."""
        try:
            return not self.receive()[0] and not self.at_eof
        except OSError:
            return False

    def send(self, request: bytes) -> bool:
        """Writes what the socket takes now. If that is not all, call `flush` when it is writable."""
        if self._tls:
            self._plain = memoryview(request)
        else:
            self._unsent = memoryview(request)
        return self.flush()

    def flush(self) -> bool:
        while self._unsent or self._plain:
            if self._tls and not self._unsent:
                self._plain = self._plain[self._tls.write(self._plain[:_WRITE_BYTES]) :]
                self._unsent = memoryview(self._outgoing.read())
            try:
                self._unsent = self._unsent[self._socket.send(self._unsent) :]
            except BlockingIOError:
                return False
        self._unsent = self._plain = memoryview(b"")  # an empty slice would keep the whole request alive
        return True

    def segments(self) -> int | None:
        """How many TCP segments with data have arrived, where the system tells."""
        if sys.platform != "linux":
            return None
        try:
            info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _DATA_SEGS_IN.size)
            return int(_DATA_SEGS_IN.unpack(info)[0])
        except (OSError, struct.error):
            return None

    def close(self) -> None:
        self._socket.close()

    def _shake_hands(self, tls: ssl.SSLObject, sock: socket.socket) -> None:
        while True:
            try:
                tls.do_handshake()
                return sock.sendall(self._outgoing.read())
            except ssl.SSLWantReadError:
                sock.sendall(self._outgoing.read())
                if not self._incoming.write(sock.recv(_READ_BYTES)):
                    raise ConnectionError("the server closed the connection during the TLS handshake") from None

    def _decrypt(self, tls: ssl.SSLObject, data: bytes) -> bytes:
        self._incoming.write(data)
        text = b""
        try:
            while self._incoming.pending and not self.at_eof:
                record = tls.read(_READ_BYTES)
                text += record
                self.at_eof = not record
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self.at_eof = True
        return text
