"""Time that jumps to the next timer whenever no greenlet has anything left to do."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import gevent
from gevent.event import Event
from gevent.util import wrap_errors

from llmload.runner.clock import Clock

T = TypeVar("T")

_START = 1000.0  # a user's `ready` of 0 means "never"


class VirtualClock(Clock):
    """The master, its worker and the server all share one. Timers for the same moment fire in their order."""

    virtual = True

    def __init__(self) -> None:
        self._now = _START
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._conditions: dict[Event, Callable[[], object]] = {}
        self._loop = gevent.get_hub().loop

    def now(self) -> float:
        return self._now

    def at(self, moment: float, action: Callable[[], object]) -> None:
        """The action must not wait."""
        if moment < math.inf:
            heapq.heappush(self._timers, (max(moment, self._now), next(self._order), action))

    def sleep(self, seconds: float) -> None:
        woken = Event()
        self.at(self._now + seconds, woken.set)
        woken.wait()

    def wait_for_spare_time(self) -> None:
        gevent.sleep(0)

    @contextmanager
    def until(self, moment: float) -> Iterator[None]:
        timeout, greenlet, waiting = gevent.Timeout(), gevent.getcurrent(), True
        self.at(moment, lambda: self._loop.run_callback(lambda: waiting and greenlet.throw(timeout)))
        try:
            yield
        except gevent.Timeout as raised:
            if raised is not timeout:
                raise
        finally:
            waiting = False

    def wait_for(self, condition: Callable[[], object], within_s: float = math.inf) -> None:
        if condition():
            return
        met = Event()
        self._conditions[met] = condition
        try:
            with self.until(self._now + within_s):
                met.wait()
        finally:
            del self._conditions[met]

    def run(self, work: Callable[[], T]) -> T:
        greenlet = gevent.spawn(wrap_errors((Exception,), work))
        while True:
            while self._loop._callbacks:  # gevent has no public way to ask whether a greenlet could run
                gevent.sleep(0)
                for met, condition in self._conditions.items() if not self._loop._callbacks else ():
                    if condition():
                        met.set()
            if greenlet.ready():
                break
            self._now, _, action = heapq.heappop(self._timers)
            action()
        if isinstance(greenlet.value, Exception):
            raise greenlet.value
        result: T = greenlet.value
        return result
