"""Each time without readings is named once, by its cause and with its time."""

import pytest
from llmload_plugins.analyses.server_metrics.sampler import History
from runs import Run
from scrapes import finding, kinds, reading, vllm

from llmload.model.rows import Note

LENGTH_S = 300
RESTART, NO_METRICS, NO_SAMPLER = range(60, 75), range(150, 180), range(240, 244)


def soak(folder, *, restart=(), down=(), no_metrics=(), no_sampler=(), window=None, **rules):
    """A request and a reading each second. The faults are given as the seconds that they take."""
    run = Run(folder)
    cell, history, started = run.cell(load={"users": 1, "window": window}, **rules), History(), 1
    for t in range(LENGTH_S + 1):
        is_down = t in restart or t in down
        if t < LENGTH_S and is_down:
            cell.request(t, status="error", error_kind="connect_failed", ttft_s=None, elapsed_s=0.01, output_tokens=0)
        elif t < LENGTH_S:
            cell.request(t, ttft_s=0.1, elapsed_s=0.9, output_tokens=10)
        if t in restart:
            started = t
        if t in no_sampler:
            history, since_s = History(), max(second for second in range(t) if second not in no_sampler)
            if t + 1 not in no_sampler:
                text = f"No samples from {since_s} s."
                cell.event(Note, t + 1, kind="sampler_gap", severity="warning", text=text, unsampled_since_s=since_s)
            continue
        edge = {0: "start", LENGTH_S: "end"}.get(t)
        if is_down or t in no_metrics:
            values = history.fail("Connection refused" if is_down else "HTTP 503")
        else:
            scrape = vllm(1, output=10 * (t - started + 1), started=started)
            values = history.add(reading(scrape, t), boundary=bool(edge))
        cell.sample("server_metrics", t, values, edge=edge)
    cell.phase("measure", 0, LENGTH_S, idle=(False, False))
    return run.analyse().cells[0]


@pytest.mark.parametrize("window", [10, LENGTH_S])
def test_three_faults_are_each_named_once_at_their_own_time(tmp_path, window):
    report = soak(tmp_path, restart=RESTART, no_metrics=NO_METRICS, no_sampler=NO_SAMPLER, window=window)
    assert kinds(report) == {"outage", "errors", "server_reset", "metrics_gap", "sampler_gap"}
    assert "no readings from 59.0 s to 76.0 s of the run." in finding(report, "server_reset")
    assert "for 31 s, from 149.0 s to 180.0 s of the run (HTTP 503)." in finding(report, "metrics_gap")
    assert report.is_void("server.running.mean")


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"restart": RESTART}, {"outage", "errors", "server_reset"}),
        ({"no_metrics": NO_METRICS[:12]}, {"metrics_gap"}),
        ({"no_sampler": NO_SAMPLER}, {"sampler_gap"}),
    ],
)
def test_one_fault_voids_the_windows_that_it_hits_under_its_own_name(tmp_path, fault, named):
    report = soak(tmp_path, **fault, window=10)
    assert kinds(report) == named
    assert (report.is_void("worst_window.server.waiting.max"), report.is_void("server.waiting.max")) == (True, False)


def test_metrics_that_go_away_are_a_warning_even_if_the_cell_is_too_long_to_feel_it(tmp_path):
    (only,) = soak(tmp_path, no_metrics=NO_METRICS[:12], window=LENGTH_S).findings
    assert (only.kind, only.severity) == ("metrics_gap", "warning")


def test_readings_that_fail_in_an_outage_are_no_warning_of_their_own(tmp_path):
    report = soak(tmp_path, down=RESTART, window=LENGTH_S)
    assert {each.kind for each in report.findings if each.severity != "info"} == {"outage", "errors"}


def test_single_failures_are_counted_apart_from_a_hole(tmp_path):
    report = soak(tmp_path, no_metrics={20, 40, *NO_METRICS})
    assert finding(report, "no_server_metrics").startswith("2 of 301 readings")


def test_failed_readings_never_pass_fail_on_under_another_name(tmp_path):
    report = soak(tmp_path, restart=RESTART, fail_on=["no_server_metrics", "metrics_gap"], window=LENGTH_S)
    outcomes = {check.rule: check.outcome for check in report.checks}
    assert (outcomes["no no_server_metrics"], outcomes["no metrics_gap"]) == ("void", "void")


def test_a_sampler_that_keeps_dying_is_one_finding_and_its_holes_add_up(tmp_path):
    report = soak(tmp_path, no_sampler=[t for t in range(10, 290) if t % 30 < 4], window=LENGTH_S)
    assert kinds(report) == {"sampler_gap"}
    assert finding(report, "sampler_gap").endswith("the longest of 9 such times.")
    assert report.is_void("server.running.mean")
