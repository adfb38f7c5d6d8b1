import pytest
from installed import judge_cell
from runs import Run

from llmload.model.rows import Note, WorkerLost
from llmload.report.summary import summarise
from llmload.report.text import as_text


def one_round(folder, requests=({},), **settings):
    run = Run(folder)
    run.cell(**settings).round(1, 1, requests)
    return run


@pytest.mark.parametrize(
    ("requests", "settings", "code"),
    [
        pytest.param([{}], {"thresholds": ["ttft_s.p99 < 1"]}, 0, id="held"),
        pytest.param([{"ttft_s": 2}], {"thresholds": ["ttft_s.p99 < 1"]}, 1, id="broken"),
        pytest.param([{"output_tokens": 1}], {"thresholds": ["tpot_s.p99 < 1"]}, 3, id="on null"),
        pytest.param([{}], {"thresholds": ["round.9.ttft_s.p99 < 1"]}, 3, id="on a round that never was"),
        pytest.param([{}, {"status": "error"}], {}, 1, id="a failed request"),
        pytest.param([{}, {"status": "error"}], {"thresholds": ["error_rate <= 0.5"]}, 0, id="an allowed one"),
        pytest.param([{"status": "cut"}], {}, 3, id="none ended"),
        pytest.param([{"tpot_s": 0}], {"thresholds": ["round.1.itl_s.p99 < 1"]}, 3, id="void"),
        pytest.param([{"tpot_s": 0}], {"thresholds": ["ttft_s.p99 < 1"]}, 0, id="another metric void"),
        pytest.param([{"asked_output_tokens": 500}], {"fail_on": ["short_replies"]}, 1, id="fail_on"),
        pytest.param([{}], {"fail_on": ["short_replies"]}, 0, id="fail_on, not found"),
    ],
)
def test_exit_code(tmp_path, requests, settings, code):
    assert one_round(tmp_path, requests, **settings).analyse().exit_code == code


@pytest.mark.parametrize(
    ("cell", "run_", "signal", "code"),
    [
        ("finished", "finished", None, 1),
        ("stopped", "stopped", 2, 130),
        ("stopped", "stopped", 15, 143),
        ("failed", "stopped", 2, 3),
        ("finished", "failed", None, 3),
        (None, None, None, 3),
    ],
)
def test_distrust_outranks_a_signal_which_outranks_a_failure(tmp_path, cell, run_, signal, code):
    run = one_round(tmp_path, thresholds=["ttft_s.p99 < 0.01"])
    run.cells[0].outcome, run.outcome, run.signal = cell, run_, signal
    report = run.analyse()
    assert (report.exit_code, report.complete) == (code, code == 1)


def test_an_aborted_cell_fails_even_if_its_errors_are_allowed(tmp_path):
    run = one_round(tmp_path, [{}, {"status": "error"}], thresholds=["error_rate < 0.9"])
    run.cells[0].outcome = run.outcome = "aborted"
    assert run.analyse().exit_code == 1


def test_a_failure_in_the_build_phase_counts(tmp_path):
    run = one_round(tmp_path)
    run.cells[0].request(0, phase="build", status="error")
    report = run.analyse()
    assert (report.exit_code, report.cells[0].metrics["error_rate"]) == (1, 0)


def test_a_signal_during_the_build_phase_is_reported_as_that(tmp_path):
    run = Run(tmp_path)
    cell = run.cell()
    cell.phase("build", 0, 2)
    cell.request(0, phase="build")
    cell.outcome, run.outcome, run.signal = "stopped", "stopped", 2
    assert run.analyse().exit_code == 130


def test_a_signal_before_the_first_cell_is_reported_as_that(tmp_path):
    run = Run(tmp_path)
    run.outcome, run.signal = "stopped", 2
    assert run.analyse().exit_code == 130


def test_a_lost_worker_is_named_and_nothing_passes(tmp_path):
    run = one_round(tmp_path)
    run.cells[0].event(WorkerLost, 2, worker=3, users=40, last_heard_s=1.5)
    run.cells[0].event(Note, 2, kind="clipped", severity="warning", text="Two prompts were clipped.")
    report = run.analyse()
    assert (report.exit_code, [finding.kind for finding in report.cells[0].findings]) == (3, ["worker_lost", "clipped"])
    assert "Worker 3 was lost with 40 users" in report.verdict


def test_the_verdict_gives_the_answer_with_its_numbers(tmp_path):
    run = one_round(tmp_path, [{"ttft_s": 1}, {"ttft_s": 3}], thresholds=["user_tok_s.min > 30"])
    run.info.simulated = True
    assert run.analyse().verdict == (
        "user_tok_s.min was 25.2 tok/s, which breaks user_tok_s.min > 30. The simulated server gave 50.5 tok/s,"
        " with a median TTFT of 2 s (p99 2.98 s). The slowest user got 25.2 tok/s and the fastest 50.5 tok/s."
    )


def search(folder, ttfts_s, **settings):
    limits = ["ttft_s.max < 1"]
    run = Run(folder, scenario={"search": {"setting": "load.users", "from": 1, "to": 2}, "thresholds": limits})
    for place, (users, ttft_s) in enumerate(ttfts_s):
        run.cell(f"{users} users", axes={"load.users": users}, thresholds=limits, **settings).round(
            1, place * 9, [{"ttft_s": ttft_s}]
        )
    return run


def test_a_search_passes_if_some_value_does(tmp_path):
    report = search(tmp_path / "some", [(1, 0.5), (2, 2), (1, 0.5)]).analyse()
    assert (report.exit_code, report.verdict) == (0, "1 user keeps ttft_s.max below 1; 2 do not.")
    assert [judge_cell(tmp_path / "some", index).passed for index in range(3)] == [True, False, True]
    assert search(tmp_path / "none", [(1, 2)]).analyse().exit_code == 1


def test_an_overloaded_cell_never_passes_a_search(tmp_path):
    run = search(tmp_path, [(1, 0.5)], load={"rate": 1})
    run.cells[0].event(Note, 2, kind="overloaded", severity="warning", text="The queue grew.")
    assert not judge_cell(run.write(), 0).passed


def test_repeats_get_students_interval(tmp_path):
    run = Run(tmp_path)
    for repeat, ttft_s in enumerate([1, 2, 3], 1):
        run.cell(repeat=repeat).round(1, repeat * 10, [{"ttft_s": ttft_s}])
    cut_short = run.cell(repeat=4)
    cut_short.round(1, 40, [{"ttft_s": 50}])
    cut_short.outcome = "stopped"
    report = run.analyse()
    assert ["TTFT p50", "2 s ± 2.48 s"] in as_text(summarise(report).headline[0], 99).rows  # 4.303 / sqrt(3)
    assert "with a median TTFT of 2 s" in report.verdict


def test_the_verdict_names_why_a_cell_failed(tmp_path):
    run = Run(tmp_path)
    cell = run.cell()
    cell.outcome, cell.reason = "failed", "out of memory"
    assert run.analyse().verdict.startswith("The cell failed: out of memory")


def test_a_pass_does_not_hide_cut_requests_or_overload(tmp_path):
    unsent = {"status": "cut", "ttft_s": None, "elapsed_s": 0, "held_s": 4}
    run = one_round(tmp_path, [{}, unsent, unsent])
    run.cells[0].event(Note, 2, kind="overloaded", severity="warning", text="The queue grew.")
    report = run.analyse()
    assert report.verdict.startswith("No request failed. 2 of 3 requests did not end. The server was overloaded.")
    assert "max_in_flight kept 2 of them from being sent" in report.cells[0].findings[1].text
