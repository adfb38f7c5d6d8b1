import pytest
from pytest import approx
from runs import Run

SLO = {"ttft_s": 1, "tpot_s": 0.05, "answer_s": 5, "e2e_s": None}


@pytest.mark.parametrize(
    ("other", "attainment"),
    [
        pytest.param({}, 1, id="within limits"),
        pytest.param({"ttft_s": 1.5}, 0.5, id="late"),
        pytest.param({"tpot_s": 0.06}, 0.5, id="slow"),
        pytest.param({"output_tokens": 1}, 1, id="one token has no TPOT"),
        pytest.param({"answer_s": None}, 0.5, id="no answer"),
        pytest.param({"status": "error"}, 0.5, id="failed"),
        pytest.param({"held_s": 0.95}, 0.5, id="held back"),
        pytest.param({"status": "cut", "ttft_s": None, "elapsed_s": 2}, 0.5, id="starved"),
        pytest.param({"status": "cut", "ttft_s": None, "elapsed_s": 0.5}, 1, id="cut before it could miss"),
        pytest.param({"status": "cut", "output_tokens": 5, "elapsed_s": 30}, 0.5, id="stalled"),
        pytest.param({"workload": "batch", "ttft_s": 3}, 1, id="a workload's own limit"),
        pytest.param({"workload": "batch", "tpot_s": 0.06}, 0.5, id="and the scenario's others"),
    ],
)
def test_attainment(tmp_path, other, attainment):
    run = Run(tmp_path)
    run.cell(slo=SLO, workload=[{"name": "fixed"}, {"name": "batch", "slo": {"ttft_s": 4}}]).round(1, 0, [{}, other])
    assert run.analyse().cells[0].metrics["slo_attainment"] == attainment


def test_goodput_is_the_rate_of_good_requests(tmp_path):
    run = Run(tmp_path)
    run.cell(slo=SLO).round(1, 0, [{}, {}, {}, {"ttft_s": 3}])
    run.cell().round(1, 10, [{}])
    with_limits, without = (cell.metrics for cell in run.analyse().cells)
    assert with_limits["goodput_per_s"] == approx(3 / 4)
    assert without["goodput_per_s"] is without["slo_attainment"] is None


def test_the_shares_that_missed_are_of_the_requests_that_attainment_counts(tmp_path):
    run = Run(tmp_path)
    run.cell(slo={"ttft_s": 1}).round(1, 0, [{}, {"ttft_s": 3}, {"status": "cut"}])
    [result] = run.analyse().cells
    assert result.sections["slo"].tables[0].rows[0][2:] == [1, 1 - result.metrics["slo_attainment"]]
