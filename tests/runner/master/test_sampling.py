"""Starting the sampler again, on a clock that the test moves."""

from types import SimpleNamespace
from unittest.mock import Mock

import gevent
import pytest

from llmload.runner.master import sampling
from llmload.runner.master.event_log import PhaseName
from llmload.runner.master.sidecar import SidecarEnded
from llmload.runner.master.sidecar_tasks import Samplers

MEASURE, STARTING_S = PhaseName("measure"), 3


class Rig:
    """It is the sampler's process too."""

    def __init__(self):
        self.now_s, self.is_dead, self.tried_s, self.sampled_s = 0, False, [], []
        log = Mock(phase=MEASURE, attempt=1, stamp=lambda: {"t_s": self.now_s, "cell": 0, "attempt": 1})
        log.clock = SimpleNamespace(now_s=lambda: self.now_s, virtual=False, sleep=lambda _: gevent.sleep(3600))
        self.sampling = sampling.Sampling(self, log, Mock(), simulated=False)

    def call(self, method, argument, within_s):
        if self.is_dead:
            self.tried_s.append(self.now_s)
            raise SidecarEnded
        if method is Samplers.start:
            self.now_s += STARTING_S
            return {}
        self.sampled_s.append(argument.t_s)
        return {}, {}

    def tick(self, now_s, *, dead=False):
        self.now_s, self.is_dead = now_s, dead
        self.sampling.sample(MEASURE, None, idle=False)


@pytest.fixture
def rig(monkeypatch):
    rig = Rig()
    monkeypatch.setattr(sampling, "time", SimpleNamespace(monotonic=lambda: rig.now_s))
    rig.sampling.start()
    yield rig
    rig.sampling.stop()


def test_one_that_dies_each_hour_is_started_at_once_and_its_first_sample_has_the_time_of_its_taking(rig):
    deaths_s = range(3600, 30_000, 3600)
    for now_s in deaths_s:
        rig.tick(now_s, dead=True)
        rig.tick(now_s + 1)
    assert rig.sampled_s == [now_s + 1 + STARTING_S for now_s in deaths_s]


def test_one_that_keeps_dying_is_tried_ever_less_often(rig):
    for now_s in range(100, 200):
        rig.tick(now_s, dead=True)
    assert rig.tried_s == [100, 101, 102, 104, 108, 116, 132, 162, 192]
