"""`load.max_in_flight`, on one worker."""

import math
from collections.abc import Callable, Iterator

from gevent.lock import Semaphore

from llmload.runner.clock import Clock
from llmload.runner.load.model import UserStart
from llmload.runner.load.stage import ActiveStage
from llmload.runner.pauses import Stalls

_MOST_COUNTED_AT_ONCE = 10_000  # overdue arrivals; more would hold up the reader


class InFlightLimit:
    """So many requests are in flight, and as many arrivals again queue with a connection. The rest stay unstarted.

    It remembers when it was last full, to tell its own delay from the client's.
    """

    def __init__(self, count: int, arrivals: Iterator[UserStart], clock: Clock, stalls: Stalls) -> None:
        """`arrivals` is a second walk of the schedule, to count those that are overdue."""
        self._queue, self._slots = Semaphore(count), Semaphore(count)
        self._clock, self._stalls = clock, stalls
        self._waiting = 0  # for a slot
        self._last_full = -math.inf
        self._uncounted = arrivals
        self._next: UserStart | None = None
        self._overdue = 0

    def join_queue(self, before_waiting: Callable[[], None]) -> None:
        if self._queue.locked():
            before_waiting()
        self._queue.acquire()

    def leave_queue(self) -> None:
        self._overdue -= 1
        self._queue.release()

    def held(self, active: ActiveStage | None) -> int:
        """How many requests are due and not yet sent. `active` is None while no stage is open."""
        if active:
            for _ in range(_MOST_COUNTED_AT_ONCE):
                self._next = self._next or next(self._uncounted, None)
                if not self._next or active.start + self._next.offset_s > self._clock.now():
                    break
                self._overdue, self._next = self._overdue + 1, None
        return max(self._waiting, self._overdue)

    def acquire(self, due: float, give_up: float) -> float | None:
        """Returns how long the limit held the request back, or None if it still did at `give_up`."""
        self._waiting += 1
        try:
            with self._clock.until(give_up):
                self._slots.acquire()
                return self._stalls.seconds_running(due, self._last_full)
            return None
        finally:
            self._waiting -= 1

    def release(self) -> None:
        if self._full:
            self._last_full = self._clock.now()
        self._slots.release()

    def held_s(self, due: float, until: float) -> float:
        """How long the limit held back a request that was still waiting at `until`."""
        return self._stalls.seconds_running(due, until if self._full else min(until, self._last_full))

    @property
    def _full(self) -> bool:
        return bool(self._waiting or self._slots.locked())
