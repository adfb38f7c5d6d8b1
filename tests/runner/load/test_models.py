"""Load models, which are only told the time."""

import itertools
import math
from collections import Counter

import pytest
from installed import scenario_from_plain

from llmload.runner.load import load_model
from llmload.runner.load.stage import ActiveStage, Stage

FIXED = {"kind": "fixed"}
EVEN = {"rate": 2, "arrivals": "constant"}


def model(workload=FIXED, **load):
    return load_model(scenario_from_plain({"name": "n", "workload": workload, "load": load}), repeat=1)


class Master:
    """Each stage takes ten seconds, and everyone in it sends."""

    def __init__(self, gone=()):
        self._now_s, self._sent, self._gone = 0, Counter(), gone

    def now_s(self):
        return self._now_s

    def requests_sent(self, phase):
        return self._sent[phase]

    def has_user(self, user):
        return user not in self._gone

    def run(self, model):
        for stage in itertools.islice(model.stages(self), 20):
            self._now_s += 10
            self._sent[stage.phase] += len(stage.senders)
            yield stage


@pytest.mark.parametrize("loop", [{"users": 2}, {"rate": 1}], ids=str)
def test_a_timed_warm_up_flows_into_the_measured_stage_and_a_counted_one_comes_before_it(loop):
    assert list(Master().run(model(**loop, warmup=5, duration=9))) == [Stage(phase="measure", warmup_s=5, duration_s=9)]
    assert list(Master().run(model(**loop, warmup={"requests": 3}, requests=9))) == [
        Stage(phase="warmup", requests=3),
        Stage(phase="measure", requests=9),
    ]


def test_a_closed_loop_shares_its_users_out_by_weight_and_numbers_each_workloads_own():
    mix = [FIXED | {"name": "a", "weight": 3}, FIXED | {"name": "b"}]
    starts = list(model(mix, users=8, spawn_rate=2).users())
    assert [start.offset_s for start in starts] == [n / 2 for n in range(8)]
    assert [start.conversation for start in starts if start.workload.label == "a"] == list(range(6))
    assert [start.conversation for start in starts if start.workload.label == "b"] == [0, 1]


@pytest.mark.parametrize(
    ("load", "rounds"),
    [
        ({}, [(1, 3), (2, 3)]),
        ({"duration": 25}, [(1, 3), (2, 3), (3, 3)]),
        ({"requests": 7}, [(1, 3), (2, 3), (3, 1)]),
        ({"warmup": 15}, [(None, 3), (None, 3), (1, 3), (2, 3)]),
        ({"warmup": {"requests": 4}}, [(None, 3), (None, 1), (1, 3), (2, 3)]),
    ],
    ids=str,
)
def test_how_many_rounds_there_are_and_how_many_send_in_each(load, rounds):
    stages = Master().run(model({"kind": "followup", "rounds": 2}, users=3, **load))
    assert [(stage.round, len(stage.senders)) for stage in stages] == rounds


def test_the_last_requests_go_to_the_first_users_that_are_still_there():
    rounds = model({"kind": "followup", "order": "oldest_first"}, users=4, requests=2)
    (stage,) = Master(gone=[0]).run(rounds)
    assert [rounds.first_moment(ActiveStage(stage, 100), user) for user in range(4)] == [None, 100, 100.005, None]


def test_a_round_that_hangs_is_cut_after_the_duration_and_the_drain():
    stages = Master().run(model({"kind": "followup"}, users=1, warmup=5, duration=15, drain=7))
    assert [stage.cut_s for stage in stages] == [math.inf, 32, 32]


@pytest.mark.parametrize(("limit", "shares"), [(None, [None] * 3), (8, [3, 3, 2]), (2, [1, 1, 0])])
def test_workers_share_the_arrivals_and_the_in_flight_limit_without_loss(limit, shares):
    loop, stage = model(**EVEN, max_in_flight=limit), Stage(phase="measure", warmup_s=1, requests=10)
    assert [loop.in_flight_limit(worker, 3) for worker in range(3)] == shares
    by_worker = [[(one.user, one.offset_s) for one in loop.arrivals(None, stage, worker, 3)] for worker in range(3)]
    assert sorted(itertools.chain(*by_worker)) == [(n, n / 2) for n in range(12)]
    assert [bool(arrivals) for arrivals in by_worker] == [share != 0 for share in shares]


def test_the_schedule_goes_on_from_a_counted_warm_up():
    arrivals = model(**EVEN, warmup={"requests": 3}).arrivals(None, Stage(phase="measure", requests=2), 0, 1)
    assert [(one.user, one.offset_s) for one in arrivals] == [(3, 0), (4, 0.5)]


@pytest.mark.parametrize(
    ("due", "now", "closed_loop", "open_loop", "missed"),
    [
        (101, 101, "warmup", "warmup", False),
        (101, 103, "measure", "measure", False),
        (111.99, 112.05, "drain", "measure", False),
        (111.99, 112.2, "drain", "measure", True),
        (112, 113, "drain", "drain", False),
    ],
)
def test_an_open_loop_owes_what_was_due_in_the_window(due, now, closed_loop, open_loop, missed):
    active = ActiveStage(Stage(phase="measure", warmup_s=2, duration_s=10), 100)
    assert model(users=1).phase(active, due, now) == closed_loop
    assert (model(**EVEN).phase(active, due, now), model(**EVEN).missed(active, due, now)) == (open_loop, missed)


def test_a_stage_that_is_stopped_owes_only_what_was_overdue():
    active = ActiveStage(Stage(phase="measure", duration_s=10), 100)
    active.close(owed_until=104)
    assert [model(**EVEN).owes(active, due) for due in (103.9, 104)] == [True, False]
