"""How doubt flows from a cell's rows to its figures and checks."""

import pytest
from installed import analyse
from pytest import approx
from runs import Run

from llmload.model.rows import CellEnded, Note

BUFFERED = {"ttft_s": 1.1, "tpot_s": 0}
STRANGER = """
    @hookimpl
    def declare():
        pace = Metric("pace", "s", "lower", "Pace", sources=("tpot_s",))
        twice = Metric("twice", "s", "lower", "Twice", sources=("pace",))
        return Declaration(metrics=[pace, twice, Metric("wait", "s", "lower", "Wait")])

    @hookimpl
    def measure(data):
        pace = data.metrics["tpot_s.p50"]
        return {"pace": pace, "twice": pace and 2 * pace, "wait": data.requests["ttft_s"].max()}
"""


def one_round(folder, requests=({},), **settings):
    run = Run(folder)
    run.cell(**settings).round(1, 1, requests)
    return run


def minute(folder, request_at=lambda at: {}, **settings):
    """One user sends twice a second."""
    run = Run(folder)
    cell = run.cell(**{"load": {"users": 1, "duration": 60}} | settings)
    cell.phase("measure", 0, 60, idle=(True, False))
    for half in range(120):
        if (request := request_at(half / 2)) is not None:
            cell.request(half / 2, **{"output_tokens": 11} | request)
    return run


def kinds(report):
    return [finding.kind for finding in report.cells[0].findings]


def test_doubt_reaches_a_strangers_metrics_in_its_own_scope_only(install, tmp_path):
    install(stranger=STRANGER)
    requests = [{"workload": "a", "tpot_s": 1e-6, "ttft_s": 1.1}] * 3 + [{"workload": "b"}]
    [cell] = one_round(tmp_path, requests, slo={"tpot_s": 0.05}).analyse().cells
    for name in ("tpot_s.p50", "itl_s.p50", "slo_attainment", "goodput_per_s", "pace", "twice"):
        assert [cell.is_void(scope + name) for scope in ("", "workload.a.", "workload.b.")] == [True, True, False]
    assert not any(map(cell.is_void, ("wait", "ttft_s.p50", "output_tok_s")))


def test_a_metric_that_declares_nothing_rests_on_what_its_plugin_reads(install, tmp_path):
    measures = "@hookimpl\ndef measure(data):\n    return {{'{}': {}}}"
    install(
        a=measures.format("by_gaps", "len(data.gaps)"),
        b=measures.format("by_metric", "data.metrics['itl_s.max']"),
        c=measures.format("by_column", "data.requests['tpot_s'].max()"),
        d=measures.format("apart", "data.requests['e2e_s'].max()"),
    )
    [cell] = one_round(tmp_path, [BUFFERED | {"tpot_s": 1e-6}]).analyse().cells
    assert [cell.is_void(name) for name in ("by_gaps", "by_metric", "by_column", "apart")] == [True, True, True, False]


def test_what_a_finding_voids_flows_on(install, tmp_path):
    voiding = """
    @hookimpl
    def analyse_cell(cell):
        return Section("Mine", findings=[Finding("odd", "invalid", "It is odd.", ("tpot_s",))])
    """
    install(stranger=STRANGER, voiding=voiding)
    report = one_round(tmp_path, thresholds=["twice < 1"]).analyse()
    assert (report.exit_code, set(report.cells[0].findings[0].voids)) == (
        3,
        {"tpot_s", "decode_tok_s", "pace", "twice", "wait"},
    )


def test_a_plugin_can_raise_a_doubt_with_bounds(install, tmp_path):
    doubting = """
    @hookimpl
    def doubt(cell):
        ttft_s = cell.requests["ttft_s"]
        yield Doubt("late", "Stamps may be 14 ms late.", bounds={"ttft_s": (ttft_s - 0.014, ttft_s)})
    """
    install(doubting=doubting)
    limits = ["ttft_s.max < 2", "slo_attainment == 1", "ttft_s.max < 80ms", "ttft_s.max < 90ms"]
    [cell] = one_round(tmp_path, thresholds=limits, slo={"ttft_s": 2}).analyse().cells
    assert [check.outcome for check in cell.checks[:4]] == ["pass", "pass", "fail", "void"]
    assert cell.checks[3].text == "ttft_s.max was between 86 ms and 100 ms (late)"
    assert [(finding.kind, finding.voids) for finding in cell.findings] == [("late", ("ttft_s",))]
    assert one_round(tmp_path, [{"ttft_s": 1}]).analyse().cells[0].findings == []


