"""The measured window and the core's metrics. A request here takes 0.1 s and then 10 ms a token, unless it says."""

import pytest
from pytest import approx
from runs import Run

THROUGHPUT = ("output_tok_s", "input_tok_s", "total_tok_s", "requests_per_s", "fair_share_tok_s", "concurrency")


def test_a_counted_cell_runs_from_first_send_to_last_token(tmp_path):
    run = Run(tmp_path)
    cell = run.cell(load={"users": 2, "requests": 2})
    cell.phase("measure", 1, 9)
    cell.request(2.0, user=0)
    cell.request(2.9, user=1)
    [result] = run.analyse().cells
    assert result.window_s == approx(2)
    assert [result.metrics[name] for name in THROUGHPUT] == approx([101, 200, 301, 1, 50.5, 1.1])


def test_a_timed_cell_counts_work_when_it_is_done_whichever_phase_sent_it(tmp_path):
    run = Run(tmp_path)
    cell = run.cell(load={"users": 1, "duration": 10})
    cell.phase("warmup", 0, 10, idle=(True, False))
    cell.phase("measure", 10, 20, idle=(False, False))
    cell.phase("drain", 20, 24, idle=(False, True))
    slow = {"ttft_s": 0.5, "tpot_s": 1, "output_tokens": 4}
    cell.request(8, phase="warmup", **slow)  # 2 of its tokens arrive in the window, but not its first
    cell.request(12, **slow)
    cell.request(19, **slow)  # only its first does
    cell.request(20.1, phase="drain", status="error")
    report = run.analyse()
    [result] = report.cells
    assert (result.window_s, result.requests.ok, report.exit_code) == (10, 2, 0)
    assert [result.metrics[name] for name in THROUGHPUT] == approx([0.7, 40, 40.7, 0.175, 0.7, 0.6])


def test_an_overloaded_server_is_not_credited_with_the_offered_rate(tmp_path):
    run = Run(tmp_path)
    cell = run.cell(load={"rate": 2, "duration": 10})
    cell.phase("measure", 0, 10, idle=(True, False))
    for n in range(20):  # two arrive a second, and one is served
        cell.request(n / 2, user=n, ttft_s=n / 2 + 0.1, tpot_s=0.001)
    metrics = run.analyse().cells[0].metrics
    assert metrics["requests_per_s"] == approx(1)
    assert metrics["fair_share_tok_s"] is metrics["user_tok_s.min"] is None


def test_rounds_add_up_without_the_pauses_between_them(tmp_path):
    run = Run(tmp_path)
    cell = run.cell(load={"users": 2})
    cell.phase("build", 0, 5)
    cell.request(1, phase="build", ttft_s=3, output_tokens=1)
    cell.round(1, 10, [{}, {"at": 10.004, "ttft_s": 0.996}])
    cell.round(2, 50, [{"ttft_s": 2}, {"at": 50.001}])
    [result] = run.analyse().cells
    assert result.window_s == approx(5)
    paths = ("output_tok_s", "round.1.output_tok_s", "round.2.ttft_s.max", "build.ttft_s.max", "ttft_s.max")
    assert [result.metrics[path] for path in paths] == approx([404 / 5, 101, 2, 3, 2])
    assert [result.metrics[f"{scope}release_spread_s"] for scope in ("", "round.2.")] == approx([0.004, 0.001])


def test_where_every_request_failed_nothing_was_measured(tmp_path):
    run = Run(tmp_path)
    cell = run.cell()
    cell.round(1, 1, [{"status": "error"}, {"status": "error"}])
    report = run.analyse()
    metrics = report.cells[0].metrics
    assert {metrics[path] for path in (*THROUGHPUT, "ttft_s.p50", "user_tok_s.min", "fairness")} == {None}
    assert (metrics["error_rate"], report.exit_code) == (1, 1)
    assert report.cells[0].sections["requests"].tables[-1].rows == [("http_503", 2, 1, "HTTP 503: busy")]


