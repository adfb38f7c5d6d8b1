"""The simulator as a process, beside recordings of vLLM 0.32 and through the official SDK."""

import http.client
import io
import json
import select
import socket
import subprocess
import sys
from pathlib import Path
from time import monotonic
from types import SimpleNamespace
from urllib.parse import urlsplit

import openai
import pytest
from simulated_server import groups, scrape, simulator, wait_until

RECORDED = Path(__file__).parent / "recorded"
CHAT = "/v1/chat/completions"
TOOL = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {"type": "object", "properties": {"city": {"enum": ["Paris"]}, "days": {"type": "integer"}}},
    },
}


@pytest.fixture(scope="module")
def url():
    with simulator(max_model_len=4096, reply_tokens=40, loras=["smol"], disk_cache_tokens="1M") as url:
        yield url


def sdk(url, key="unused"):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)


def say(text):
    return [{"role": "user", "content": text}]


def send(url, path, body=None):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)
    connection.request("GET" if body is None else "POST", path, json.dumps(body) if isinstance(body, dict) else body)
    return connection


def call(url, path, body=None):
    response = send(url, path, body).getresponse()
    return response.status, json.loads(response.read())


def connect(url):
    return socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), timeout=30)


def documents(response):
    body = response.read()
    if not body.startswith(b"data: "):
        return [json.loads(body)]
    *events, done = body.removesuffix(b"\n\n").split(b"\n\n")
    assert done == b"data: [DONE]"
    return [json.loads(event.removeprefix(b"data: ")) for event in events]


def outline(value, key=""):
    """What does not depend on the model: which fields are set, their types, and a few of their values."""
    if isinstance(value, dict):
        skipped = ("metrics", "created_cache_tokens", "system_fingerprint")
        return {name: outline(each, name) for name, each in value.items() if each is not None and name not in skipped}
    if key == "choices":
        return [outline(each) for each in value]
    exact = ("object", "role", "finish_reason", "completion_tokens", "type", "param", "code", "count", "max_model_len")
    return value if key in exact else type(value)


@pytest.mark.parametrize("name", sorted(path.stem for path in RECORDED.glob("*.req")))
def test_a_recorded_request_gets_a_reply_of_the_recorded_shape(url, name):
    line, body = (RECORDED / f"{name}.req").read_text().split("\n", 1)
    raw = io.BytesIO((RECORDED / f"{name}.raw").read_bytes())
    real = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: raw))
    real.begin()
    ours = send(url, line.split()[1], body).getresponse()
    assert (ours.status, ours.headers["content-type"]) == (real.status, real.headers["content-type"])
    assert list(map(outline, documents(ours))) == list(map(outline, documents(real)))


def test_every_vllm_metric_is_one_that_vllm_has(url):
    lines = send(url, "/metrics").getresponse().read().decode().splitlines()
    declared = {line for line in lines if line.startswith("# TYPE") and "llmload" not in line}
    assert len(declared) > 30
    assert declared <= set((RECORDED / "metric_types.txt").read_text().splitlines())


def test_it_says_everywhere_that_it_is_simulated(url):
    assert call(url, "/version")[1]["simulated"] is True
    assert send(url, "/health").getresponse().headers["x-simulated"] == "true"
    assert scrape(url)["llmload_simulated"] == 1
    assert [(model.id, model.parent) for model in sdk(url).models.list()] == [
        ("simulated", None),
        ("smol", "simulated"),
    ]