def test_one_bad_reply_voids_the_extreme_and_not_the_median(tmp_path):
    [cell] = one_round(tmp_path, [BUFFERED] + [{}] * 199).analyse().cells
    assert [cell.is_void(path) for path in ("tpot_s.min", "tpot_s.p50", "itl_s.p50")] == [True, False, False]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("return {'output_tok_s': 1}", "it returned output_tok_s, which is not its own metric"),
        ("return {'ttft_s.mine': 1}", "it returned ttft_s.mine"),
        ("return {'mine': data.requests['ttft'].max()}", "no column 'ttft'; did you mean ttft_s? (mine.py:4)"),
    ],
)
def test_a_plugins_mistake_names_it_and_changes_no_figure(install, tmp_path, source, cause):
    install(mine=f"@hookimpl\ndef measure(data):\n    {source}")
    [cell] = one_round(tmp_path).analyse().cells
    assert cell.findings[0].text.startswith("The plugin mine failed") and cause in cell.findings[0].text
    assert cell.metrics["output_tok_s"] == approx(101 / 1.1)


@pytest.mark.parametrize(
    ("failed", "limits", "code"),
    [
        ({"phase": "build"}, ["error_rate == 0"], 1),
        ({"phase": "build"}, ["error_rate < 0.9"], 1),
        ({"phase": "build"}, ["build.error_rate <= 1"], 0),
        ({"phase": "warmup"}, ["error_rate < 0.5"], 1),
        ({"phase": "warmup"}, ["error_rate <= 1"], 0),
        ({"workload": "b", "round": 1}, ["workload.fixed.error_rate < 0.5"], 1),
        ({"workload": "b", "round": 1}, ["workload.b.error_rate <= 1"], 0),
        ({"round": 1}, ["round.1.error_rate <= 0.5"], 0),
    ],
)
def test_a_threshold_allows_only_the_failures_that_it_counts(tmp_path, failed, limits, code):
    run = one_round(tmp_path, thresholds=limits)
    run.cells[0].phase("build", 0, 0.5)
    run.cells[0].request(1 if "round" in failed else 0.1, status="error", **failed)
    assert run.analyse().exit_code == code


def test_the_open_gap_of_a_hung_reply_counts(tmp_path):
    hung = {"status": "cut", "output_tokens": 5, "elapsed_s": 1.5, "silent_s": 1.36}
    [cell] = one_round(tmp_path, [{}, hung], thresholds=["itl_s.max < 500ms"]).analyse().cells
    assert (cell.metrics["itl_s.max"], cell.checks[0].outcome) == (approx(1.36, rel=0.01), "fail")


def test_a_stalled_request_leaves_its_end_unknown(tmp_path):
    stalled = {"status": "cut", "ttft_s": None, "elapsed_s": 30}
    limits = ["error_rate == 0", "error_rate < 5%", "e2e_s.max < 60", "e2e_s.max < 20", "e2e_s.p50 < 1"]
    [cell] = minute(tmp_path, lambda at: stalled if at == 30 else {}, thresholds=limits).analyse().cells
    assert [check.outcome for check in cell.checks] == ["void", "pass", "void", "fail", "pass"]


@pytest.mark.parametrize(
    ("cut", "limit", "outcome"),
    [
        pytest.param({"ttft_s": None, "elapsed_s": 1}, "ttft_s.max < 5", "void", id="it still queued"),
        pytest.param({"ttft_s": None, "elapsed_s": 0.05}, "ttft_s.max < 5", "pass", id="it had just been sent"),
        pytest.param({"asked_output_tokens": 2000, "silent_s": 0}, "e2e_s.max < 5", "void", id="it had far to go"),
        pytest.param({"asked_output_tokens": 12, "silent_s": 0}, "e2e_s.max < 5", "pass", id="it was nearly done"),
    ],
)
def test_a_lower_bound_holds_no_limit(tmp_path, cut, limit, outcome):
    run = minute(tmp_path, lambda at: {"status": "cut", **cut} if at == 59.5 else {}, thresholds=[limit])
    assert run.analyse().cells[0].checks[0].outcome == outcome


def test_a_reply_that_hangs_from_the_warm_up_on_counts(tmp_path):
    run = minute(tmp_path, thresholds=["itl_s.max < 500ms", "e2e_s.max < 100"])
    run.cells[0].request(-1, user=1, phase="warmup", status="cut", output_tokens=5, elapsed_s=61, silent_s=60.8)
    assert [check.outcome for check in run.analyse().cells[0].checks[:2]] == ["fail", "void"]


