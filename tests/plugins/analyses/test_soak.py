import numpy as np
import pytest
from llmload_plugins.analyses.soak import drifts
from runs import Run


def wandering(rng, count, alike, spread):
    """A steady figure in which each window resembles the last."""
    logs = [rng.normal(0, spread)]
    for shock in rng.normal(0, spread * (1 - alike**2) ** 0.5, count - 1):
        logs.append(alike * logs[-1] + shock)
    return np.exp(logs)


@pytest.mark.parametrize(("alike", "most"), [(0, 0.01), (0.5, 0.02), (0.8, 0.05)])
@pytest.mark.parametrize("count", [12, 48])
def test_noise_is_seldom_taken_for_drift(count, alike, most):
    rng = np.random.default_rng(1)
    assert np.mean([drifts(wandering(rng, count, alike, 0.3), 1) for _ in range(500)]) <= most


@pytest.mark.parametrize("shape", [np.linspace(1, 1.5, 30), np.repeat([1, 2], [21, 9])], ids=["slope", "step"])
def test_a_real_change_is_found_in_its_own_direction(shape):
    rng = np.random.default_rng(1)
    series = [shape * wandering(rng, 30, 0.5, 0.05) for _ in range(200)]
    assert np.mean([drifts(values, 1) and drifts(1 / values, -1) for values in series]) >= 0.95
    assert not any(drifts(values, -1) for values in series)


def findings(folder, request_at, **load):
    """Of a minute in which one user sends twice a second."""
    run = Run(folder)
    cell = run.cell(load={"users": 1, "duration": 60, **load})
    cell.phase("measure", 0, 60, idle=(True, False))
    for at in np.arange(0, 60, 0.5).tolist():
        if (request := request_at(at)) is not None:
            cell.request(at, **{"output_tokens": 11} | request)
    return {finding.kind: finding.text for finding in run.analyse().cells[0].findings if finding.kind != "errors"}


def test_a_slowing_server_drifts_but_a_ramp_does_not(tmp_path):
    def slowing(at):
        return {"tpot_s": 0.01 + min(at, 40) / 2000}

    assert "TPOT p50 rose from 12.9 ms to 30 ms" in findings(tmp_path, slowing)["drift"]
    assert findings(tmp_path, slowing, ramp=40) == {}


def test_each_outage_is_listed_with_its_start_and_end(tmp_path):
    found = findings(tmp_path, lambda at: {"status": "error", "elapsed_s": 0} if 10 <= at < 15 or at >= 50 else {})
    assert list(found) == ["outage"]
    assert "from 10.0 s to 15.0 s, from 50.0 s to 59.5 s of the run. No request succeeded after" in found["outage"]


def test_a_server_that_freezes_in_mid_reply_is_out(tmp_path):
    frozen = {"output_tokens": 2, "tpot_s": 10}
    found = findings(tmp_path, lambda at: frozen if at == 20 else None if 20 < at <= 30 else {})
    assert "from 21.0 s to 30.0 s" in found["outage"]


def test_scattered_errors_refusals_and_a_long_prefill_are_no_outage(tmp_path):
    rng = np.random.default_rng(1)
    assert findings(tmp_path, lambda at: {"status": "error"} if rng.random() < 0.4 else {}) == {}
    assert findings(tmp_path, lambda at: {"status": "error", "error_kind": "http_429"} if 20 < at < 30 else {}) == {}
    assert findings(tmp_path, lambda at: {"ttft_s": 10} if at == 20 else None if 20 < at <= 30 else {}) == {}
