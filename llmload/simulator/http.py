"""A small HTTP/1.1 server: keep-alive, chunked replies, and notice of a client that has left."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import cast

import httptools

IDLE_S = 5.0
MAX_REQUEST_BYTES = 64 * 2**20


@dataclass
class HttpRequest:
    method: str = ""
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    keep_alive: bool = False


class Connection(asyncio.Protocol):
    """Each request is answered once, with `respond`, or with `start_stream`, `send`... and `end_stream`."""

    def __init__(self, answer: Callable[[HttpRequest, "Connection"], None]) -> None:
        self.on_disconnect: Callable[[], None] | None = None
        self._answer = answer
        self._parser = httptools.HttpRequestParser(self)
        self._incoming = HttpRequest()
        self._incoming_bytes = 0
        self._requests: deque[HttpRequest] = deque()
        self._current: HttpRequest | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    def respond(self, status: int, body: bytes, content_type: str = "application/json") -> None:
        self._write(_head(status, content_type, f"content-length: {len(body)}") + body)
        self._finish()

    def start_stream(self) -> None:
        self._write(_head(200, "text/event-stream; charset=utf-8", "transfer-encoding: chunked"))

    def send(self, data: bytes) -> None:
        self._write(b"%x\r\n%b\r\n" % (len(data), data))

    def end_stream(self, data: bytes) -> None:
        self._write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(data), data))
        self._finish()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.on_disconnect:
            self.on_disconnect()

    def data_received(self, data: bytes) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        self._incoming_bytes += len(data)
        if self._incoming_bytes > MAX_REQUEST_BYTES:
            return self._hang_up(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self._hang_up(HTTPStatus.BAD_REQUEST)
        return self._answer_next()

    def on_url(self, url: bytes) -> None:
        self._incoming.url += url.decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._incoming.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self._incoming.method = self._parser.get_method().decode()
        self._incoming.keep_alive = self._parser.should_keep_alive()
        if self._incoming.headers.get("expect", "").lower() == "100-continue":  # curl, before a long prompt
            self._write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, body: bytes) -> None:
        self._incoming.body += body

    def on_message_complete(self) -> None:
        self._requests.append(self._incoming)
        self._incoming, self._incoming_bytes = HttpRequest(), 0

    def _answer_next(self) -> None:
        if self._requests and not self._current and not self._transport.is_closing():
            self._current = self._requests.popleft()
            self._answer(self._current, self)

    def _finish(self) -> None:
        answered, self._current, self.on_disconnect = self._current, None, None
        if not (answered and answered.keep_alive):
            self._transport.close()
        elif self._requests:
            asyncio.get_running_loop().call_soon(self._answer_next)
        else:
            self._idle_timer = asyncio.get_running_loop().call_later(IDLE_S, self._transport.close)

    def _hang_up(self, status: HTTPStatus) -> None:
        self._write(_head(status, "text/plain", "content-length: 0\r\nconnection: close"))
        self._transport.close()

    def _write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)


def _head(status: int, content_type: str, framing: str) -> bytes:
    return (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nserver: llmload-simulator\r\nx-simulated: true\r\n"
        f"content-type: {content_type}\r\n{framing}\r\n\r\n"
    ).encode()
