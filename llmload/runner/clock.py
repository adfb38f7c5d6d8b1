"""Time, as a cell's controller and its workers see it. A subclass can run them in virtual time."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import cast

import gevent

_POLL_S = 0.01
_BELOW_ALL_WATCHERS = -2


class Clock:
    """Moments are on the monotonic clock. Names that end in `_s` count from `origin`, when the run began."""

    origin = 0.0
    virtual = False

    def set_origin(self, origin: float) -> None:
        self.origin = origin

    def now(self) -> float:
        return time.monotonic()

    def now_s(self) -> float:
        return round(self.now() - self.origin, 6)

    def sleep(self, seconds: float) -> None:
        gevent.sleep(seconds)

    def wait_for_spare_time(self) -> None:
        """Until no greenlet, socket or timer is ready."""
        gevent.idle(priority=_BELOW_ALL_WATCHERS)

    def until(self, moment: float) -> AbstractContextManager[object]:
        """Leaves the block at that moment, if it is still waiting."""
        seconds = None if moment == math.inf else max(0.0, moment - self.now())
        return cast(AbstractContextManager[object], gevent.Timeout(seconds, False))

    def wait_for(self, condition: Callable[[], object], within_s: float = math.inf) -> None:
        deadline = self.now() + within_s
        while not condition() and self.now() < deadline:
            self.sleep(_POLL_S)