def test_shares_of_the_traffic_add_up_and_names_may_hold_dots(tmp_path):
    run = Run(tmp_path)
    workloads = [{"kind": "rag", "name": "rag"}, {"kind": "chat", "name": "chat"}]
    cell = run.cell(load={"users": 3}, workload=workloads, thresholds=["model.Qwen2.5-7B.ttft_s.max < 0.5"])
    cell.phase("measure", 0, 2)
    cell.request(0, user=0, workload="rag", ttft_s=1, replica="10.0.0.1")
    cell.request(0, user=1, workload="chat", model="Qwen2.5-7B", replica="10.0.0.2")
    cell.request(0, user=2, workload="chat", model="Qwen2.5-7B", replica="10.0.0.2")
    [result] = run.analyse().cells
    paths = ("workload.rag.output_tok_s", "replica.10.0.0.2.output_tok_s", "workload.chat.fair_share_tok_s")
    assert [result.metrics[path] for path in paths] == approx([50.5, 101, 50.5])
    assert result.passed
    assert [table.title for table in result.sections["requests"].tables] == ["By workload", "By model", "By replica"]


def test_the_worst_window_follows_which_way_is_better(tmp_path):
    run = Run(tmp_path)
    cell = run.cell(load={"users": 1, "duration": 30, "window": 10})
    cell.phase("measure", 0, 30, idle=(True, False))
    for at, ttft_s in [(0, 0.1), (2, 0.1), (4, 0.1), (10, 3), (20, 0.1), (22, 0.1)]:
        cell.request(at, ttft_s=ttft_s)
    metrics = run.analyse().cells[0].metrics
    assert (metrics["ttft_s.p50"], metrics["worst_window.ttft_s.p50"]) == approx((0.1, 3))
    assert metrics["worst_window.output_tok_s"] == approx(10.1)
    assert "worst_window.concurrency" not in metrics


def test_many_rounds_leave_a_bounded_summary_that_keeps_those_named(tmp_path):
    run = Run(tmp_path)
    cell = run.cell(thresholds=["round.77.ttft_s.max < 0.2"])
    for number in range(1, 121):
        cell.round(number, number, [{"output_tokens": 2}])
    [result] = run.analyse().cells
    kept = {int(path.split(".")[1]) for path in result.metrics if path.startswith("round.")}
    assert kept == {*range(1, 51), 77, *range(111, 121)}
    assert result.passed
    assert len(result.sections["per_user"].tables[1].rows) == 120


@pytest.mark.parametrize(
    ("request_", "kind"),
    [
        ({"asked_output_tokens": 200}, "short_replies"),
        ({"asked_output_tokens": 102}, None),
        ({"tokens_estimated": True}, "estimated_tokens"),
        ({"tokens_estimated": True, "asked_output_tokens": 200, "finish_reason": "length"}, "estimated_tokens"),
        ({"status": "cut"}, "cut_requests"),
    ],
)
def test_what_became_of_requests_is_a_finding(tmp_path, request_, kind):
    run = Run(tmp_path)
    run.cell().round(1, 0, [{}, request_])
    assert [finding.kind for finding in run.analyse().cells[0].findings] == [kind] * bool(kind)


@pytest.mark.parametrize("asked", [100, None])
def test_requests_that_outlast_the_drain_still_count_for_their_share(tmp_path, asked):
    """Ten users take 100 s a request, which is one every 10 s."""
    run = Run(tmp_path)
    cell = run.cell(load={"users": 10, "duration": 200}, slo={"ttft_s": 1})
    cell.phase("measure", 100, 300, idle=(False, False))
    for n in range(30):
        tokens, phase = min(100, 310 - 10 * n), "measure" if n >= 10 else "warmup"
        sent = {"user": n % 10, "phase": phase, "status": "ok" if tokens == 100 else "cut"}
        cell.request(10 * n, tpot_s=1, output_tokens=tokens, asked_output_tokens=asked, **sent)
    metrics = run.analyse().cells[0].metrics
    assert (metrics["requests_per_s"], metrics["goodput_per_s"]) == approx((0.1, 0.1))
