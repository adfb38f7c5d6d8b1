"""Where a worker's users wait between stages, and the stage that they are let into."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gevent.event import AsyncResult
from gevent.lock import Semaphore

from llmload.results.rows import Phase
from llmload.runner.messages import Stage
from llmload.workloads.order import delays_s


@dataclass
class Opening:
    """A stage under way, on this process's monotonic clock."""

    stage: Stage
    start: float
    measure_from: float
    end: float
    delays_s: dict[int, float]  # in unison: how long after `start` each sender is due
    shut: bool = False
    unsettled: int = 0  # requests of the stage's own phase that are about to be sent, or in flight

    @classmethod
    def at(cls, start: float, stage: Stage) -> "Opening":
        measure_from = start + stage.warmup_s
        return cls(stage, start, measure_from, measure_from + stage.duration_s, delays_s(stage.senders))

    def phase_at(self, moment: float) -> Phase:
        return "warmup" if moment < self.measure_from else self.stage.phase if moment < self.end else "drain"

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

    def __init__(self, count: int) -> None:
        self.count = count
        self.waiting = 0
        self._free = Semaphore(count)
        self._last_full = -math.inf

    def acquire(self, due: float, give_up: float) -> float | None:
        """Returns how long the cap held the request back, or None if it still did at `give_up`."""
        self.waiting += 1
        try:
            got = self._free.acquire(timeout=None if give_up == math.inf else max(0.0, give_up - time.monotonic()))
        finally:
            self.waiting -= 1
        return max(0.0, self._last_full - due) if got else None

    def release(self) -> None:
        if self.waiting or self._free.locked():
            self._last_full = time.monotonic()
        self._free.release()
