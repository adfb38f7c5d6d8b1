from types import SimpleNamespace
from unittest.mock import Mock

from llmload.runner.master import sampling
from llmload.runner.master.event_log import PhaseName
from llmload.runner.master.sidecar import SidecarEnded


def test_a_sampler_that_dies_once_an_hour_is_back_at_once_and_one_that_keeps_dying_is_not_hurried(monkeypatch):
    now = SimpleNamespace(s=0)
    monkeypatch.setattr(sampling, "time", SimpleNamespace(monotonic=lambda: now.s))
    measure, sidecar = PhaseName("measure"), Mock()
    log = Mock(phase=measure, attempt=1, stamp=lambda: {"t_s": now.s, "cell": 0, "attempt": 1})
    log.clock = SimpleNamespace(now_s=lambda: now.s, virtual=False, sleep=lambda _: sampling.gevent.sleep(3600))
    sidecar.call.return_value = {}
    sampler = sampling.Sampling(sidecar, log, Mock(), simulated=False)
    sampler.start()

    def calls_at(second, *, dead=False):
        now.s, before = second, sidecar.call.call_count
        answers = {sampling.Samplers.start: {}, sampling.Samplers.sample: ({}, {})}
        sidecar.call.side_effect = SidecarEnded() if dead else lambda method, *_, **__: answers[method]
        sampler.sample(measure, None, idle=False)
        return sidecar.call.call_count - before

    for second in range(3600, 30_000, 3600):
        assert (calls_at(second, dead=True), calls_at(second + 1)) == (1, 2)
    tried = [second for second in range(100) if calls_at(40_000 + second, dead=True)]
    sampler.stop()
    assert tried == [0, 1, 2, 4, 8, 16, 32, 62, 92]
