"""Work that can wait until the worker has nothing to send or to read."""

import math
from collections import OrderedDict
from collections.abc import Callable

import gevent

from llmload.runner.clock import Clock

Job = Callable[[], None]

_SLICE_S = 0.0005  # of work, between two looks at the sockets and timers


class Backlog:
    """Jobs run in their order, and must not raise. A busy worker has no spare time, so their owner sets the limit."""

    def __init__(self, clock: Clock, attend: Callable[[], None]) -> None:
        """`attend` does what can't wait, without yielding."""
        self._clock, self._attend = clock, attend
        self._jobs: OrderedDict[Job, float] = OrderedDict()  # with when each was added
        self._greenlet: gevent.Greenlet | None = None  # false once it has ended

    def add(self, job: Job) -> None:
        self._jobs[job] = self._clock.now()
        if not self._greenlet:
            self._greenlet = gevent.spawn(self._use_spare_time)

    def discard(self, job: Job) -> None:
        self._jobs.pop(job, None)

    def catch_up(self, added_before: float = math.inf) -> None:
        """Does those jobs now."""
        while self._jobs and next(iter(self._jobs.values())) < added_before:
            self._do_next()
            self._attend()

    def stop(self) -> None:
        """Drops the jobs that are left."""
        self._jobs.clear()
        if self._greenlet:
            self._greenlet.kill()

    def _do_next(self) -> None:
        job, _ = self._jobs.popitem(last=False)
        job()

    def _use_spare_time(self) -> None:
        while self._jobs:
            self._clock.wait_for_spare_time()
            end = self._clock.now() + _SLICE_S
            while self._jobs and self._clock.now() < end:
                self._do_next()
