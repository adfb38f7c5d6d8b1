"""One completion on its way to the client, in vLLM's shapes: event by event, or whole at the end."""

import os
import time
from typing import Any

from msgspec.json import encode

from llmload.simulator.bodies import Body, StreamOptions
from llmload.simulator.engine import Request
from llmload.simulator.http import Connection
from llmload.simulator.metrics import Metrics
from llmload.simulator.reply import Reply
from llmload.simulator.settings import MODEL

Json = dict[str, Any]


class Completion:
    def __init__(self, body: Body, reply: Reply, request: Request, connection: Connection, metrics: Metrics) -> None:
        self._reply, self._request, self._connection, self._metrics = reply, request, connection, metrics
        self._chat = body.messages is not None
        self._stream = body.stream
        self._options = body.stream_options or StreamOptions()
        self._interval = body.stream_interval or 1
        self._sent = 0
        self._first_at = self._last_at = 0.0
        chat_object = "chat.completion.chunk" if body.stream else "chat.completion"
        self._head = {
            "id": ("chatcmpl-" if self._chat else "cmpl-") + os.urandom(8).hex(),
            "object": chat_object if self._chat else "text_completion",
            "created": int(time.time()),
            "model": body.model or MODEL,
        }
        if body.stream:
            connection.start_stream()

    def on_token(self, now: float) -> None:
        request = self._request
        if request.generated == 1:
            self._first_at = now
            self._metrics.observe("time_to_first_token", now - request.arrived_at)
        else:
            self._metrics.observe("inter_token_latency", now - self._last_at)
        self._last_at = now
        if request.done:
            self._finish()
        elif self._stream and (request.generated - 1) % self._interval == 0:
            self._connection.send(self._new_events(None))

    def _finish(self) -> None:
        reason = self._reply.finish_reason
        usage = self._usage(self._request.generated)
        usage["prompt_tokens_details"] = {"cached_tokens": self._request.cached_tokens}
        if self._reply.content_at:
            usage["completion_tokens_details"] = {"reasoning_tokens": self._reply.content_at}
        tail = {"usage": usage, "system_fingerprint": "llmload-simulator", "metrics": self._record_times()}
        if self._stream:
            events = self._new_events(reason)
            if self._options.include_usage:
                events += _event({**self._head, "choices": [], **tail})
            self._connection.end_stream(events + b"data: [DONE]\n\n")
        else:
            message = {"role": "assistant", "content": None, "reasoning": None, **self._delta()}
            output = {"message": message} if self._chat else {"text": message["content"] or ""}
            self._connection.respond(200, encode({**self._head, "choices": [_choice(output, reason)], **tail}))

    def _new_events(self, finish_reason: str | None) -> bytes:
        opening = b""
        if self._chat and not self._sent:
            opening = self._chunk({"delta": {"role": "assistant", "content": ""}}, None)
        delta = self._delta()
        self._sent = self._request.generated
        output = {"delta": delta} if self._chat else {"text": delta.get("content", "")}
        return opening + self._chunk(output, finish_reason)

    def _chunk(self, output: Json, finish_reason: str | None) -> bytes:
        chunk = {**self._head, "choices": [_choice(output, finish_reason)]}
        if self._options.include_usage and self._options.continuous_usage_stats:
            chunk["usage"] = self._usage(self._sent)
        return _event(chunk)

    def _delta(self) -> Json:
        """What has been generated and not yet sent."""
        reply, start, stop = self._reply, self._sent, self._request.generated
        reasoning = "".join(reply.tokens[start : min(stop, reply.content_at)])
        content = "".join(reply.tokens[max(start, reply.content_at) : min(stop, reply.call_at)])
        arguments = "".join(reply.tokens[max(start, reply.call_at + 1) : min(stop, reply.end_at)])
        delta: Json = {"reasoning": reasoning} if reasoning else {}
        if content:
            delta["content"] = content
        call: Json = {"index": 0, "function": {"arguments": arguments}}
        if reply.tool and start <= reply.call_at < stop:
            call |= {"id": f"chatcmpl-tool-{os.urandom(8).hex()}", "type": "function"}
            call["function"]["name"] = reply.tool
        if arguments or "id" in call:
            delta = {"content": None, **delta, "tool_calls": [call]}
        return delta

    def _usage(self, output_tokens: int) -> Json:
        prompt = self._request.prompt_tokens
        return {"prompt_tokens": prompt, "total_tokens": prompt + output_tokens, "completion_tokens": output_tokens}

    def _record_times(self) -> Json:
        """Into the histograms; returns what vLLM's --enable-per-request-metrics adds to a reply."""
        request, metrics = self._request, self._metrics
        assert request.scheduled_at is not None
        queue_s = request.scheduled_at - request.arrived_at
        prefill_s = self._first_at - request.scheduled_at
        decode_s = self._last_at - self._first_at
        gap_s = decode_s / max(1, request.generated - 1)
        metrics.finished["length" if self._reply.finish_reason == "length" else "stop"] += 1
        metrics.observe("request_queue_time", queue_s)
        metrics.observe("request_prefill_time", prefill_s)
        metrics.observe("request_decode_time", decode_s)
        metrics.observe("request_inference_time", prefill_s + decode_s)
        metrics.observe("e2e_request_latency", queue_s + prefill_s + decode_s)
        metrics.observe("request_time_per_output_token", gap_s)
        return {
            "time_to_first_token_ms": prefill_s * 1000,
            "generation_time_ms": decode_s * 1000,
            "queue_time_ms": queue_s * 1000,
            "mean_itl_ms": gap_s * 1000 if request.generated > 1 else None,
            "tokens_per_second": request.generated / (prefill_s + decode_s),
        }


def _choice(output: Json, finish_reason: str | None) -> Json:
    return {"index": 0, **output, "logprobs": None, "finish_reason": finish_reason}


def _event(data: Json) -> bytes:
    return b"data: %b\n\n" % encode(data)
