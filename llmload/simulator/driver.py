"""Steps the engine in real time."""

import asyncio
import time
from collections.abc import Callable

from llmload.simulator.engine import Engine, Request

MAX_LAG_S = 0.1  # any more is not caught up
MAX_CATCH_UP = 4  # times the model's pace: any faster, and tokens would leave in bursts
TIMER_S = 0.002  # the event loop's timers count in milliseconds, and may be this late on an idle machine


class Driver:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.lost_s = 0.0  # by which this process, short of CPU, has fallen behind the model for good
        self._listeners: dict[Request, Callable[[float], None]] = {}
        self._due: float | None = None

    def follow(self, request: Request, on_token: Callable[[float], None]) -> None:
        self._listeners[request] = on_token
        if self._due is None:
            self._start_step(time.monotonic())

    def abort(self, request: Request) -> None:
        if self._listeners.pop(request, None):
            self.engine.abort(request)

    def _start_step(self, planned: float) -> None:
        """Counting from when the step should have begun keeps late timers from adding up."""
        now = time.monotonic()
        start = max(planned, now - MAX_LAG_S)
        self.lost_s += start - planned
        step_s = self.engine.start_step(now)
        self._due = start + step_s
        loop = asyncio.get_running_loop()
        if step_s < TIMER_S and self._due + TIMER_S < now:  # any timer would outlast the step
            loop.call_soon(self._finish_step, self._due)
        else:
            loop.call_at(max(self._due, now + step_s / MAX_CATCH_UP), self._finish_step, self._due)

    def _finish_step(self, due: float) -> None:
        now = time.monotonic()
        for request in self.engine.finish_step():
            on_token = self._listeners.pop(request) if request.done else self._listeners[request]
            on_token(now)
        if self.engine.in_flight:
            self._start_step(due)
        else:
            self.lost_s += max(0, now - due - TIMER_S)  # with no work left, there is nothing to catch up on
            self._due = None
