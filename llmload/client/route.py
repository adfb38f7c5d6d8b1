"""Opens a TCP connection that leads to a URL, directly or through a proxy."""

import contextlib
import functools
import socket
import time
from types import ModuleType
from typing import Any

from llmload.client.address import Url, proxy_for, remember_url
from llmload.client.deadline import exchange

_DNS_LIFETIME_S = 60


class Route:
    """`sockets` is the standard module, or gevent's."""

    def __init__(self, url: Url, sockets: ModuleType = socket) -> None:
        self.url = url
        self.proxy = proxy_for(url)
        if self.proxy:
            remember_url(self.proxy)
        self._sockets = sockets
        self._proxy_headers = {"proxy-authorization": self.proxy.basic} if self.proxy and self.proxy.basic else {}
        forwarded = self.proxy is not None and url.scheme == "http"
        self.request_target = url.origin + url.resource if forwarded else url.resource
        self.headers = {"host": url.authority, "accept-encoding": "identity"}
        self.headers |= self._proxy_headers if forwarded else {}

    def __str__(self) -> str:
        return f"{self.url} through the proxy {self.proxy}" if self.proxy else str(self.url)

    def dial(self, timeout_s: float) -> socket.socket:
        peer = self.proxy or self.url
        *others, last = _resolve(self._sockets, peer.host, peer.port, int(time.monotonic() / _DNS_LIFETIME_S))
        for family, *_, address in others:
            with contextlib.suppress(OSError):
                return self._connect(family, address, timeout_s)
        return self._connect(last[0], last[-1], timeout_s)

    def _connect(self, family: int, address: Any, timeout_s: float) -> socket.socket:
        sock: socket.socket = self._sockets.socket(family, socket.SOCK_STREAM)
        try:
            sock.settimeout(timeout_s)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.connect(address)
            if self.proxy and self.url.scheme == "https":
                self._tunnel(sock, timeout_s)
        except BaseException:
            sock.close()
            raise
        return sock

    def _tunnel(self, sock: socket.socket, timeout_s: float) -> None:
        request = http_head("CONNECT", self.url.host_and_port, {"host": self.url.host_and_port} | self._proxy_headers)
        reply, _ = exchange(sock, "HEAD", request, timeout_s)  # as with HEAD, no body follows
        if not 200 <= reply.status < 300:
            raise ConnectionError(f"the proxy refused the tunnel: {reply.status} {reply.reason[:100]}")


def http_head(method: str, request_target: str, headers: dict[str, str]) -> bytes:
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    return f"{method} {request_target} HTTP/1.1\r\n{lines}\r\n".encode("latin-1")


@functools.lru_cache(maxsize=64)
def _resolve(sockets: ModuleType, host: str, port: int, _period: int) -> list[Any]:
    """Under gevent each look-up is a trip to a thread, which thousands of connections should not all make."""
    return list(sockets.getaddrinfo(host, port, type=socket.SOCK_STREAM))
