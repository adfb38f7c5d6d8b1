"""Phases, rounds and counts, through the real command, in one process and in two."""

import itertools
import json
from collections import Counter

import pytest
from product import SESSIONS
from scripted_server import CLOSE, HANG, ScriptedServer, head, stream, whole

from llmload.model.settings import Load
from llmload.scenario import arrivals

FIXED = {"kind": "fixed", "input_tokens": 40, "output_tokens": 4}
FOLLOWUP = {"kind": "followup", "history_tokens": 200, "output_tokens": 4}
TWO_WORKERS = pytest.param(("--processes", "2"), id="two workers", marks=pytest.mark.slow)
either_way = pytest.mark.parametrize("processes", [pytest.param((), id="one process"), TWO_WORKERS])


def end_of(record):
    return record["start_s"] + record["elapsed_s"]


@either_way
def test_histories_are_built_one_by_one_and_followed_up_together(product, processes):
    with ScriptedServer(stream(ttft_s=0.02)) as server:
        product.run("--host", server.url, *processes, workload=FOLLOWUP, load={"users": 5}).ends_with(0)
    builds = product.folder.records(phase="build")
    assert [record["user"] for record in builds] == [0, 1, 2, 3, 4]
    assert {record["input_tokens"] for record in builds} == {200}
    for before, after in itertools.pairwise(server.completions[:6]):
        assert before.written[-1] < after.arrived
    first, second = (product.folder.records(round=number) for number in (1, 2))
    assert sorted(record["user"] for record in first) == sorted(record["user"] for record in second) == [0, 1, 2, 3, 4]
    assert max(map(end_of, first)) < second[0]["start_s"]
    assert {request.body for request in server.completions[5:10]} == {
        request.body for request in server.completions[10:]
    }
    due = sorted(record["start_s"] - record["lag_s"] for record in first)
    assert [moment - due[0] for moment in due] == pytest.approx([n * 0.015 / 4 for n in range(5)], abs=1e-4)
    assert {record["worker"] for record in first} == ({0, 1} if processes else {0})
    product.leaves_nothing()


@either_way
def test_counts_are_exact_and_a_counted_warmup_ends_first(product, processes):
    load = {"users": 5, "requests": 37, "warmup": {"requests": 7}}
    with ScriptedServer(stream(ttft_s=0.01)) as server:
        product.run("--host", server.url, *processes, workload=FIXED, load=load).ends_with(0)
    records = product.folder.records()
    assert [record["phase"] for record in records] == ["warmup"] * 7 + ["measure"] * 37
    assert max(map(end_of, records[:7])) < records[7]["start_s"]
    assert sorted(r["request_id"] for r in records) == sorted(r.headers["x-request-id"] for r in server.completions)
    assert len({request.body for request in server.completions}) == 44
    window_s = max(map(end_of, records[7:])) - records[7]["start_s"]
    assert product.folder.metrics["output_tok_s"] == pytest.approx(37 * 4 / window_s, rel=1e-3)


def test_a_timed_cell_counts_the_tokens_that_arrive_in_its_window(product):
    with ScriptedServer(stream(ttft_s=0.1, gap_s=0.1, tokens=8)) as server:
        load = {"users": 3, "warmup": "500ms", "duration": "1s"}
        product.run("--host", server.url, workload=FIXED | {"output_tokens": 8}, load=load).ends_with(0)
    start, end = (event["t_s"] for event in product.folder.events("boundary", phase="measure"))
    assert end - start == pytest.approx(1)
    records = {record["request_id"]: record for record in product.folder.records()}
    for record in records.values():
        assert record["phase"] == (
            "warmup" if record["start_s"] < start else "measure" if record["start_s"] < end else "drain"
        )
        assert record["status"] == "ok" or record["phase"] == "drain"
    # The server's own write times, moved to the run's clock by each request's first token.
    written = [
        record["start_s"] + record["ttft_s"] + moment - request.written[1]
        for request in server.completions
        if (record := records.get(request.headers["x-request-id"])) and record["ttft_s"]
        for moment in request.written[1:9]
    ]
    surely, perhaps = (sum(start + slack < moment < end - slack for moment in written) for slack in (0.05, -0.05))
    assert 0 < surely <= round(product.folder.metrics["output_tok_s"]) <= perhaps < len(written)


