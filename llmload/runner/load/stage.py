"""A stretch of load between two moments when nothing is in flight: a counted warm-up, a round, or the rest."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

from llmload.model.rows import Phase
from llmload.workloads.order import delays_s


class Stage(Struct, frozen=True, kw_only=True):
    phase: Literal["warmup", "measure"]
    warmup_s: float = 0.0  # a timed warm-up that flows into it
    duration_s: float = math.inf
    requests: int | None = None
    unison: bool = False  # each sender sends one request
    round: int | None = None
    senders: tuple[int, ...] = ()  # in their order
    cut_s: float = math.inf  # when, in the run, a round that has not ended is cut


class ActiveStage:
    """A stage under way on one worker."""

    def __init__(self, stage: Stage, start: float) -> None:
        self.stage, self.start = stage, start
        self.measure_from = start + stage.warmup_s
        self.end = self.measure_from + stage.duration_s
        self.delays_s = delays_s(stage.senders)  # how long after `start` each sender is due
        self.closed = False
        self.unsettled = 0  # requests of the stage's own phase that are about to be sent, or in flight
        self._stopped = math.inf

    def end_at(self, moment: float) -> None:
        self.end = moment

    def close(self, owed_until: float) -> None:
        """It takes no more requests. Only those that were due before `owed_until` count as missed."""
        if not self.closed:
            self.closed, self._stopped = True, owed_until

    @property
    def owed_until(self) -> float:
        return min(self.end, self._stopped)

    @property
    def window(self) -> tuple[float, float]:
        return (self.measure_from, self.end) if self.stage.phase == "measure" else (math.inf, math.inf)

    def phase_at(self, moment: float) -> Phase:
        if moment < self.measure_from:
            return "warmup"
        return self.stage.phase if moment < self.end else "drain"

    @contextmanager
    def unsettled_if(self, counts: bool) -> Iterator[None]:
        """The master does not move on from the stage meanwhile."""
        self.unsettled += int(counts)
        try:
            yield
        finally:
            self.unsettled -= int(counts)
