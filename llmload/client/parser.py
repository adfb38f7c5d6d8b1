"""Bytes to a reply: HTTP, then server-sent events. Pure, and the same however the bytes are split."""

import functools
import re

import httptools
import msgspec

from llmload.client.reply_builder import ReplyBuilder, error_message, excerpt
from llmload.model.protocol import Protocol

MAX_HEAD_BYTES = 256 << 10
MAX_EVENT_BYTES = 16 << 20
MAX_REPLY_BYTES = 1 << 30
_EVIDENCE_BYTES = 16 << 10
_CR = ord("\r")  # a number is found in bytes several times faster than bytes are

_ONE_EVENT = re.compile(rb"(?:event: (?!error\n|ping\n)([\w.]+)\n)?data: ?+(.+)\n\n")
_json_decoder = functools.cache(msgspec.json.Decoder)


class EventParser:
    """The body of a reply with status 200. Set `time` before each piece."""

    def __init__(self, builder: ReplyBuilder, protocol: Protocol) -> None:
        self.builder = builder
        self.time = 0.0
        self._parse, self._decode = _json_decoder(protocol.event_type).decode, protocol.decoder()
        self._end_marker = protocol.end_marker
        self._between_events = True  # with nothing but whole events before, so that a BOM and evidence need no thought
        self._started = False
        self._after_cr = False
        self._line = bytearray()
        self._data = bytearray()
        self._name = b""
        self._evidence = b""

    def feed(self, piece: bytes) -> None:
        # Nearly always a piece is exactly one event with one line of data. The pattern is slower, so it comes second.
        if self._between_events and _CR not in piece and len(piece) < MAX_EVENT_BYTES:
            line, _, rest = piece.partition(b"\n")
            if rest == b"\n" and (data := line.removeprefix(b"data: ")) and data != line:
                return self._dispatch(data, "")
            if event := _ONE_EVENT.fullmatch(piece):
                return self._dispatch(event[2], (event[1] or b"").decode())
        return self._feed_lines(piece) if piece else None

    def close(self) -> None:
        if self._started:
            self.builder.close(self._end_marker)
        elif self._evidence.strip():
            self.builder.fail("not_a_stream", "the reply is not an event stream", self._evidence)
        else:
            self.builder.fail("empty_reply", "the reply has an empty body")

    def _feed_lines(self, piece: bytes) -> None:
        if not self._started:
            self._evidence += piece[: _EVIDENCE_BYTES - len(self._evidence)]
        if self._after_cr:
            piece = piece.removeprefix(b"\n")
        self._after_cr = piece.endswith(b"\r")
        for part in piece.splitlines(keepends=True):
            self._line += part.rstrip(b"\r\n")
            if len(self._line) + len(self._data) > MAX_EVENT_BYTES:
                self.builder.fail("too_large", f"an event is larger than {MAX_EVENT_BYTES >> 20} MiB")
                self._line.clear()
            elif part[-1] in b"\r\n":
                self._take_line(bytes(self._line))
                self._line.clear()
        self._between_events = self._started and not (self._line or self._data or self._name or self._after_cr)

    def _take_line(self, line: bytes) -> None:
        if not self._started:
            line = line.removeprefix(b"\xef\xbb\xbf")
        field, _, value = line.partition(b":")
        if field == b"data":
            self._data += value.removeprefix(b" ") + b"\n"
        elif field == b"event":
            self._name = value.strip()
        elif field == b"error":  # llama.cpp's own way
            self._name, self._data = field, bytearray(value + b"\n")
        elif not line:
            data, name = bytes(self._data[:-1]), self._name
            self._data, self._name = bytearray(), b""
            if name == b"error" and not self.builder.done:
                self.builder.fail("stream_error", "the server sent an error", error_message(data))
            elif data and name != b"ping":
                self._dispatch(data, name.decode(errors="replace"))

    def _dispatch(self, data: bytes, name: str) -> None:
        builder, self._started = self.builder, True
        if builder.done or builder.failure:
            return
        try:
            builder.add(self._decode(self._parse(data), name), self.time)
        except RecursionError:
            builder.fail("bad_event", "an event is nested too deeply", data)
        except ValueError as error:
            if data.strip() == self._end_marker.encode():
                builder.done = True
            elif data.strip():
                builder.fail("bad_event", f"an event is malformed ({error})", data)
        except Exception as error:  # of a plugin's decoder; httptools would report it as bad HTTP
            builder.fail("bad_event", f"an event could not be decoded ({excerpt(repr(error))})", data)


class ReplyParser:
    """A whole HTTP reply. httptools calls the `on_` methods."""

    def __init__(self, builder: ReplyBuilder, protocol: Protocol) -> None:
        self.builder = builder
        self.events = EventParser(builder, protocol)
        self.headers: list[tuple[bytes, bytes]] = []
        self.ended = False
        self.reusable = False  # the connection can carry another request
        self._http: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._status = 0
        self._received = 0
        self._error_body = b""

    def feed(self, data: bytes, time: float) -> None:
        if self._http is None:
            return
        self.events.time = time
        self._received += len(data)
        try:
            self._http.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if isinstance(error.__context__, KeyboardInterrupt | SystemExit):
                raise error.__context__ from None  # httptools wraps whatever passes through a callback
            self.reusable = False
            self.close("bad_http", f"the reply is not valid HTTP ({error})", data)
        if self._received > MAX_HEAD_BYTES:
            if not self._status:
                self.close("too_large", f"the reply's headers are larger than {MAX_HEAD_BYTES >> 10} KiB")
            elif self._received > MAX_REPLY_BYTES:
                self.close("too_large", f"the reply is larger than {MAX_REPLY_BYTES >> 30} GiB")
        if self.ended or self.builder.failure:
            self.release()

    def feed_eof(self) -> None:
        if not self._status:
            self.close("disconnected", "the server closed the connection without a reply")
        elif any(name in (b"content-length", b"transfer-encoding") for name, _ in self.headers):
            self.close("disconnected", "the connection closed in the middle of the reply")
        else:
            self._conclude()
        self.release()

    def close(self, kind: str, cause: str, evidence: str | bytes = "") -> None:
        """No more will come. That is a failure of this kind, unless the reply has already told its outcome."""
        if not (self.ended or self.concluding):
            self.builder.fail(kind, cause, evidence)
        self._conclude()

    def release(self) -> None:
        """Breaks the cycle with httptools, so that a reply is freed without the garbage collector."""
        self.ended, self._http = True, None

    @property
    def concluding(self) -> bool:
        """The outcome is known, and only the end of the HTTP message is still to come."""
        return self.builder.done or self._status > 200

    def header(self, name: str) -> list[str]:
        wanted = name.lower().encode()
        return [value.decode("latin-1").strip() for found, value in self.headers if found == wanted]

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        if self._http and not self.ended and (status := self._http.get_status_code()) >= 200:
            self._status = status

    def on_body(self, piece: bytes) -> None:
        if self.ended:
            self.reusable = False
        elif self._status == 200:
            self.events.feed(piece)
        else:
            self._error_body += piece[: _EVIDENCE_BYTES - len(self._error_body)]

    def on_message_complete(self) -> None:
        if self._http and self._status:
            self.reusable = not self.ended and self._http.should_keep_alive()
            self._conclude()

    def _conclude(self) -> None:
        if self.ended:
            return
        self.ended = True
        if self._status > 200:
            self.builder.fail(f"http_{self._status}", f"HTTP {self._status}", error_message(self._error_body))
        else:
            self.events.close()