def test_a_starved_user_is_cut_and_still_fails_the_threshold(product):
    turn = itertools.count()
    with ScriptedServer(lambda request: stream(ttft_s=0.02)(request) if next(turn) else [head(), HANG]) as server:
        load = {"users": 2, "duration": "1s", "drain": "500ms"}
        product.run("--host", server.url, workload=FIXED, load=load, thresholds=["ttft_s.max < 1.2"]).ends_with(1)
    (cut,) = product.folder.records(phase="measure", status="cut")
    assert cut["ttft_s"] is None
    assert product.folder.metrics["ttft_s"]["max"] == pytest.approx(cut["elapsed_s"])


@pytest.mark.slow
def test_a_user_that_fails_does_not_hang_the_round(product):
    def script(request):
        return {"1": [CLOSE], "2": [head(), HANG]}.get(request.headers["x-user"]) or stream()(request)

    target = {"headers": {"X-User": "{user}"}, "timeouts": {"first_token": "700ms"}}
    with ScriptedServer(script) as server:
        product.run("--host", server.url, target=target, workload=FOLLOWUP, load={"users": 4}).ends_with(1)
    assert {r["user"]: r["status"] for r in product.folder.records(round=2)} == {
        0: "ok",
        1: "error",
        2: "error",
        3: "ok",
    }


def test_with_a_duration_rounds_go_on_and_can_grow(product):
    with ScriptedServer() as server:
        workload = FOLLOWUP | {"rounds": 1, "grow": True}
        process = product.run("--host", server.url, "-t", "2", "-u", "2", workload=workload, load={"users": 9})
        assert "-u sets load.users to 2" in process.ends_with(0).output
    lengths = [record["input_tokens"] for record in product.folder.records(phase="measure", user=0)]
    assert len(lengths) > 1
    assert lengths == sorted(set(lengths))


def test_a_dead_server_is_not_spun_on_and_gives_no_figures(product):
    with ScriptedServer(lambda request: [whole(503, {"error": "full"})]) as server:
        product.run("--host", server.url, workload=FIXED, load={"users": 2, "duration": "1s"}).ends_with(1)
    assert 2 <= len(product.folder.records(phase="measure", error_kind="http_503")) <= 10
    assert product.folder.metrics["ttft_s"]["p50"] is None


@either_way
def test_an_open_loop_keeps_its_schedule_however_slow_the_server(product, processes):
    with ScriptedServer(stream(ttft_s=1.0)) as server:
        load = {"rate": 40, "requests": 40}
        product.run("--host", server.url, *processes, seed=7, workload=FIXED, load=load).ends_with(0)
    release_s = product.folder.events("boundary", edge="start")[0]["t_s"]
    due = sorted(record["start_s"] - record["lag_s"] - release_s for record in product.folder.records())
    assert due == pytest.approx(list(itertools.islice(arrivals.schedule(Load(rate=40), "7/1"), 40)), abs=1e-4)
    assert len(server.completions) == 40


@either_way
def test_a_cap_on_requests_in_flight_shows_as_lag(product, processes):
    with ScriptedServer(stream(ttft_s=0.05)) as server:
        load = {"rate": "inf", "requests": 20, "max_in_flight": 3}
        product.run("--host", server.url, *processes, workload=FIXED, load=load).ends_with(0)
    requests = server.completions
    assert max(sum(other.arrived <= one.arrived < other.written[-1] for other in requests) for one in requests) == 3
    last = product.folder.records()[-1]
    assert len(requests) == 20
    assert last["lag_s"] >= last["held_s"] >= 5 * 0.05


@pytest.mark.slow
def test_what_a_cap_holds_back_to_the_end_still_misses_the_slo(product):
    turn = itertools.count()
    with ScriptedServer(lambda request: stream()(request) if next(turn) < 10 else [head(), HANG]) as server:
        load = {"rate": 10, "arrivals": "constant", "duration": "3.95s", "drain": 0, "max_in_flight": 2}
        product.run("--host", server.url, workload=FIXED, load=load, slo={"ttft_s": "1s"}).ends_with(1)
    assert len(server.completions) == 12
    assert product.folder.summary["cells"][0]["requests"] == {"ok": 10, "error": 0, "cut": 30}
    # Those due from 1.0 s to 2.9 s have waited past the limit; the last ten can't be judged.
    assert product.folder.metrics["slo_attainment"] == pytest.approx(10 / 30)


