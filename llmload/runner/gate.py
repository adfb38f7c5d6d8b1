"""Where a worker's users wait between stages, and the stage that they are let into."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gevent.event import AsyncResult
from gevent.lock import Semaphore

from llmload.model.rows import Phase
from llmload.runner.messages import Stage
from llmload.runner.stalls import Stalls
from llmload.workloads.order import delays_s

_GRACE_S = 0.1  # a request that is due just before the measured window ends may be sent this late


@dataclass
class Opening:
    """A stage under way, on this process's monotonic clock."""

    stage: Stage
    start: float
    measure_from: float
    end: float
    delays_s: dict[int, float]  # in unison: how long after `start` each sender is due
    open_loop: bool
    shut: bool = False
    owed_limit: float = math.inf  # once shut, nothing that is due from then on is owed
    unsettled: int = 0  # requests of the stage's own phase that are about to be sent, or in flight

    @classmethod
    def at(cls, start: float, stage: Stage, open_loop: bool) -> "Opening":
        measure_from = start + stage.warmup_s
        return cls(stage, start, measure_from, measure_from + stage.duration_s, delays_s(stage.senders), open_loop)

    def phase_at(self, moment: float) -> Phase:
        return "warmup" if moment < self.measure_from else self.stage.phase if moment < self.end else "drain"

    @property
    def owed_until(self) -> float:
        return min(self.end, self.owed_limit)

    def owes(self, due: float) -> bool:
        """An open loop's request that is due in the measured window is sent as a measured one, or stored as unsent."""
        return self.open_loop and self.stage.phase == "measure" and self.measure_from <= due < self.owed_until

    def missed(self, due: float) -> bool:
        """It was due in time, but the time is over."""
        return due < self.owed_until and (self.shut or time.monotonic() >= max(self.end, due + _GRACE_S))

    @contextmanager
    def awaited(self, really: bool = True) -> Iterator[None]:
        """The stage does not settle meanwhile."""
        self.unsettled += really
        try:
            yield
        finally:
            self.unsettled -= really

    @property
    def over(self) -> bool:
        return self.shut or time.monotonic() >= self.end

    @property
    def window(self) -> tuple[float, float]:
        return (self.measure_from, self.end) if self.stage.phase == "measure" else (math.inf, math.inf)


class Gate:
    """Shut, then `preparing`, then `opened`. A waiting user holds one of those two results."""

    def __init__(self) -> None:
        self.preparing = AsyncResult()
        self.opened = AsyncResult()

    def close(self) -> None:
        if self.opened.ready():
            self.preparing, self.opened = AsyncResult(), AsyncResult()


class Slots:
    """`max_in_flight`, which remembers when it was last full, to tell its own delay from the client's."""

    def __init__(self, count: int, stalls: Stalls) -> None:
        self.count = count
        self.waiting = 0
        self._stalls = stalls
        self._free = Semaphore(count)
        self._last_full = -math.inf

    def acquire(self, due: float, give_up: float) -> float | None:
        """Returns how long the cap held the request back, or None if it still did at `give_up`."""
        self.waiting += 1
        try:
            got = self._free.acquire(timeout=None if give_up == math.inf else max(0.0, give_up - time.monotonic()))
        finally:
            self.waiting -= 1
        return self._stalls.seconds_running(due, self._last_full) if got else None

    def held_s(self, due: float, until: float) -> float:
        """How long the cap held back a request that was still waiting at `until`."""
        return self._stalls.seconds_running(due, until if self._full else min(until, self._last_full))

    def release(self) -> None:
        if self._full:
            self._last_full = time.monotonic()
        self._free.release()

    @property
    def _full(self) -> bool:
        return bool(self.waiting or self._free.locked())
