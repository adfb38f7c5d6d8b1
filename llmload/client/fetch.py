"""Small blocking requests, for everything but the load itself."""

import contextlib
from typing import Any, NamedTuple
from urllib.parse import urljoin

import msgspec

from llmload.client.address import (
    Url,
    fill_headers,
    parse_url,
    remember_target,
    remember_url,
    root_url,
    target_headers,
    tls_context,
)
from llmload.client.deadline import Deadline, read_response
from llmload.client.retry import status_may_pass, with_retries
from llmload.client.route import Route, http_head
from llmload.model.protocol import Protocol
from llmload.model.settings import Target
from llmload.secrets import remember_variables


class Response(NamedTuple):
    status: int
    body: bytes


def metrics_urls(target: Target) -> list[str]:
    """What to pass to `fetch`. `${ENV}` is still unexpanded; pass one through `redact` before showing it."""
    urls = [url if parse_url(url).path.strip("/") else url.rstrip("/") + "/metrics" for url in target.metrics_urls]
    return urls or ["/metrics"]


def fetch(target: Target, url_or_path: str | Url, *, json: Any = None, timeout_s: float = 5) -> Response:
    """GET, or POST if there is `json`. A path is below the host's root. Raises OSError."""
    url = url_or_path
    if isinstance(url, str):
        remember_variables(url)
        url = root_url(target).below(url) if url.startswith("/") else parse_url(url)
    with contextlib.closing(BlockingConnection(target, url, timeout_s)) as connection:
        response = connection.exchange(url, json)
    # Older vLLMs send /metrics on to /metrics/. Nothing is followed to another origin.
    moved = urljoin(url.origin + url.resource, connection.location) if response.status in (307, 308) else ""
    if not moved.startswith(url.origin + "/") or "${" in moved:
        return response
    with contextlib.closing(BlockingConnection(target, url, timeout_s)) as connection:
        return connection.exchange(msgspec.structs.replace(parse_url(moved), credentials=url.credentials), json)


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


class BlockingConnection:
    """To a URL's origin. Only the target's own origin gets its key and headers."""

    def __init__(self, target: Target, url: Url, timeout_s: float, protocol: Protocol | None = None) -> None:
        remember_target(target, protocol)
        remember_url(url)
        self.location: str | None = None  # of the last response
        self._timeout_s = timeout_s
        self._headers = {"authorization": url.basic} if url.basic else {}
        if url.origin == root_url(target).origin:
            self._headers |= fill_headers(target_headers(target, protocol), conversation="llmload", user=0)
        context = tls_context(target.tls) if url.scheme == "https" else None
        connect_s = min(timeout_s, target.timeouts.connect)
        self._socket = Route(url).dial(connect_s)
        if context:
            with Deadline(connect_s).limiting(self._socket):
                self._socket = context.wrap_socket(self._socket, server_hostname=url.host)

    def exchange(self, url: Url, json: Any = None, timeout_s: float | None = None) -> Response:
        route = Route(url)
        method, body, headers = "GET", b"", route.headers | self._headers
        if json is not None:
            method, body = "POST", msgspec.json.encode(json)
            headers |= {"content-type": "application/json", "content-length": str(len(body))}
        deadline = Deadline(timeout_s or self._timeout_s)
        with deadline.limiting(self._socket):
            self._socket.sendall(http_head(method, route.request_target, headers) + body)
        reply, received = read_response(self._socket, deadline, method)
        self.location = reply.getheader("location")
        return Response(reply.status, received)

    def close(self) -> None:
        self._socket.close()
