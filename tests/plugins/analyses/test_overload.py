"""Textbook queues, whose stability is known: arrivals come at `load` times what the server can finish."""

import heapq

import numpy as np
import pytest
from llmload_plugins.analyses.diagnosis.overload import overloaded, unchecked
from runs import Run

from llmload.hooks import Columns

SEEDS = range(20)


def records(due, sent, first, end, *, duration=np.inf, drain=30):
    """Those sent in time, as they stand when the drain ends."""
    cut_s = duration + drain
    columns = {
        "start_s": sent,
        "lag_s": sent - due,
        "held_s": sent - due,
        "ttft_s": np.where(first < cut_s, first - sent, np.nan),
        "elapsed_s": np.minimum(end, cut_s) - sent,
        "tpot_s": np.where(first < cut_s, (end - first) / 100, np.nan),
        "status": np.where(end < cut_s, "ok", "cut").astype(object),
        "phase": np.where(sent < duration, "measure", "drain").astype(object),
    }
    return Columns(columns).where(sent < cut_s)


def queue(seed, load, count, *, slots=8, service_s=2.0, burstiness=1.0, in_client=False, **window):
    """First come, first served. `in_client` makes the slots max_in_flight."""
    rng = np.random.default_rng(seed)
    due = rng.gamma(burstiness, service_s / slots / load / burstiness, count).cumsum()
    services = service_s * rng.lognormal(-0.125, 0.5, count)
    free, began = [0.0] * slots, np.zeros(count)
    for n in range(count):
        began[n] = max(due[n], free[0])
        heapq.heapreplace(free, began[n] + services[n])
    return records(due, began if in_client else due, began + 0.05, began + 0.05 + services, **window)


def batch(seed, load, count, *, base_s=2.0, each_s=0.1):
    """Nobody waits: with n running, a reply takes base_s + n * each_s, so at most 1 / each_s end in a second."""
    due = np.random.default_rng(seed).exponential(each_s / load, count).cumsum()
    end, marks, progress, now, done = np.zeros(count), [], 0.0, 0.0, 0
    while done < count:
        reply_s = base_s + (len(marks) - done) * each_s
        next_end = now + (marks[done] - progress) * reply_s if done < len(marks) else np.inf
        then = min(next_end, due[len(marks)] if len(marks) < count else np.inf)
        progress, now = progress + (then - now) / reply_s, then
        if then == next_end:
            end[done], done = now, done + 1
        else:
            marks.append(progress + 1)
    return records(due, due, due + 0.05, end)


STABLE = {
    "half loaded": lambda seed: queue(seed, 0.5, 300),
    "busy": lambda seed: queue(seed, 0.9, 1000),
    "busy, one slot, short": lambda seed: queue(seed, 0.8, 60, slots=1),
    "bursty": lambda seed: queue(seed, 0.8, 600, burstiness=0.25),
    "busy under max_in_flight": lambda seed: queue(seed, 0.9, 1000, in_client=True),
    "replies as long as the test": lambda seed: queue(seed, 0.2, 400, slots=2000, service_s=20),
    "no drain": lambda seed: queue(seed, 0.5, 400, duration=20, drain=0),
    "a batch that settles": lambda seed: batch(seed, 0.7, 600),
    "too few to tell": lambda seed: queue(seed, 10, 8, slots=1),
}
UNSTABLE = {
    "a tenth too much, for long": lambda seed: queue(seed, 1.1, 3000),
    "half too much": lambda seed: queue(seed, 1.5, 300),
    "twice too much, short": lambda seed: queue(seed, 2, 60, slots=2),
    "so much that most are cut unserved": lambda seed: queue(seed, 10, 4000, duration=60),
    "under max_in_flight": lambda seed: queue(seed, 1.5, 600, in_client=True, duration=60),
    "far too much under max_in_flight": lambda seed: queue(seed, 25, 600, slots=4, in_client=True, duration=10),
    "a batch that grows": lambda seed: batch(seed, 1.5, 900),
    "a batch that grows fast": lambda seed: batch(seed, 4, 1200),
}


@pytest.mark.parametrize("play", STABLE.values(), ids=STABLE)
def test_a_stable_queue_is_not_overloaded(play):
    assert [seed for seed in SEEDS if overloaded(play(seed))] == []


@pytest.mark.parametrize("play", UNSTABLE.values(), ids=UNSTABLE)
def test_a_queue_that_never_settles_is(play):
    assert [seed for seed in SEEDS if not overloaded(play(seed))] == []


def test_all_at_once_has_no_rate_to_keep_up_with():
    began = np.arange(100.0)
    assert overloaded(records(0 * began, 0 * began, began + 0.1, began + 1)) is None


def test_a_stall_that_passes_is_not_overload():
    due = np.arange(400) / 4
    first = np.where((due > 30) & (due < 60), 60, due + 0.1)
    assert overloaded(records(due, due, first, first + 1)) is None


def test_the_advice_names_max_in_flight_only_when_it_held_requests():
    assert "max_in_flight" in overloaded(queue(0, 2, 300, in_client=True)).text
    assert "max_in_flight" not in overloaded(queue(0, 2, 300)).text


KNOWN = {
    "one request": lambda seed: queue(seed, 0.01, 1),
    "a few, far apart": lambda seed: queue(seed, 0.05, 5, slots=1),
    "a few that overlap, with room for all": lambda seed: batch(seed, 0.3, 10),
    "enough to judge": lambda seed: queue(seed, 0.9, 300),
}
UNKNOWN = {
    "a few that queue": lambda seed: queue(seed, 10, 8, slots=1),
    "a few, most of them cut unserved": lambda seed: queue(seed, 10, 8, slots=1, service_s=60, duration=60, drain=1),
    "many within an instant": lambda seed: queue(seed, 1000, 40),
}


@pytest.mark.parametrize("play", KNOWN.values(), ids=KNOWN)
def test_requests_that_were_plainly_served_rule_out_overload(play):
    assert [seed for seed in SEEDS if unchecked(play(seed))] == []


@pytest.mark.parametrize("play", UNKNOWN.values(), ids=UNKNOWN)
def test_a_brief_test_with_a_queue_does_not(play):
    assert [seed for seed in SEEDS if not (overloaded(play(seed)) or unchecked(play(seed)))] == []


@pytest.mark.parametrize(
    ("load", "code"), [({"rate": 10, "requests": 6}, 3), ({"rate": "inf", "requests": 6}, 0), ({"users": 6}, 0)]
)
def test_a_check_on_overload_is_unknown_only_where_a_rate_may_have_been_too_much(tmp_path, load, code):
    run = Run(tmp_path)
    cell = run.cell(load=load, fail_on=["overloaded"])
    cell.phase("measure", 0, 7)
    for n in range(6):
        cell.request(n / 10, user=n, ttft_s=n + 0.1)
    report = run.analyse()
    assert report.exit_code == code
    assert ("overloaded" in report.cells[0].unchecked) == (code == 3)
