"""Small blocking requests, for everything but the load itself."""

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
    response, location = _exchange(target, url, json, timeout_s)
    # Older vLLMs send /metrics on to /metrics/. Nothing is followed to another origin.
    if response.status in (307, 308) and location:
        moved = urljoin(url.origin + url.resource, location)
        if moved.startswith(url.origin + "/") and "${" not in moved:
            url = msgspec.structs.replace(parse_url(moved), credentials=url.credentials)
            response, _ = _exchange(target, url, json, timeout_s)
    return response


def _exchange(target: Target, url: Url, json: Any, timeout_s: float) -> tuple[Response, str | None]:
    import http.client  # it imports ssl: see address.py

    route = Route(url)
    method, body, headers = "GET", b"", route.headers | {"connection": "close"}
    if url.origin == root_url(target).origin:
        headers |= fill_headers(target_headers(target), conversation="llmload", user=0)
    if url.basic:
        headers.setdefault("authorization", url.basic)
    if json is not None:
        method, body = "POST", msgspec.json.encode(json)
        headers |= {"content-type": "application/json", "content-length": str(len(body))}
    context = tls_context(target.tls) if url.scheme == "https" else None
    sock = route.dial(min(timeout_s, target.timeouts.connect))
    try:
        if context:
            sock = context.wrap_socket(sock, server_hostname=url.host)
        sock.settimeout(timeout_s)
        deadline = time.monotonic() + timeout_s
        sock.sendall(http_head(method, route.request_target, headers) + body)
        with http.client.HTTPResponse(sock, method=method) as reply:
            reply.begin()
            received = bytearray()
            while data := reply.read1(1 << 20):
                received += data
                if len(received) > MAX_BODY_BYTES:
                    raise OSError(f"the answer is larger than {MAX_BODY_BYTES >> 20} MiB")
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
            if reply.length:
                raise ConnectionError("the connection closed in the middle of the answer")
            return Response(reply.status, bytes(received)), reply.getheader("location")
    except OSError:  # some are also of the kinds below
        raise
    except (http.client.HTTPException, ValueError) as error:
        raise OSError(f"the answer is not valid HTTP: {secrets.redact(repr(error))[:200]}") from None
    finally:
        sock.close()


def fetch_json(target: Target, url_or_path: str | Url, *, json: Any = None, timeout_s: float = 5) -> dict[str, Any]:
    """For an optional route: whatever is not a JSON object with status 200 is an empty one."""
    try:
        status, body = fetch(target, url_or_path, json=json, timeout_s=timeout_s)
        return msgspec.json.decode(body, type=dict[str, Any]) if status == 200 else {}
    except (OSError, ValueError, RecursionError):
        return {}
