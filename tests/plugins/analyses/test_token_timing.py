import pytest
from pytest import approx
from runs import Run, histogram

from llmload.model.rows import Traffic


def analysed(folder, requests, **settings):
    run = Run(folder)
    run.cell(**settings).round(1, 0, requests)
    return run.analyse().cells[0]


def test_the_definitions(tmp_path):
    reply = {"ttft_s": 0.2, "answer_s": 0.5, "elapsed_s": 1.2, "output_tokens": 54, "first_chunk_tokens": 4}
    metrics = analysed(tmp_path, [reply, {"status": "error", "elapsed_s": 99}]).metrics
    names = ("ttft_s", "answer_s", "e2e_s", "tpot_s", "decode_tok_s")
    assert [metrics[f"{name}.max"] for name in names] == approx([0.2, 0.5, 1.2, 0.02, 50])


def test_a_reply_in_one_chunk_has_no_tpot_and_many_mean_a_buffer(tmp_path):
    cell = analysed(tmp_path, [{"ttft_s": 2, "tpot_s": 0, "chunks": 1}] * 2)
    assert (cell.metrics["tpot_s.p50"], cell.metrics["decode_tok_s.p50"]) == (None, None)
    assert [finding.kind for finding in cell.findings] == ["buffered_stream"]


@pytest.mark.parametrize("reply", [{"output_tokens": 2, "tpot_s": 0}, {"ttft_s": 60, "tpot_s": 0.001}])
def test_short_or_fast_replies_are_not_taken_for_a_buffer(tmp_path, reply):
    assert analysed(tmp_path, [reply] * 2).findings == []


def test_a_starved_request_fails_a_threshold(tmp_path):
    requests = [{}, {"status": "cut", "ttft_s": 4}, {"status": "cut", "ttft_s": None, "elapsed_s": 30}]
    cell = analysed(tmp_path, requests, thresholds=["ttft_s.max < 10"])
    assert (cell.metrics["ttft_s.p50"], cell.metrics["ttft_s.max"], cell.metrics["e2e_s.max"]) == (4, 30, 30)
    assert not cell.passed


def test_a_user_starved_since_the_warm_up_does_not_vanish(tmp_path):
    run = Run(tmp_path)
    cell = run.cell(load={"users": 2, "duration": 10}, slo={"ttft_s": 1})
    cell.phase("warmup", 0, 5, idle=(True, False))
    cell.phase("measure", 5, 15, idle=(False, False))
    cell.request(6)
    cell.request(1, user=1, phase="warmup", status="cut", ttft_s=None, elapsed_s=20)
    [result] = run.analyse().cells
    assert [result.metrics[path] for path in ("ttft_s.max", "user_tok_s.min", "slo_attainment")] == [20, 0, 0.5]
    assert [finding.kind for finding in result.findings] == ["stalled_requests", "starved"]


def test_it_says_how_often_reasoning_left_no_answer(tmp_path):
    cell = analysed(tmp_path, [{"answer_s": None}, {"answer_s": 0.6}, {"answer_s": 0.6}, {"answer_s": 0.6}])
    assert (cell.metrics["unanswered_share"], cell.metrics["answer_s.mean"]) == approx((0.25, 0.6))
    assert cell.findings[0].text.startswith("25% of replies")


@pytest.mark.parametrize(("merged", "p99_s"), [(0, 0.04), (100, 0.02)])
def test_itl_comes_from_the_watched_sample_only_when_gaps_merged(tmp_path, merged, p99_s):
    run = Run(tmp_path)
    cell = run.cell()
    cell.round(1, 0, [{}])
    gaps = {"gaps": histogram([0.02] * 900 + [0.04] * 100, merged), "watched_gaps": histogram([0.02] * 50)}
    cell.traffic = [Traffic(t_s=2, span_s=1, cell=0, worker=0, phase="measure", round=1, workload="fixed", **gaps)]
    assert run.analyse().cells[0].metrics["itl_s.p99"] == approx(p99_s, rel=0.01)


def test_timelines_are_downsampled_and_keep_their_level(tmp_path):
    run = Run(tmp_path)
    cell = run.cell()
    cell.phase("measure", 0, 900)
    for at in range(900):
        cell.request(at, ttft_s=0.1, tpot_s=0.1, output_tokens=5)
    received, in_flight, ttft = (chart.series[0].y for chart in run.analyse().cells[0].sections["token_timing"].charts)
    assert (received, in_flight, ttft) == ([5] * 300, [0.5] * 300, approx([0.1] * 300))


def test_void_rows_are_marked_in_its_table(tmp_path):
    run = Run(tmp_path)
    run.cell().round(1, 0, [{"ttft_s": 2, "tpot_s": 1e-6}])
    rows = run.analyse().cells[0].sections["token_timing"].tables[0].rows
    assert [row[0] for row in rows[:4]] == ["TTFT", "TPOT (void)", "ITL (void)", "E2E"]
