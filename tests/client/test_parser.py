import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from llmload_plugins.protocols import CHAT
from scripted_server import DONE, END, chunk, delta, event, head, usage, whole

from llmload.client.parser import MAX_EVENT_BYTES, MAX_HEAD_BYTES, ReplyParser
from llmload.client.reply_builder import ReplyBuilder
from llmload.model.turn import Turn

RECORDINGS = {path.stem: path.read_bytes() for path in sorted((Path(__file__).parent / "recordings").glob("*.raw"))}
TURN = Turn(messages=[{"role": "user", "content": "Say hi."}], input_tokens=33)


def parse(*pieces, eof=True):
    """Piece n arrives at time n."""
    parser = ReplyParser(ReplyBuilder(), CHAT)
    for time, piece in enumerate(pieces):
        parser.feed(piece, time)
    if eof:
        parser.feed_eof()
    return parser.builder.reply(TURN), parser.builder


def outcome(*pieces):
    reply, builder = parse(*pieces)
    return reply, len(builder.times), builder.running_totals, builder.queue_s


def split(data, cuts):
    edges = [0, *sorted(cut % len(data) for cut in cuts), len(data)]
    return [data[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


def counted(total, finish_reason=None, **fields):
    choice = {"delta": fields, "finish_reason": finish_reason}
    return event({"choices": [choice], "usage": {"prompt_tokens": 5, "completion_tokens": total}})


# name: (text, input tokens, output tokens, chunks with a token, tokens in the first, finish_reason), read off the files
STREAMS = {
    "chat_cached_2": ("The quick", 431, 2, 2, 1, "length"),
    "chat_stream_continuous": ("Hello! How", 33, 3, 3, 1, "length"),
    "chat_stream_keepalive_and_request_metrics": ("My esteemed AI", 793, 3, 3, None, "length"),
    "chat_stream_multibyte": ("🦊語\u2028é", 33, 11, 5, 3, "stop"),
    "chat_stream_nousage": ("Hello!", 33, 2, 2, None, "length"),
    "chat_stream_one_token": ("Hello", 33, 1, 1, None, "length"),
    "chat_stream_reasoning": ("", 33, 4, 4, None, "length"),
    "chat_stream_token_ids": ("Hello! How", 33, 3, 3, None, "length"),
    "chat_stream_tool_named": ("", 33, 40, 15, 18, "length"),
    "chat_stream_usage": ("Hello! How can I help you today?", 33, 10, 9, None, "stop"),
    "comp_stream_continuous": (" Paris. Paris", 5, 3, 3, 1, "length"),
    "comp_stream_interval": (" Paris. Paris is the largest city in France and", 5, 10, 4, 1, "length"),
    "comp_stream_multibyte": ("🦊語🦊", 30, 9, 9, 1, "length"),
    "comp_stream_spec_decode": (" one two three four" * 3, 12, 12, 4, 1, "length"),
    "comp_stream_stop": (" Paris. Paris is the largest city in France and", 5, 10, 10, 1, "length"),
    "comp_stream_token_ids": (" Paris. Paris", 5, 3, 3, None, "length"),
    "comp_stream_usage": (" Paris. Paris", 5, 3, 3, None, "length"),
    "llamacpp_chat_stream": ("Hello! How", 33, 3, 3, None, "length"),
}
FAILURES = {
    "chat_nonstream": ("not_a_stream", "chat.completion"),
    "comp_nonstream": ("not_a_stream", "text_completion"),
    "err_bad_json": ("http_400", "1 validation error: {'type'"),
    "err_context_stream": ("http_400", "HTTP 400: This model's maximum context length is 4096 tokens."),
    "err_key": ("http_401", "HTTP 401: Unauthorized"),
    "err_max_tokens_huge": ("http_400", "max_tokens=9000"),
    "err_model": ("http_404", "`nope` does not exist"),
    "err_options_without_stream": ("http_400", "Stream options"),
    "err_token_id_range": ("stream_error", "out of vocabulary"),
    "stop_engine_crash": ("stream_error", "EngineCore encountered an issue"),
    "stop_sigkill": ("disconnected", "in the middle of the reply"),
    "stop_sigterm": ("disconnected", "in the middle of the reply"),
}


@pytest.mark.parametrize("name", STREAMS)
def test_recorded_stream(name):
    reply, builder = parse(RECORDINGS[name], eof=False)
    first = next(iter(builder.running_totals), None)
    found = reply.text, reply.input_tokens, reply.output_tokens, len(builder.times), first, reply.finish_reason
    assert found == STREAMS[name]
    assert reply.ok
    assert reply.tokens_estimated == (name == "chat_stream_nousage")
    assert (builder.answer_time is None) == (name == "chat_stream_reasoning")


@pytest.mark.parametrize("name", [name for name in RECORDINGS if name not in STREAMS | FAILURES])
def test_other_recordings_agree_with_their_last_usage(name):
    last = json.loads(re.findall(rb"data: (\{.*)", RECORDINGS[name])[-1])["usage"]
    reply, _ = parse(RECORDINGS[name], eof=False)
    assert (reply.status, reply.input_tokens, reply.output_tokens, reply.cached_tokens) == (
        "ok",
        last["prompt_tokens"],
        last["completion_tokens"],
        last["prompt_tokens_details"]["cached_tokens"],
    )


@pytest.mark.parametrize("name", FAILURES)
def test_recorded_failure(name):
    reply, _ = parse(RECORDINGS[name])
    assert (reply.status, reply.error_kind) == ("error", FAILURES[name][0])
    assert FAILURES[name][1] in reply.error


def test_details_of_the_recordings():
    assert parse(RECORDINGS["chat_cached_2"])[0].cached_tokens == 384
    assert parse(RECORDINGS["chat_stream_nousage"])[0].cached_tokens is None
    assert parse(RECORDINGS["chat_stream_keepalive_and_request_metrics"])[1].queue_s == pytest.approx(0.002602993)
    arguments = '[\n    {\n        "name": "welcome",\n        "description": "Welcome'
    assert parse(RECORDINGS["chat_stream_tool_named"])[0].tool_calls == [
        {
            "id": "chatcmpl-tool-bd308b95f4691aa9",
            "type": "function",
            "function": {"name": "weather", "arguments": arguments},
        }
    ]


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_gives_the_same_byte_by_byte(name):
    data = RECORDINGS[name]
    assert outcome(*(data[index : index + 1] for index in range(len(data)))) == outcome(data)


@given(st.sampled_from(sorted(RECORDINGS)), st.lists(st.integers(0, 20_000), max_size=12))
def test_a_recording_gives_the_same_however_it_is_split(name, cuts):
    assert outcome(*split(RECORDINGS[name], cuts)) == outcome(RECORDINGS[name])


@given(
    texts=st.lists(st.text(st.characters(codec="utf-8"), min_size=1, max_size=5), min_size=1, max_size=5),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    bom=st.sampled_from(["", "\ufeff"]),
    space=st.sampled_from(["", " "]),
    noise=st.lists(st.sampled_from([": hello", ":", "id: 7", "retry: 5", "event: message", "unknown"]), max_size=2),
    indent=st.sampled_from([None, 1]),
    cuts=st.lists(st.integers(0, 5000), max_size=8),
)
def test_every_framing_that_sse_allows(texts, newline, bom, space, noise, indent, cuts):
    values = [{"choices": [{"delta": {"content": text}}]} for text in texts]
    values.append({"usage": {"prompt_tokens": 7, "completion_tokens": 99}})
    lines = []
    for data in [*(json.dumps(value, ensure_ascii=False, indent=indent) for value in values), "[DONE]"]:
        lines += [*(f"data:{space}{line}" for line in data.split("\n")), *noise, ""]
    body = (bom + "".join(line + newline for line in lines)).encode()
    reply, builder = parse(head(), *(chunk(piece) for piece in split(body, cuts) if piece), END, eof=False)
    assert (reply.status, reply.text, reply.output_tokens) == ("ok", "".join(texts), 99)
    assert len(builder.times) == len(texts)


@given(st.sampled_from(sorted(STREAMS)), st.integers(0, 20_000), st.integers(0, 30), st.binary(max_size=8))
def test_damage_never_raises_and_always_ends(name, at, dropped, inserted):
    data = RECORDINGS[name]
    at %= len(data)
    reply, builder = parse(data[:at] + inserted + data[at + dropped :])
    assert (reply.error and reply.error_kind) if reply.status == "error" else (reply.ok and builder.times)


@given(st.sampled_from(sorted(STREAMS)), st.integers(0, 20_000))
def test_a_truncated_stream_is_never_ok(name, length):
    data = RECORDINGS[name]
    assert parse(data[: length % data.index(b"[DONE]")])[0].error_kind == "disconnected"


@pytest.mark.parametrize(
    ("pieces", "times", "answer_time"),
    [
        pytest.param([delta(role="assistant", content=""), delta(content="a"), delta("stop")], [2], 2, id="role"),
        pytest.param([delta(role="assistant", content="a"), delta("stop")], [1], 1, id="role with text"),
        pytest.param([counted(1, role="assistant"), counted(1, content="a")], [2], 2, id="counted role"),
        pytest.param([delta(content=""), delta(content=None), delta(content="a")], [3], 3, id="empty, no count"),
        pytest.param([counted(1, content=""), counted(2, content="é")], [1, 2], 1, id="empty, count rises"),
        pytest.param([counted(1, content="a"), counted(1, "length")], [1], 1, id="empty, count stays"),
        pytest.param([counted(1, content="a"), counted(2, "stop")], [1, 2], 1, id="end-of-text token"),
        pytest.param([delta(content="a"), delta(content="b"), counted(2, "stop")], [1, 2], 1, id="usage on finish"),
        pytest.param([delta(reasoning_content="hm"), delta(content="a")], [1, 2], 2, id="reasoning first"),
        pytest.param([delta(reasoning="hm"), counted(2, "length")], [1], None, id="only reasoning"),
        pytest.param([delta(reasoning="hm"), delta(tool_calls=[{"index": 0}])], [1, 2], 2, id="tool call"),
        pytest.param([delta(role="assistant"), delta("stop"), usage(5, 1)], [2], 2, id="stops at once"),
        pytest.param([delta(content="a"), chunk(b"event: ping\ndata: x\n\n")], [1], 1, id="ping"),
    ],
)
def test_which_chunks_carry_a_token(pieces, times, answer_time):
    reply, builder = parse(head(), *pieces, DONE, END)
    assert reply.ok
    assert (list(builder.times), builder.answer_time) == (times, answer_time)


@pytest.mark.parametrize(
    ("pieces", "tokens", "estimated"),
    [
        pytest.param([delta("length", content="one two"), usage(5, 40)], 40, False, id="whole reply in a chunk"),
        pytest.param([delta(content="Hel"), delta(content="lo")], 2, True, id="a token a chunk"),
        pytest.param([delta(content="one two three"), delta(content=" four")], 4, True, id="a token a word"),
        pytest.param([delta(content="語" * 40)], 30, True, id="four bytes a token"),
        pytest.param([counted(0, content="a"), counted(0, content="b")], 2, True, id="usage is always 0"),
        pytest.param([counted(3, content="a"), delta(content="b")], 4, True, id="usage stops coming"),
    ],
)
def test_output_tokens(pieces, tokens, estimated):
    reply, _ = parse(head(), *pieces, DONE, END)
    assert (reply.output_tokens, reply.tokens_estimated) == (tokens, estimated)


def test_parallel_tool_calls_without_an_index():
    first, second = ({"id": name, "function": {"name": name, "arguments": "{"}} for name in "ab")
    more = {"function": {"arguments": "}"}}
    reply, _ = parse(head(), *(delta(tool_calls=[call]) for call in (first, more, second, more)), DONE, END)
    assert [call["function"] for call in reply.tool_calls] == [{"name": name, "arguments": "{}"} for name in "ab"]


TOKEN = delta(content="a")
NESTED = chunk(b'data: {"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}\n\n")


@pytest.mark.parametrize(
    ("pieces", "kind", "words"),
    [
        ([head(), TOKEN, event({"error": "out of memory"}), DONE, END], "stream_error", "out of memory"),
        ([head(), event({"object": "error", "message": "too long"}), END], "stream_error", "too long"),
        ([head(), chunk(b"event: error\ndata: overloaded\n\n"), END], "stream_error", "overloaded"),
        ([head(), chunk(b'error: {"message": "no slot"}\n\n'), END], "stream_error", "no slot"),
        ([head(), TOKEN, delta("abort"), DONE, END], "stream_error", "abort"),
        ([head(), END], "empty_reply", "empty body"),
        ([head(), delta(role="assistant"), DONE, END], "empty_reply", "without a token"),
        ([whole(200, b"<html>\n\nSign in\x1b[0m</html>")], "not_a_stream", "<html> Sign in?[0m"),
        ([head(), TOKEN, chunk(b'data: {"choices": [\n\n'), DONE, END], "bad_event", '{"choices": ['),
        ([head(), event({"choices": "many"}), DONE, END], "bad_event", "many"),
        ([head(), chunk(b'data: {"choices":[{"text":"\xff"}]}\n\n'), DONE, END], "bad_event", "malformed"),
        ([head(), NESTED, DONE, END], "bad_event", "nested too deeply"),
        ([head(), TOKEN, END], "unfinished", "no finish_reason"),
        ([head(headers={"transfer-encoding": None}), b'data: {"choices":[{"text":"a"}]}\n\n'], "unfinished", "no fin"),
        ([head(), delta("stop", content="a")], "disconnected", "middle"),
        ([], "disconnected", "without a reply"),
        ([b"SSH-2.0-OpenSSH\r\n"], "bad_http", "SSH-2.0"),
        ([whole(429, {"error": {"message": "slow down"}})], "http_429", "HTTP 429: slow down"),
        ([head(502), chunk(b"Bad gate")], "http_502", "Bad gate"),
        ([whole(302, b"")], "http_302", "HTTP 302"),
        ([b"HTTP/1.1 200 OK\r\nx: ", b"y" * MAX_HEAD_BYTES], "too_large", "headers"),
    ],
)
def test_failures_name_their_cause(pieces, kind, words):
    reply, _ = parse(*pieces)
    assert (reply.status, reply.error_kind) == ("error", kind)
    assert words in reply.error
    assert len(reply.error) < 500


@pytest.mark.parametrize(
    "pieces",
    [
        pytest.param([b"HTTP/1.1 100 Continue\r\n\r\n", head(), TOKEN, DONE, END], id="interim reply"),
        pytest.param([head(), TOKEN, DONE], id="closed after [DONE]"),
        pytest.param([head(), delta("stop", content="a"), END], id="no [DONE]"),
        pytest.param([head(), TOKEN, DONE, TOKEN, END], id="more after [DONE]"),
        pytest.param([b'HTTP/1.0 200 OK\r\n\r\ndata: {"choices":[{"text":"a"}]}\n\ndata: [DONE]\n\n'], id="HTTP/1.0"),
    ],
)
def test_unusual_but_complete(pieces):
    reply, _ = parse(*pieces)
    assert (reply.status, reply.text) == ("ok", "a")


@pytest.mark.parametrize("piece_bytes", [1 << 16, 1 << 30])
@pytest.mark.parametrize(("length", "kind"), [(MAX_EVENT_BYTES - 200, None), (MAX_EVENT_BYTES, "too_large")])
def test_the_limit_on_an_event(length, kind, piece_bytes):
    data = head() + TOKEN + delta(content="x" * length) + DONE + END
    reply, _ = parse(*(data[start : start + piece_bytes] for start in range(0, len(data), piece_bytes)))
    assert (reply.error_kind, len(reply.text)) == (kind, 1 if kind else 1 + length)
