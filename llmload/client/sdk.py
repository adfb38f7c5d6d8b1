"""`target.client: openai`: the same requests through the official SDK, timed as an application sees them."""

from time import monotonic
from typing import Any
from urllib.parse import parse_qsl

import gevent
import msgspec
import openai
from openai.types import Completion
from openai.types.chat import ChatCompletionChunk

from llmload.client.address import api_url, fill_headers, header_safe, target_headers, tls_context
from llmload.client.body import request_body
from llmload.client.call import Call
from llmload.client.reader import Reader
from llmload.client.route import Route
from llmload.client.transcript import Event, error_message
from llmload.model.server import Preflight
from llmload.model.settings import Target
from llmload.model.turn import Timing, Turn

# The SDK builds its models on first use, which would otherwise be part of the first request's TTFT.
_SAMPLE: dict[str, Any] = {"choices": [{"delta": {"content": ""}, "text": ""}], "usage": {"prompt_tokens": 0}}
ChatCompletionChunk.construct(**_SAMPLE)
Completion.construct(**_SAMPLE)


class SdkSession:
    """An SDK client of its own gives each user its own connection and cookies."""

    def __init__(self, target: Target, preflight: Preflight, reader: Reader) -> None:
        self.target = target
        self.reader = reader
        self.route = Route(api_url(target))
        self.preflight = preflight
        self._headers = target_headers(target) | ({} if preflight.keeps_connections else {"connection": "close"})
        url, proxy = self.route.url, self.route.proxy
        self._http = openai.DefaultHttpxClient(
            verify=tls_context(target.tls),
            proxy=proxy.with_credentials if proxy else None,
            trust_env=False,
            follow_redirects=False,
        )
        self._sdk = openai.OpenAI(
            base_url=url.origin + url.path,
            default_query=dict(parse_qsl(url.query)),
            api_key="unused",  # each request brings its own Authorization, or none
            max_retries=0,
            timeout=openai.Timeout(None, connect=target.timeouts.connect),
            http_client=self._http,
        )
        self.create: Any = (self._sdk.chat.completions if target.endpoint == "chat" else self._sdk.completions).create

    def prepare(self, turn: Turn, *, model: str, request_id: str, conversation: str, user: int) -> Call:
        body = request_body(self.target, turn, model, self.preflight.accepts, self.preflight.template)
        arguments = {name: body.pop(name) for name in ("model", "messages", "prompt", "stream") if name in body}
        headers = fill_headers(self._headers, conversation, user) | {"x-request-id": header_safe(request_id)}
        # The SDK's own headers are replaced only by names that are spelt the same.
        extra_headers = {"Authorization": openai.Omit()} | {name.title(): value for name, value in headers.items()}
        return SdkCall(self, turn, arguments | {"extra_body": body, "extra_headers": extra_headers})

    def forget(self) -> None:
        self._http.cookies.clear()

    def close(self) -> None:
        self._sdk.close()


class SdkCall(Call):
    def __init__(self, session: SdkSession, turn: Turn, arguments: dict[str, Any]) -> None:
        super().__init__(session.reader, turn, session.target.timeouts, session.preflight)
        self._session = session
        self._arguments = arguments
        self._greenlet: Any = None
        self._replica: str | None = None

    def launch(self) -> None:
        self._reader.track(self, monotonic())
        self._greenlet = gevent.spawn(self._run)

    def _run(self) -> None:
        if self.ended:
            return
        self.sent = monotonic()
        self._reader.track(self, self.sent)
        try:
            self._stream()
        except openai.APIStatusError as error:
            self._note_replica(error.response)
            self._abort(f"http_{error.status_code}", f"HTTP {error.status_code}", error_message(error.response.content))
        except Exception as error:  # the SDK lets those of its HTTP and JSON libraries through
            self._abort(*self._explain(error))
        self._end()

    def _stream(self) -> None:
        transcript, started = self._transcript, False
        with self._session.create(**self._arguments) as stream:
            self._note_replica(stream.response)
            for chunk in stream:
                if self.ended or transcript.failure:
                    return
                time, started = monotonic(), True
                transcript.add(msgspec.convert(chunk, Event, from_attributes=True), time)
            content_type = stream.response.headers.get("content-type", "")
        if started:
            transcript.close(done=False)  # the SDK keeps [DONE] to itself
        elif "event-stream" in content_type:
            transcript.fail("empty_reply", "the reply has an empty body")
        else:
            transcript.fail("not_a_stream", "the reply is not an event stream", content_type)

    def _explain(self, error: Exception) -> tuple[str, str, str]:
        cause = error.__cause__ if isinstance(error, openai.APIConnectionError) and error.__cause__ else error
        unreachable = f"can't connect to {self._session.route}"
        if isinstance(error, openai.APITimeoutError):
            return "connect_timeout", f"{unreachable} within {self._timeouts.connect:g} s (target.timeouts.connect)", ""
        if type(cause).__name__ in ("ConnectError", "ProxyError"):  # its HTTP library differs between versions
            return "connect_failed", unreachable, str(cause)
        if isinstance(cause, openai.APIError):
            return "stream_error", "the server sent an error", cause.message
        if isinstance(cause, ValueError | RecursionError):
            return "bad_event", "an event is malformed", str(cause)
        return "disconnected", "the connection broke", str(cause) or type(cause).__name__

    def _note_replica(self, response: Any) -> None:
        if name := self._session.target.replica_header:
            self._replica = response.headers.get(name)

    def _release(self, timing: Timing) -> None:
        timing.replica = self._replica
        if self._greenlet is not None and self._greenlet is not gevent.getcurrent():
            self._greenlet.kill(block=False)
