"""Small blocking requests, for everything but the load itself."""

import contextlib
import time
from typing import Any, NamedTuple
from urllib.parse import urljoin

import msgspec

from llmload import secrets
from llmload.client.address import Url, fill_headers, parse_url, root_url, target_headers, tls_context
from llmload.client.route import Route, http_head
from llmload.scenario.settings import Target

MAX_BODY_BYTES = 64 << 20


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


def fetch_json(target: Target, url_or_path: str | Url, *, json: Any = None, timeout_s: float = 5) -> dict[str, Any]:
    """For an optional route: whatever is not a JSON object with status 200 is an empty one."""
    try:
        status, body = fetch(target, url_or_path, json=json, timeout_s=timeout_s)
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
            self._socket = context.wrap_socket(self._socket, server_hostname=url.host)
        self._socket.settimeout(timeout_s)

    def exchange(self, url: Url, json: Any = None) -> Response:
        import http.client  # it imports ssl: see address.py

        route = Route(url)
        method, body, headers = "GET", b"", route.headers | self._headers
        if json is not None:
            method, body = "POST", msgspec.json.encode(json)
            headers |= {"content-type": "application/json", "content-length": str(len(body))}
        deadline = time.monotonic() + self._timeout_s
        self._socket.sendall(http_head(method, route.request_target, headers) + body)
        received = bytearray()
        try:
            with http.client.HTTPResponse(self._socket, method=method) as reply:
                reply.begin()
                while data := reply.read1(1 << 20):
                    received += data
                    if len(received) > MAX_BODY_BYTES:
                        raise OSError(f"the answer is larger than {MAX_BODY_BYTES >> 20} MiB")
                    if time.monotonic() > deadline:
                        raise TimeoutError("timed out")
        except OSError:  # some are also of the kinds below
            raise
        except (http.client.HTTPException, ValueError) as error:
            raise OSError(f"the answer is not valid HTTP: {secrets.redact(repr(error))[:200]}") from None
        if reply.length:
            raise ConnectionError("the connection closed in the middle of the answer")
        self.location = reply.getheader("location")
        return Response(reply.status, bytes(received))

    def close(self) -> None:
        self._socket.close()
