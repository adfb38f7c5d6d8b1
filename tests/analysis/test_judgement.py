"""Which cells are repeated, and what a search or a sweep says afterwards."""

import pytest
from installed import judge_cell
from runs import Run

from llmload.model.rows import Setback
from llmload.report.summary import summarise
from llmload.report.text import as_text

LIMITS = ["tpot_s.max < 50ms"]
GOOD, SLOW, BUFFERED = [{}], [{"tpot_s": 0.06}], [{"ttft_s": 1, "tpot_s": 0}]
ERROR = [{}, {"status": "error"}]
DOWN = [{"status": "error", "error_kind": "connect_failed"}]
OUTAGE = Setback("outage", "It was down.")


def search(folder, *tried, setbacks=(), **settings):
    """The last cell has had the `setbacks`."""
    run = Run(folder, scenario={"search": {"setting": "load.users", "from": 1, "to": 2}, "thresholds": LIMITS})
    for place, (users, requests) in enumerate(tried):
        cell = run.cell(f"users={users}", axes={"load.users": users}, thresholds=LIMITS, **settings)
        cell.round(1, place * 20, requests)
    cell.started.setbacks = list(setbacks)
    return run


@pytest.mark.parametrize(
    ("requests", "earlier", "passed", "repeated_for"),
    [
        (GOOD, [], True, None),
        (SLOW, [], False, None),
        (DOWN, [], None, "outage"),
        (DOWN, [OUTAGE] * 2, None, None),
        (BUFFERED, [], None, "cell_repeated"),
        (ERROR, [], False, "errors"),
        ([{}, *({"at": at, "status": "error", "error_kind": "http_429"} for at in (2, 3, 4))], [], None, "throttled"),
        ([{"output_tokens": 2, "tpot_s": 3}], [], False, "stall"),
        (ERROR, [Setback("errors", "")], False, None),
    ],
)
def test_a_spoiled_cell_is_repeated_and_then_unknown(tmp_path, requests, earlier, passed, repeated_for):
    judgement = judge_cell(search(tmp_path, (1, requests), setbacks=earlier).write(), 0)
    assert (judgement.passed, judgement.setback and judgement.setback.kind) == (passed, repeated_for)


@pytest.mark.parametrize(
    ("requests", "setbacks", "code", "words"),
    [
        (ERROR, [], 0, "; 2 do not pass. At 2: 1 request failed."),
        (BUFFERED, [], 3, "the result at 2 is unknown, so the limit may be higher. At 2: tpot_s.max"),
        (DOWN, [OUTAGE] * 2, 3, "in each of 3 attempts, and came back between them, so the load itself may bring it"),
    ],
)
def test_an_answer_names_what_really_ended_the_search(tmp_path, requests, setbacks, code, words):
    report = search(tmp_path, (1, GOOD), (1, GOOD), (2, requests), setbacks=setbacks).analyse()
    assert report.exit_code == code
    assert "1 user keeps tpot_s.max below 50ms" in report.verdict and words in report.verdict


def test_a_repeat_is_stated_and_fail_on_still_sees_its_cause(tmp_path):
    tried = (1, GOOD), (2, SLOW), (1, GOOD)
    report = search(tmp_path, *tried, setbacks=[OUTAGE]).analyse()
    assert report.exit_code == 0 and report.verdict.startswith("An outage spoiled 1 attempt")
    assert search(tmp_path, *tried, setbacks=[OUTAGE], fail_on=["outage"]).analyse().exit_code == 1


def test_a_rate_search_that_cannot_see_overload_has_no_answer(tmp_path):
    report = search(tmp_path, (1, GOOD), load={"rate": 1}, plugins={"diagnosis": False}).analyse()
    assert report.exit_code == 3 and "Nothing could have seen overloaded: the plugin diagnosis is off" in report.verdict


def sweep(folder, *cells, **settings):
    run = Run(folder, scenario={"sweep": {"load.users": [1, 2, 3, 4]}})
    for users, requests in enumerate(cells, 1):
        run.cell(f"users={users}", axes={"load.users": users}, **settings).round(1, users * 20, requests)
    return run.analyse()


def test_a_sweeps_verdict_leads_with_its_outage(tmp_path):
    report = sweep(tmp_path, GOOD, GOOD, GOOD, DOWN)
    assert report.exit_code == 3 and report.verdict.startswith("There was an outage at users=4.")
    assert "Left out: 4 users (an outage)" in report.verdict


def test_a_sweeps_verdict_says_where_the_slo_was_met(tmp_path):
    report = sweep(tmp_path, GOOD, GOOD, SLOW, SLOW, slo={"tpot_s": 0.05})
    assert "The SLO was met at users=1 and users=2, and missed at users=3 and users=4" in report.verdict


def test_the_slowest_user_of_several_repeats_is_the_slowest_of_them_all(tmp_path):
    run = Run(tmp_path)
    for repeat, speed in enumerate([160, 142, 166], 1):
        run.cell(repeat=repeat).round(1, repeat * 10, [{"output_tokens": speed, "elapsed_s": 1}])
    report = run.analyse()
    assert "The slowest user got 142 tok/s and the fastest 166 tok/s" in report.verdict
    assert ["User speed min", "142 tok/s"] in as_text(summarise(report).headline[0], 99).rows
