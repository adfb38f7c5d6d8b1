"""Small blocking requests, for everything but the load itself."""

import contextlib
import io
import socket
from typing import Any, NamedTuple
from urllib.parse import urljoin

import msgspec

from llmload import secrets
from llmload.client.address import Url, fill_headers, parse_url, root_url, target_headers, tls_context
from llmload.client.deadline import Deadline
from llmload.client.retry import status_may_pass, with_retries
from llmload.client.route import Route, http_head
from llmload.model.settings import Target

MAX_BODY_BYTES = 64 << 20
_CUT_OFF = "the connection closed in the middle of the answer"


class Response(NamedTuple):
    status: int
    body: bytes


def metrics_urls(target: Target) -> list[str]:
    """What to pass to `fetch`. `${ENV}` is still unexpanded; pass one through `redact` before showing it."""
    return [url if parse_url(url).path.strip("/") else url.rstrip("/") + "/metrics" for url in target.metrics_urls] or [
        "/metrics"
    ]


def fetch(target: Target, url_or_path: str | Url, *, json: Any = None, timeout_s: float = 5) -> Response:
    """GET, or POST if there is `json`. A path is below the host's root. Raises OSError."""
    url = url_or_path
    if isinstance(url, str):
        url = root_url(target).below(url) if url.startswith("/") else parse_url(url)
    with contextlib.closing(Line(target, url, timeout_s)) as line:
        response = line.exchange(url, json)
    # Older vLLMs send /metrics on to /metrics/. Nothing is followed to another origin.
    moved = urljoin(url.origin + url.resource, line.location) if response.status in (307, 308) else ""
    if not moved.startswith(url.origin + "/") or "${" in moved:
        return response
    with contextlib.closing(Line(target, url, timeout_s)) as line:
        return line.exchange(msgspec.structs.replace(parse_url(moved), credentials=url.credentials), json)


def fetch_patiently(target: Target, url_or_path: str | Url, *, json: Any = None, timeout_s: float = 5) -> Response:
    """Like `fetch`, but a failure that may pass is tried again."""
    return with_retries(
        lambda: fetch(target, url_or_path, json=json, timeout_s=timeout_s),
        lambda response: status_may_pass(response.status),
    )


def fetch_json(target: Target, url_or_path: str | Url, *, json: Any = None, timeout_s: float = 5) -> dict[str, Any]:
    """For an optional route: whatever is not a JSON object with status 200 is an empty one."""
    try:
        status, body = fetch_patiently(target, url_or_path, json=json, timeout_s=timeout_s)
        return msgspec.json.decode(body, type=dict[str, Any]) if status == 200 else {}
    except (OSError, ValueError, RecursionError):
        return {}


class Line:
    """A blocking connection to a URL's origin. Only the target's own origin gets its key and headers."""

    def __init__(self, target: Target, url: Url, timeout_s: float) -> None:
        self.location: str | None = None  # of the last response
        self._timeout_s = timeout_s
        self._headers = {"authorization": url.basic} if url.basic else {}
        if url.origin == root_url(target).origin:
            self._headers |= fill_headers(target_headers(target), conversation="llmload", user=0)
        context = tls_context(target.tls) if url.scheme == "https" else None
        self._socket = Route(url).dial(min(timeout_s, target.timeouts.connect))
        if context:
            self._socket = tls = context.wrap_socket(
                self._socket, server_hostname=url.host, do_handshake_on_connect=False
            )
            try:
                with Deadline(min(timeout_s, target.timeouts.connect)).limiting(tls):
                    tls.do_handshake()
            except OSError:
                tls.close()
                raise

    def exchange(self, url: Url, json: Any = None, timeout_s: float | None = None) -> Response:
        import http.client  # it imports ssl: see address.py

        route = Route(url)
        method, body, headers = "GET", b"", route.headers | self._headers
        if json is not None:
            method, body = "POST", msgspec.json.encode(json)
            headers |= {"content-type": "application/json", "content-length": str(len(body))}
        deadline = Deadline(timeout_s or self._timeout_s)
        with deadline.limiting(self._socket):
            self._socket.sendall(http_head(method, route.request_target, headers) + body)
        source: Any = _Incoming(self._socket, deadline)
        received = bytearray()
        try:
            with http.client.HTTPResponse(source, method=method) as reply:
                reply.begin()
                while data := reply.read1(1 << 20):
                    received += data
        except OSError:  # some are also of the kinds below
            raise
        except http.client.IncompleteRead:
            raise ConnectionError(_CUT_OFF) from None
        except (http.client.HTTPException, ValueError) as error:
            raise OSError(f"the answer is not valid HTTP: {secrets.redact(repr(error))[:200]}") from None
        if reply.length:
            raise ConnectionError(_CUT_OFF)
        self.location = reply.getheader("location")
        return Response(reply.status, bytes(received))

    def close(self) -> None:
        self._socket.close()


class _Incoming(io.RawIOBase):
    """What `http.client` reads in place of the socket, so that the limits hold for headers and trailers too."""

    def __init__(self, sock: socket.socket, deadline: Deadline) -> None:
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
