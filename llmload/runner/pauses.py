"""Tells time in which this process stood still, after Ctrl-Z or in a laptop's sleep, from time in which it ran."""

import math
import time
from collections.abc import Callable
from typing import TypeVar

import gevent
from gevent.util import wrap_errors

T = TypeVar("T")

_STEP_S = 0.5


def run_within(seconds: float, work: Callable[[], T]) -> T | None:
    """None if the time ran out. A pause counts as one short step, however long it is."""
    child = gevent.spawn(wrap_errors((Exception,), work))
    try:
        steps = math.ceil(seconds / _STEP_S)
        for _ in range(steps):
            child.join(seconds / steps)
            if child.ready():
                break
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
