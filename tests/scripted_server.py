"""An OpenAI-style server that does exactly what a test tells it, and notes when it did.

    with ScriptedServer(stream(ttft_s=0.2, gap_s=0.01)) as server:
        ...  # send load to server.url
        server.completions[0].written  # when each piece of the first reply left, on time.monotonic

A script takes a `Request` and gives steps: bytes are written, a number waits until that many seconds after the request
arrived, a `threading.Event` is waited for, `CLOSE` and `RESET` end the connection, and `HANG` goes silent. Everything
runs in threads, on loopback. A word is a token, and each message adds `TEMPLATE_TOKENS`.
"""

import contextlib
import itertools
import json
import socket
import struct
import threading
import time
import zlib
from dataclasses import dataclass, field
from urllib.parse import urlsplit

CLOSE, RESET, HANG = object(), object(), object()
MODEL = "scripted"
CONTEXT_TOKENS = 8192
TEMPLATE_TOKENS = 3
DONE = b"e\r\ndata: [DONE]\n\n\r\n"
END = b"0\r\n\r\n"


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes
    connection: int  # counts from 0, in the order of their opening
    arrived: float = field(default_factory=time.monotonic)
    written: list[float] = field(default_factory=list)  # taken just before each write

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def is_load(self):
        """Pre-flight's trial requests carry no id."""
        return "x-request-id" in self.headers

    @property
    def prompt_tokens(self):
        return len(token_ids(self.json))


def token_ids(body):
    texts = [f"{'<> ' * TEMPLATE_TOKENS}{message.get('content') or ''}" for message in body.get("messages", [])]
    return [zlib.crc32(word.encode()) for word in " ".join([*texts, body.get("prompt", "")]).split()]


def head(status=200, headers=None):
    fields = {"content-type": "text/event-stream", "transfer-encoding": "chunked"} | (headers or {})
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items() if value is not None)
    return f"HTTP/1.1 {status} Scripted\r\n{lines}\r\n".encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def event(value):
    return chunk(b"data: %s\n\n" % json.dumps(value, ensure_ascii=False).encode())


def delta(finish_reason=None, **fields):
    return event({"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]})


def usage(prompt_tokens, completion_tokens):
    return event({"choices": [], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}})


def whole(status, body, headers=None):
    """The bytes of a reply that is not a stream."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    plain = {"content-type": "application/json", "transfer-encoding": None, "content-length": len(data)}
    return head(status, plain | (headers or {})) + data


def steps(*fixed):
    return lambda request: fixed


def stream(ttft_s=0.0, gap_s=0.0, tokens=None, with_usage=True, headers=None, field="content"):
    """A healthy reply: the role chunk at once, then a token a write, so that `written[1]` is the first token's time."""

    def script(request):
        body = request.json
        count = tokens or body.get("max_tokens") or body.get("max_completion_tokens") or 4
        chat = "messages" in body
        yield head(headers=headers) + (delta(role="assistant", content="") if chat else b"")
        for index in range(count):
            yield ttft_s + index * gap_s
            finish = "length" if index == count - 1 else None
            choice = {"index": 0, "text": " word", "finish_reason": finish}
            yield delta(finish, **{field: " word"}) if chat else event({"choices": [choice]})
        yield (usage(request.prompt_tokens, count) if with_usage else b"") + DONE + END

    return script


def _tokenize(request):
    ids = token_ids(request.json)
    return [whole(200, {"count": len(ids), "tokens": ids})]


ROUTES = {
    "/v1/models": steps(whole(200, {"data": [{"id": MODEL, "max_model_len": CONTEXT_TOKENS}]})),
    "/tokenize": _tokenize,
    "/health": steps(whole(200, b"")),
}


class ScriptedServer:
    """`script` answers the load, and `trial` pre-flight's requests. `routes` adds to ROUTES; None takes one away."""

    def __init__(self, script=None, *, trial=None, routes=None, prefix="", tls=None, host="127.0.0.1", port=0):
        self.script = script or stream()
        self.trial = trial or stream()
        self.routes = ROUTES | (routes or {})
        self.requests = []
        self.connections = []
        self._prefix, self._tls = prefix, tls
        self._stopping = threading.Event()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, port), family=family, backlog=1024)
        self.port = self._listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{self.port}{prefix}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def completions(self):
        return [request for request in self.requests if request.is_load]

    def close_connections(self):
        for connection in self.connections:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def stop(self):
        self._stopping.set()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.close_connections()

    def _accept(self):
        with contextlib.suppress(OSError):
            for number in itertools.count():
                connection, _ = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self._tls:
                    connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
                self.connections.append(connection)
                threading.Thread(target=self._serve, args=(connection, number), daemon=True).start()

    def _serve(self, connection, number):
        with contextlib.suppress(OSError, ValueError), connection, connection.makefile("rb") as reader:
            while line := reader.readline():
                method, target, _ = line.decode().split()
                fields = [field.decode().partition(":") for field in iter(lambda: reader.readline().strip(), b"")]
                headers = {name.lower(): value.strip() for name, _, value in fields}
                request = Request(method, target, headers, reader.read(int(headers.get("content-length", 0))), number)
                self.requests.append(request)
                if not self._play(self._script_for(request)(request), request, connection):
                    return

    def _script_for(self, request):
        path = request.path.removeprefix(self._prefix) if request.path.startswith(self._prefix) else None
        if path in ("/v1/chat/completions", "/v1/completions"):
            return self.script if request.is_load else self.trial
        return self.routes.get(path) or steps(whole(404, {"detail": "Not Found"}))

    def _play(self, script, request, connection):
        for step in script:
            if isinstance(step, bytes):
                request.written.append(time.monotonic())
                connection.sendall(step)
            elif isinstance(step, int | float):
                self._stopping.wait(request.arrived + step - time.monotonic())
            elif isinstance(step, threading.Event):
                step.wait()
            else:
                if step is HANG:
                    self._stopping.wait()
                elif step is RESET:
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                return False
        return True
