"""The times when this process did not run, so that its own delay is not blamed on anything else."""

from collections import deque

from llmload.runner.clock import Clock

_SHORTEST_S = 0.25
_REMEMBERED = 100


class Stalls:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._last_beat = clock, clock.now()
        self._spans: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED)

    def beat(self) -> None:
        """Call it several times within the shortest stall."""
        now = self._clock.now()
        if now - self._last_beat > _SHORTEST_S:
            self._spans.append((self._last_beat, now))
        self._last_beat = now

    def seconds_running(self, start: float, end: float) -> float:
        self.beat()  # a stall may have only just ended
        stalled_s = sum(max(0.0, min(end, until) - max(start, since)) for since, until in self._spans)
        return max(0.0, end - start - stalled_s)
