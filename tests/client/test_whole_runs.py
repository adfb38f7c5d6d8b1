"""Awkward servers and hosts, from the command line to summary.json."""

import itertools
import json
import threading

import pytest
from product import PATIENCE_S, SESSIONS
from scripted_server import DONE, END, HANG, delta, event, head, steps, stream, usage, whole

FIXED = {"kind": "fixed", "input_tokens": 16, "output_tokens": 64}
LOAD = {"users": 2, "requests": 2}


def test_each_awkward_reply_gets_its_own_result(product, serve):
    def buffered(request):
        return [0.05, b"".join(step for step in stream()(request) if isinstance(step, bytes))]

    half = " word" * 32
    scripts = {
        "late": stream(ttft_s=0.2),
        "reasoning": stream(field="reasoning"),
        "bundled": steps(head(), delta(content=half), 0.05, delta("length", content=half), usage(16, 64), DONE, END),
        "uncounted": stream(with_usage=False),
        "short": stream(tokens=5),
        "buffered": buffered,
        "dying": steps(head(), delta(content="a"), event({"error": "engine died"}), DONE, END),
        "busy": steps(whole(429, {"error": "slow down"})),
    }
    server = serve(lambda request: scripts[request.headers["x-case"]](request))
    sweep = {"target.headers.x-case": list(scripts)}
    product.run("--host", server.url, workload=FIXED, load=LOAD, sweep=sweep).ends_with(1)
    cells = dict(zip(scripts, product.folder.summary["cells"], strict=True))
    metrics = {name: cell["metrics"] for name, cell in cells.items()}
    findings = {name: {each["kind"]: each["text"] for each in cell["findings"]} for name, cell in cells.items()}

    assert len(server.completions) == 2 * len(product.folder.events("cell_started"))
    assert [cell["requests"]["ok"] for cell in cells.values()] == [2] * 6 + [0] * 2
    assert metrics["late"]["ttft_s"]["min"] >= 0.2
    assert metrics["reasoning"]["answer_s"]["max"] is None
    assert "100%" in findings["reasoning"]["no_answer"]
    assert [metrics[name]["output_tokens"]["mean"] for name in ("bundled", "uncounted", "short")] == [64, 64, 5]
    assert [name for name in scripts if "estimated_tokens" in findings[name]] == ["uncounted"]
    assert [name for name in scripts if "short_replies" in findings[name]] == ["short"]
    assert "buffered_stream" in findings["buffered"]
    for name, cause in [("dying", "engine died"), ("busy", "http_429 (2)")]:
        assert cause in findings[name]["errors"]
        assert (metrics[name]["ttft_s"]["max"], metrics[name]["output_tok_s"]) == (None, None)


@pytest.mark.slow
def test_the_progress_shows_how_long_a_queued_request_has_waited(product, serve):
    admitted = threading.Event()
    server = serve(lambda request: [head(), admitted, delta("length", content="a"), DONE, END])
    process = product.run("--host", server.url, workload=FIXED, load=LOAD)
    process.until(lambda: "2 in flight, longest wait" in process.output)
    admitted.set()
    process.ends_with(0)


@pytest.mark.parametrize(("command", "clock"), [("llmload", "kernel"), ("locust", "recv")])
def test_https_behind_a_gateway(product, serve, private_ca, command, clock):
    context, ca = private_ca
    server = serve(stream(ttft_s=0.05), tls=context, prefix="/team")
    scenario = product.scenario(
        target={"tls": {"ca": "${TEAM_CA}" if command == "locust" else ca}}, workload=FIXED, load=LOAD
    )
    words = ["run", scenario] if command == "llmload" else ["-f", SESSIONS, "--headless", "--scenario", scenario]
    flags = ["--host", f"{server.url}/v1/chat/completions", "--results", product.folder.path]
    getattr(product, command)(*words, *flags, env={"LLMLOAD_CLOCK": clock, "TEAM_CA": ca}).ends_with(0)
    assert json.loads((product.folder.path / "run.json").read_text())["clock"] == clock
    assert product.folder.metrics["ttft_s"]["min"] >= 0.05
    assert product.folder.metrics["input_tokens"]["mean"] == 16