def test_a_finding_that_rests_on_what_is_void_or_estimated_is_unknown(install, tmp_path):
    looking = """
    @hookimpl
    def declare():
        return Declaration(findings=["slow"])

    @hookimpl
    def analyse_cell(cell):
        return Section("", findings=[Finding("slow", "warning", "")]) if cell.metrics["tpot_s.p50"] > 1 else None
    """
    install(looking=looking)
    for request, kind, code in [
        ({}, "slow", 0),
        (BUFFERED | {"tpot_s": 1e-6}, "slow", 3),
        ({}, "prompt_truncated", 0),
        ({"tokens_estimated": True}, "prompt_truncated", 3),
    ]:
        assert one_round(tmp_path, [request], fail_on=[kind]).analyse().exit_code == code


def test_a_cell_that_is_missing_from_the_events_is_noticed(tmp_path):
    run = one_round(tmp_path)
    run.cell(index=2).round(1, 10, [{}])
    assert "events.jsonl holds 2 of 3 cells" in run.analyse().verdict


@pytest.mark.parametrize("midway", [False, True])
def test_a_server_that_freezes_for_good_never_passes(tmp_path, midway):
    frozen = {"status": "cut", "elapsed_s": 4} | ({"silent_s": 3.8} if midway else {"ttft_s": None})
    report = minute(tmp_path, lambda at: {} if at < 57 else frozen if at == 57 else None).analyse()
    assert (report.exit_code, report.cells[0].flaw) == (1, "an outage")
    assert report.verdict.startswith("There was an outage. The server served nothing from 57.")


def test_a_freeze_before_the_first_token_is_an_outage_with_its_time_to_recover(tmp_path):
    run = minute(tmp_path, lambda at: {"ttft_s": 30 - at} if at in (20, 20.5) else None if 20 < at < 30.5 else {})
    assert "The server took 10.1 s to recover" in run.analyse().cells[0].findings[0].text


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"fail_on": ["drift"]}, "it takes 8 time windows"),
        ({"fail_on": ["server_reset"]}, "not sampled"),
        ({"fail_on": ["drift"], "plugins": {"soak": False}}, "the plugin soak is off"),
    ],
)
def test_a_finding_that_nothing_could_see_is_unknown(tmp_path, settings, reason):
    report = one_round(tmp_path, **settings).analyse()
    assert report.exit_code == 3 and reason in report.verdict


def test_drift_is_known_to_be_absent_from_a_long_cell(tmp_path):
    assert minute(tmp_path, fail_on=["drift", "outage"]).analyse().exit_code == 0


@pytest.mark.parametrize("name", ["requests", "traffic"])
@pytest.mark.parametrize("has_totals", [False, True])
def test_rows_that_are_missing_are_noticed(tmp_path, name, has_totals):
    run = minute(tmp_path, thresholds=["itl_s.p99 < 1"])
    path = run.write() / f"{name}.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    if has_totals:
        run.cells[0].outcome = None
        run.cells[0].event(CellEnded, 61, outcome="finished", rows={path.name: len(lines)})
        assert run.analyse().exit_code == 0
    path.write_text("".join(lines[: -1 if has_totals else 30]))
    report = analyse(run.folder)
    assert (report.exit_code, kinds(report)) == (3, ["rows_missing"])


def test_arrivals_that_the_client_did_not_send_void_the_cell(tmp_path):
    unsent = {"status": "cut", "ttft_s": None, "elapsed_s": 0, "lag_s": 5}
    report = minute(tmp_path, lambda at: unsent if at > 50 else {}, load={"rate": 2, "duration": 60}).analyse()
    assert (report.exit_code, kinds(report)[0]) == (3, "unsent_requests")
    assert report.cells[0].is_void("output_tok_s")


@pytest.mark.parametrize(("pause_s", "void"), [(20, True), (1.5, False)])
def test_a_pause_of_the_client_is_stated_and_voids_what_it_can_change(tmp_path, pause_s, void):
    run = minute(tmp_path, lambda at: {"ttft_s": pause_s} if at == 30 else None if 30 < at < 30 + pause_s else {})
    run.cells[0].health(0, 30)
    run.cells[0].health(int(29.5 + pause_s), int(30.5 + pause_s), loop_lag_s=pause_s)
    [cell] = run.analyse().cells
    assert "client_paused" in [finding.kind for finding in cell.findings]
    assert (cell.is_void("ttft_s.max"), cell.is_void("output_tok_s")) == (True, void)


def test_a_hole_in_the_samples_voids_every_plugins_sampled_figures(install, tmp_path):
    install(mine="@hookimpl\ndef measure(data):\n    return {'seen': sum(map(len, data.samples))}")
    run = minute(tmp_path, thresholds=["seen > 0"])
    run.cells[0].sample("mine", 1, {"n": 1})
    assert run.analyse().exit_code == 0
    run.cells[0].event(Note, 40, kind="sampler_gap", severity="warning", text="It died.", unsampled_since_s=2)
    report = run.analyse()
    assert (report.exit_code, report.cells[0].findings[0].voids) == (3, ("seen",))