def test_a_trace_that_runs_out_says_so(product):
    rows = [{"timestamp": 50 * n, "input_length": 40, "output_length": 4, "hash_ids": [n]} for n in range(5)]
    (product.cwd / "trace.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with ScriptedServer() as server:
        workload = {"kind": "replay", "dataset": "trace.jsonl"}
        product.run("--host", server.url, workload=workload, load={"requests": 9}).ends_with(0)
    due = [record["start_s"] - record["lag_s"] for record in product.folder.records()]
    assert [moment - due[0] for moment in due] == pytest.approx([0, 0.05, 0.1, 0.15, 0.2], abs=1e-4)
    assert "load.requests" in product.folder.findings["ended_early"]


@pytest.mark.slow
def test_users_ramp_up_and_cells_are_kept_apart(product):
    reset = {"/reset_prefix_cache": lambda _: [whole(200, {"success": True})]}
    load = {"users": 4, "ramp": "2s", "duration": "2s", "cooldown": "1s", "reset_cache": True, "repeats": 2}
    with ScriptedServer(stream(ttft_s=0.1), routes=reset) as server:
        product.run("--host", server.url, workload=FIXED, load=load).ends_with(0)
    release_s = product.folder.events("boundary", edge="start")[0]["t_s"]
    firsts = [product.folder.records(cell=0, user=user)[0] for user in range(4)]
    assert [r["start_s"] - r["lag_s"] - release_s for r in firsts] == pytest.approx([0, 0.5, 1, 1.5], abs=1e-4)
    starts = product.folder.events("cell_started")
    assert starts[1]["t_s"] - product.folder.events("cell_ended")[0]["t_s"] >= 1
    assert [request.path for request in server.requests].count("/reset_prefix_cache") == len(starts)


def test_a_mix_shares_out_users_models_and_rows(product):
    rows = product.cwd / "rows.jsonl"
    rows.write_text("".join(json.dumps({"prompt": f"question {n}"}) + "\n" for n in range(100)))
    workload = [
        {"kind": "chat", "weight": 3, "dataset": "rows.jsonl", "think_time": 0, "output_tokens": 4},
        FIXED | {"model": {"a": 3, "b": 1}},
    ]
    models = {"/v1/models": lambda _: [whole(200, {"data": [{"id": name} for name in ("base", "a", "b")]})]}
    with ScriptedServer(stream(ttft_s=0.01), routes=models) as server:
        flags = "--host", server.url, "--processes", "2"
        product.run(*flags, target={"model": "base"}, workload=workload, load={"users": 4, "requests": 80}).ends_with(0)
    records = product.folder.records()
    assert Counter(workload for workload, _ in {(r["workload"], r["user"]) for r in records}) == {"chat": 3, "fixed": 1}
    asked = [r.json["messages"][-1]["content"] for r in server.completions if r.json["model"] == "base"]
    assert len(set(asked)) == len(asked) > 3
    chosen = Counter(record["model"] for record in records if record["workload"] == "fixed")
    assert chosen["a"] == pytest.approx(0.75 * chosen.total(), abs=1.5)
    assert set(product.folder.metrics["workload"]) == {"chat", "fixed"}


def test_a_steady_start_builds_users_into_mid_session(product):
    workload = {"kind": "chat", "turns": 6, "think_time": "500ms", "output_tokens": 4}
    with ScriptedServer(stream(ttft_s=0.01)) as server:
        load = {"users": 8, "requests": 8, "start": "steady"}
        product.run("--host", server.url, workload=workload, load=load).ends_with(0)
    assert product.folder.records(phase="build")
    release_s = product.folder.events("boundary", phase="measure", edge="start")[0]["t_s"]
    assert all(r["start_s"] - r["lag_s"] > release_s + 1e-4 for r in product.folder.records(phase="measure"))
    sent = {request.headers["x-request-id"]: request.json["messages"] for request in server.completions}
    for record in product.folder.records(phase="measure"):
        assert record["turn"] == len(sent[record["request_id"]]) // 2
    assert max(record["turn"] for record in product.folder.records(phase="measure")) > 2


def test_locusts_aggregated_row_counts_real_requests_only(product):
    scenario = product.scenario(workload=FIXED, load={"users": 2, "requests": 10})
    with ScriptedServer() as server:
        flags = "--scenario", scenario, "--host", server.url, "--html", "locust.html"
        output = product.locust("-f", SESSIONS, "--headless", *flags).ends_with(0).output
    rows = [line.split() for line in output.splitlines()]
    assert next(row for row in rows if row[:1] == ["Aggregated"])[1] == "10"
    assert next(row for row in rows if row[:1] == ["TTFT"])[1:4] == ["fixed", "measure", "10"]
    (folder,) = (product.cwd / "results").iterdir()
    assert f"The exact ones are in results/{folder.name}" in output