def test_a_server_that_echoes_the_key_everywhere_gets_it_into_no_file(product, serve):
    key, team = "sk-hunter2222", "blue-team-pass"
    echo = f"{key} {team}"
    reply = steps(
        head(headers={"x-replica": echo}), delta(content=echo), delta(echo, content=" b"), usage(16, 2), DONE, END
    )
    routes = {
        "/version": steps(whole(200, {"version": echo})),
        "/v1/models": steps(whole(200, {"data": [{"id": f"model-{key}"}, {"id": team, "parent": f"model-{key}"}]})),
        "/metrics": steps(
            whole(200, f'vllm:num_requests_running 0\nvllm:cache_config_info{{by="{echo}"}} 1\n'.encode())
        ),
    }
    server = serve(reply, routes=routes)
    settings = {
        "target": {"replica_header": "x-replica", "headers": {"X-Team": "${TEAM}"}},
        "workload": {"kind": "chat", "turns": 2, "think_time": 0, "output_tokens": 2},
        "load": {"users": 1, "requests": 2},
    }
    process = product.run("--host", server.url, env={"OPENAI_API_KEY": key, "TEAM": team}, store_text=True, **settings)
    process.popen.wait(PATIENCE_S)
    assert [request.json["model"] for request in server.completions] == [f"model-{key}"] * 2
    assert [record["replica"] for record in product.folder.records()] == ["*** ${TEAM}"] * 2
    texts = {path.name: path.read_text() for path in product.folder.path.iterdir()} | {"output": process.output}
    assert [name for name, text in texts.items() if key in text or team in text] == []


def test_a_replay_over_two_workers_plays_each_row_once_at_its_time(product, serve):
    rows = "".join(f"{1000 + row / 10};{100 + row};4\r\n" for row in range(20))
    (product.cwd / "trace.csv").write_text(f"Timestamp;Request tokens;Response tokens\r\n{rows}")
    settings = {"workload": {"kind": "replay", "dataset": "trace.csv"}, "load": {"warmup": "450ms", "requests": 7}}
    product.run("--host", serve().url, "--processes", 2, **settings).ends_with(0)
    measured = product.folder.records(phase="measure")
    due_s = {record["input_tokens"] - 100: record["start_s"] - record["lag_s"] for record in product.folder.records()}
    assert len(due_s) == len(product.folder.records())
    assert (len(measured), {record["worker"] for record in measured}) == (7, {0, 1})
    assert [due_s[row] - due_s[0] for row in due_s] == pytest.approx([row / 10 for row in due_s], abs=0.03)


@pytest.mark.slow
def test_every_workload_through_the_sdk_and_on_completions_over_two_workers(product, serve):
    short = {"output_tokens": 4, "think_time": 0}
    workloads = [
        FIXED,
        {"kind": "chat", **short},
        {"kind": "rag", **short},
        {"kind": "coding", "tool_time": 0, **short},
    ]
    sweep = {"target.client": ["native", "openai"], "target.endpoint": ["chat", "completions"]}
    server, load = serve(), {"users": 4, "requests": 16}
    product.run("--host", server.url, "--processes", 2, workload=workloads, load=load, sweep=sweep).ends_with(0)
    sent = {request.headers["x-request-id"]: request for request in server.completions}
    for cell, path in enumerate(["/v1/chat/completions", "/v1/completions"] * 2):
        records = product.folder.kept_records(cell=cell)
        assert len(records) == 16
        assert {sent[record["request_id"]].path for record in records} == {path}
        assert all(record["input_tokens"] == sent[record["request_id"]].prompt_tokens for record in records)
        assert {record["input_tokens"] for record in records if record["workload"] == "fixed"} <= {16}


@pytest.mark.parametrize("client", ["native", "openai"])
def test_a_stream_that_never_ends_or_ends_early_is_an_error(product, serve, client):
    def endless(request):
        return itertools.chain([head()], itertools.repeat(delta(content=" word"), 100_000), [HANG])

    scripts = {"endless_reply": endless, "unfinished": steps(head(), delta(content=" word"), DONE, END)}
    server = serve(lambda request: scripts[request.headers["x-case"]](request))
    settings = {"target": {"client": client}, "sweep": {"target.headers.x-case": list(scripts)}}
    product.run("--host", server.url, workload=FIXED, load=LOAD, **settings).ends_with(1)
    kinds = [record["error_kind"] for record in product.folder.kept_records()]
    assert kinds == ["endless_reply"] * 2 + ["unfinished"] * 2
