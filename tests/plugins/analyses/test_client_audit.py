import pytest
from runs import Run, histogram

from llmload.model.rows import Traffic

BUSY = {"cpu_s": 0.99, "loop_lag_s": 0.08, "mean_loop_lag_s": 0.04}
OPEN = {"rate": 0.5, "duration": 20}


def audited(folder, *, health=(), request=(), load=None, merged=0, gap_s=0.02, clock="kernel", thresholds=()):
    run = Run(folder, clock=clock)
    cell = run.cell(load=load or {"users": 1, "duration": 20}, thresholds=thresholds)
    cell.phase("measure", 0, 20, idle=(True, False))
    cell.health(0, 20, **dict(health))
    for at in range(0, 20, 2):
        cell.request(at, **dict(request))
    gaps = histogram([0] * merged + [2 * gap_s] * merged + [gap_s] * (1000 - 2 * merged), merged)
    cell.traffic = [Traffic(t_s=9, span_s=1, cell=0, worker=0, phase="measure", workload="fixed", gaps=gaps)]
    return run.analyse()


@pytest.mark.parametrize(
    "case",
    [
        pytest.param({"health": BUSY}, id="loop lag alone"),
        pytest.param({"load": OPEN, "request": {"lag_s": 0.3, "connect_s": 0.3}}, id="a far server"),
        pytest.param({"load": OPEN, "request": {"lag_s": 5, "held_s": 5}}, id="max_in_flight"),
        pytest.param({"merged": 300, "gap_s": 0.001, "request": {"ttft_doubtful": True}}, id="a very fast server"),
        pytest.param(
            {"health": BUSY, "request": {"ttft_doubtful": True, "ttft_s": 9, "tpot_s": 0.1}}, id="small error"
        ),
    ],
)
def test_what_did_no_harm_is_no_finding(tmp_path, case):
    assert audited(tmp_path, **case).cells[0].findings == []


@pytest.mark.parametrize(
    ("case", "void", "sound"),
    [
        pytest.param({"merged": 100}, "itl_s", "ttft_s", id="merged reads"),
        pytest.param({"request": {"ttft_doubtful": True}}, "ttft_s", "itl_s", id="late first reads"),
        pytest.param({"clock": "recv"}, "e2e_s", "output_tok_s", id="no kernel stamps"),
        pytest.param({"request": {"lag_s": 0.5}}, "output_tok_s", "client.cpu_share", id="slow turnaround"),
        pytest.param({"load": OPEN, "request": {"lag_s": 0.5}}, "ttft_s", "client.cpu_share", id="late arrivals"),
    ],
)
def test_a_busy_client_voids_only_what_is_off(tmp_path, case, void, sound):
    [finding] = audited(tmp_path, health=BUSY, **case).cells[0].findings
    assert (finding.kind, void in finding.voids, sound in finding.voids) == ("client_bound", True, False)
    assert "--processes 2" in finding.text


def test_merges_on_an_idle_client_void_itl_without_blaming_it(tmp_path):
    [finding] = audited(tmp_path, merged=30).cells[0].findings
    assert (finding.kind, finding.voids) == ("merged_reads", ("itl_s",))


def test_late_first_reads_on_an_idle_client_void_ttft_without_blaming_it(tmp_path):
    (finding,) = audited(tmp_path, request={"ttft_doubtful": True, "ttft_s": 0.1}).cells[0].findings
    assert finding.kind == "merged_reads"
    assert "ttft_s" in finding.voids
    assert "itl_s" not in finding.voids


def test_a_client_bound_cell_cannot_pass_quietly(tmp_path):
    assert audited(tmp_path, health=BUSY, merged=100, thresholds=["itl_s.p99 < 1"]).exit_code == 3
    report = audited(tmp_path, health=BUSY, merged=100, thresholds=["ttft_s.p99 < 1"])
    assert (report.exit_code, "client_bound" in report.verdict) == (0, True)


def test_achieved_load_stands_beside_the_asked(tmp_path):
    load, workers = (
        audited(tmp_path, load={"rate": 2, "duration": 20}, merged=5).cells[0].sections["client_audit"].tables
    )
    assert load.rows[0] == ["Conversations started a second", 2, 0.5]
    assert workers.rows == [pytest.approx([0, 1, 10, 0.1, 0.001, 0.002, 0, 0.005, 0, 10**8])]
