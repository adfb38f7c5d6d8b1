"""Tells time in which this process stood still, after Ctrl-Z or in a laptop's sleep, from time in which it ran."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import TypeVar

import gevent
from gevent.util import wrap_errors

from llmload.runner.clock import Clock

T = TypeVar("T")

_STEP_S = 0.5
_SHORTEST_STALL_S = 0.25
_STALLS_REMEMBERED = 100


class Stalls:
    """The times when this process did not run, so that its own delay is not blamed on anything else."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._last_running = clock, clock.now()
        self._spans: deque[tuple[float, float]] = deque(maxlen=_STALLS_REMEMBERED)

    def mark_running(self) -> None:
        """Call it several times within the shortest stall."""
        now = self._clock.now()
        if now - self._last_running > _SHORTEST_STALL_S:
            self._spans.append((self._last_running, now))
        self._last_running = now

    def seconds_running(self, start: float, end: float) -> float:
        self.mark_running()  # a stall may have only just ended
        stalled_s = sum(max(0.0, min(end, until) - max(start, since)) for since, until in self._spans)
        return max(0.0, end - start - stalled_s)


def run_within(seconds: float, work: Callable[[], T]) -> T | None:
    """None if the time ran out. A pause counts as one short step, however long it is."""
    child = gevent.spawn(wrap_errors((Exception,), work))
    try:
        steps = math.ceil(seconds / _STEP_S)
        for _ in range(steps):
            child.join(seconds / steps)  # returns at once when it is done
        if isinstance(child.value, Exception):
            raise child.value
        result: T | None = child.value
        return result
    finally:
        child.kill()


def wait_for_silence(last_heard: Callable[[], object], seconds: float) -> None:
    """Returns once `last_heard` has given the same value for that long, pauses aside."""
    silent_s, heard = 0.0, last_heard()
    while silent_s < seconds:
        gevent.sleep(_STEP_S)
        before, heard = heard, last_heard()
        silent_s = silent_s + _STEP_S if heard == before else 0.0


def suspended_s() -> float:
    """Grows by the time for which the machine is suspended, which the monotonic clock leaves out."""
    # On macOS, CLOCK_MONOTONIC is the clock that goes on.
    clock = getattr(time, "CLOCK_BOOTTIME", getattr(time, "CLOCK_MONOTONIC", None))
    if clock is None:
        return 0.0
    # The least of two readings, since the process may be stopped between the halves of one.
    return min(-time.monotonic() + time.clock_gettime(clock) for _ in range(2))