def test_a_streamed_reply_is_the_whole_reply_and_hits_the_cache_as_history(url):
    chat, messages = sdk(url).chat.completions, say("Tell me" + " more" * 22)  # 32 tokens with the template
    whole = chat.create(model="simulated", messages=messages)
    chunks = chat.create(model="simulated", messages=messages, stream=True)
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (text, "stop")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (32, 41)  # vLLM counts the end token too
    assert call(url, "/tokenize", {"messages": messages})[1]["count"] == 32

    history = [*messages, {"role": "assistant", "content": text}, *say("And?")]
    cached = [
        chat.create(messages=history, max_tokens=1, **options).usage.prompt_tokens_details.cached_tokens
        for options in ({"model": "simulated"}, {"model": "smol"}, {"model": "smol", "extra_body": {"cache_salt": "x"}})
    ]
    assert cached == [(32 + 40) // 16 * 16, 0, 0]


@pytest.mark.parametrize(
    ("fields", "tokens", "reason"),
    [
        pytest.param({"max_tokens": 60}, 41, "stop", id="a natural stop"),
        pytest.param({"max_tokens": 60, "ignore_eos": True}, 60, "length", id="ignore_eos"),
        pytest.param({"max_tokens": 60, "min_tokens": 60}, 60, "length", id="min_tokens at the limit"),
        pytest.param({"max_tokens": 60, "min_tokens": 50}, 51, "stop", id="min_tokens below it"),
        pytest.param({"max_tokens": 60, "prompt": [7] * 4090}, 6, "length", id="shortened by the context"),
    ],
)
@pytest.mark.filterwarnings("ignore:deprecated")  # the SDK's word on the completions endpoint
def test_reply_length(url, fields, tokens, reason):
    reply = sdk(url).completions.create(model="simulated", prompt="Once", extra_body=fields)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (tokens, reason)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        pytest.param('{"model":', "validation error", id="bad JSON"),
        pytest.param(b'{"messages":[{"role":"\xff"}]}', "validation error", id="bad UTF-8"),
        pytest.param({"messages": []}, "messages", id="no messages"),
        pytest.param({"messages": say(" dog" * 4088)}, "maximum context length is 4096", id="a full context"),
        pytest.param({"messages": say("Hi"), "max_tokens": 0}, "max_tokens", id="no tokens"),
        pytest.param({"messages": say("Hi"), "max_tokens": 1, "min_tokens": 2}, "min_tokens", id="min above max"),
        pytest.param({"messages": say("Hi"), "n": 2}, "$.n", id="several choices"),
        pytest.param({"messages": say("Hi"), "tool_choice": TOOL}, "does not match", id="an unknown tool"),
    ],
)
def test_bad_requests(url, body, words):
    status, reply = call(url, CHAT, body)
    assert (status, words in reply["error"]["message"]) == (400, True)


def test_tool_calls_stream_and_hit_the_cache_as_history(url):
    chat, messages = sdk(url).chat.completions, say("Will it rain?")
    assert not chat.create(model="simulated", messages=messages, tools=[TOOL]).choices[0].message.tool_calls
    options = {"model": "simulated", "tools": [TOOL], "tool_choice": "required"}
    with chat.stream(messages=messages, stream_options={"include_usage": True}, **options) as stream:
        reply = stream.get_final_completion()
    [tool_call] = reply.choices[0].message.tool_calls
    assert (reply.choices[0].finish_reason, tool_call.function.name) == ("tool_calls", "weather")
    assert json.loads(tool_call.function.arguments) == {"city": "Paris", "days": 1}

    result = {"role": "tool", "tool_call_id": tool_call.id, "content": [{"type": "text", "text": "No."}]}
    usage = chat.create(messages=[*messages, reply.choices[0].message.model_dump(), result], **options).usage
    assert usage.prompt_tokens_details.cached_tokens == (reply.usage.total_tokens - 1) // 16 * 16


def test_reasoning_comes_first_and_tools_can_be_called_unasked():
    with simulator(reasoning_tokens=3, tool_call_share=1) as url:
        chat = sdk(url).chat.completions
        chunks = list(chat.create(model="simulated", messages=say("Hi"), max_tokens=4, stream=True))
        fields = [[key for key, value in chunk.choices[0].delta.model_dump().items() if value] for chunk in chunks]
        assert fields == [["role"], ["reasoning"], ["reasoning"], ["reasoning"], ["content"]]
        assert chat.create(model="simulated", messages=say("Hi"), tools=[TOOL]).choices[0].finish_reason == "tool_calls"


def test_a_server_with_a_key_and_no_tool_parser():
    with simulator("--api-key=right", enable_auto_tool_choice=False) as url:
        assert call(url, "/v1/models") == (401, {"error": "Unauthorized"})
        request = {"model": "simulated", "messages": say("Hi"), "tools": [TOOL], "max_tokens": 1}
        with pytest.raises(openai.BadRequestError, match="--enable-auto-tool-choice"):
            sdk(url, "right").chat.completions.create(**request)
        assert sdk(url, "right").chat.completions.create(**request, tool_choice="none").usage.completion_tokens == 1


def test_a_queue_shows_fills_up_and_moves_when_a_client_leaves():
    with simulator(max_num_seqs=1, max_num_queued_reqs=2) as url:
        endless = send(url, CHAT, {"messages": say("A"), "ignore_eos": True, "stream": True})
        wait_until(lambda: scrape(url)["vllm:num_requests_running"] == 1)
        queued = send(url, CHAT, {"messages": say("B"), "max_tokens": 1})
        wait_until(lambda: scrape(url)["vllm:num_requests_waiting_by_reason/capacity"] == 1)
        seen_waiting = monotonic()
        assert call(url, CHAT, {"messages": say("C")})[0] == 503
        assert call(url, "/reset_prefix_cache", "") == (200, {"success": False})
        waited_s = monotonic() - seen_waiting
        endless.close()
        queue_s = json.loads(queued.getresponse().read())["metrics"]["queue_time_ms"] / 1000
        after = scrape(url)
    assert waited_s < queue_s == pytest.approx(after["vllm:request_queue_time_seconds_sum"])
    assert (after["vllm:num_requests_running"], after["vllm:kv_cache_usage_perc"]) == (0, 0)


def test_counters_follow_a_prompt_down_the_tiers():
    with simulator(disk_cache_tokens="1K", kv_bytes_per_token=1000) as url:
        for reset in ("", "", "/reset_prefix_cache", "/reset_prefix_cache?reset_external=true"):
            assert not reset or call(url, reset, "") == (200, {"success": True})
            call(url, "/v1/completions", {"prompt": " word" * 100, "max_tokens": 2})
        after = scrape(url)
    expected = {
        "prompt_tokens_total": 400,
        "generation_tokens_total": 8,
        "prompt_tokens_cached_by_source_total/device": 96,
        "prompt_tokens_cached_by_source_total/host": 96,
        "prompt_tokens_cached_by_source_total/disk": 96,
        "prompt_tokens_by_source_total/local_compute": 100 + 3 * 4,
        "prompt_tokens_by_source_total/local_cache_hit": 96,
        "prompt_tokens_by_source_total/external_kv_transfer": 2 * 96,
        "external_prefix_cache_queries_total": 400 - 96,
        "kv_offload_store_bytes_total": 96_000,
        "kv_offload_load_bytes_total": 2 * 96_000,
        "kv_offload_tiering_read_bytes_total/1:fs": 96_000,
        "time_to_first_token_seconds_count": 4,
        "inter_token_latency_seconds_bucket/+Inf": 4,
        "request_success_total/length": 4,
    }
    assert {name: after[f"vllm:{name}"] for name in expected} == expected


def test_pipelined_requests_are_answered_in_order_and_garbage_is_refused(url):
    body = b'{"prompt": "Hi", "max_tokens": 2}'
    with connect(url) as client:
        client.sendall(
            b"POST /v1/completions HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
            + b"GET /nothing HTTP/1.1\r\nconnection: close\r\n\r\n"
        )
        assert [reply[:3] for reply in client.makefile("rb").read().split(b"HTTP/1.1 ")[1:]] == [b"100", b"200", b"404"]
    with connect(url) as client:
        client.sendall(b"hello\r\n\r\n")
        assert client.makefile("rb").read().startswith(b"HTTP/1.1 400")


def test_a_request_past_64_mib_is_refused(url):
    head = b"POST /tokenize HTTP/1.1\r\ncontent-length: 99999999\r\n\r\n"
    with connect(url) as client:
        client.sendall(head.ljust(64 * 2**20 + 1))
        assert client.makefile("rb").read().startswith(b"HTTP/1.1 413")


@pytest.mark.slow
def test_an_idle_connection_is_closed_after_five_seconds(url):
    with connect(url) as client:
        asked = monotonic()
        client.sendall(b"GET /health HTTP/1.1\r\n\r\n")
        assert client.makefile("rb").read().startswith(b"HTTP/1.1 200")
        assert monotonic() - asked >= 5


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--set", "kv_cache_token=1K"], "kv_cache_tokens"),
        (["--set", "preset"], "KEY=VALUE"),
        (["--set", "loras=[a"], "loras"),
        (["--set", "kv_cache_tokens=1K", "--set", "max_model_len=2K"], "does not fit"),
        (["--set", "ram_cache_tokens=0", "--set", "disk_cache_tokens=1M"], "through RAM"),
        (["--port", "{taken}"], "another --port"),
    ],
)
def test_bad_flags_are_explained(url, flags, words):
    flags = [flag.format(taken=urlsplit(url).port) for flag in flags]
    command = [sys.executable, "-m", "llmload", "sim", "--port", "0", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def follow_up_speeds(url, users):
    histories = [say(f"{user}" + " word" * 32768) for user in users]
    for history in histories:
        assert call(url, CHAT, {"messages": history, "max_tokens": 1})[0] == 200
    bodies = [json.dumps({"messages": h + say("And then?"), "max_tokens": 128, "ignore_eos": True}) for h in histories]
    released = monotonic()
    pending = {(connection := send(url, CHAT, body)).sock: connection for body in bodies}
    speeds = []
    while pending:
        answered = select.select(list(pending), [], [])[0]
        speeds += [128 / (monotonic() - released)] * len(answered)
        assert all(pending.pop(sock).getresponse().status == 200 for sock in answered)
    return speeds


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["fast", "default"])
def test_study_1_over_http(preset):
    with simulator(preset=preset) as url:
        assert groups(follow_up_speeds(url, range(10, 14))) is None
        with_ram = follow_up_speeds(url, range(8))
    with simulator(preset=preset, ram_cache_tokens=0) as url:
        without = follow_up_speeds(url, range(8))
    assert groups(with_ram) == (2, 6)
    assert min(without) <= min(with_ram) / 2
