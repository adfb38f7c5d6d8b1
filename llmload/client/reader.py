"""The one reader of a process. It sends what is due, reads every stream and enforces time-outs.

It runs in gevent's loop itself and wakes a user only when a reply is whole: a greenlet for each stream costs a switch
for each token, and reads first tokens no sooner than the rest.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any

import gevent
from gevent.monkey import get_original

from llmload.client.call import Call
from llmload.client.clock import KernelClock

TICK_S = 0.002
READABLE, WRITABLE = 1, 2  # gevent's events; the first is also epoll's
_SWEEP_GAP_S = 0.05
_REST_RATIO = 2.5
_LONGEST_REST_S = 0.03
_LOOK_GAP_S = 0.001
_SENDS_BETWEEN_LOOKS = 16
_LONGEST_HOLD_S = 0.25  # of a call that is due, behind one that reconnects


class Reader:
    """The portable one: gevent watches each socket, and a token's time is when it is read."""

    clock: KernelClock | None = None

    def __init__(self) -> None:
        self.loop = gevent.get_hub().loop
        self.in_flight: set[Call] = set()
        self.looked = 0.0  # when the streams that await a first token were last known to be empty
        self._due: list[tuple[float, int, Call]] = []
        self._order = itertools.count()
        self._holding: gevent.Greenlet | None = None  # false once it has ended
        self._next_sweep = math.inf
        self._ticker = self.loop.timer(TICK_S, TICK_S, priority=-1)  # after the watchers that are ready with it
        self._alarm = self.loop.timer(0)
        self._watchers: dict[int, Any] = {}

    def schedule(self, call: Call, at: float) -> None:
        heapq.heappush(self._due, (at, next(self._order), call))
        if self._due[0][2] is call:
            self._set_alarm()

    def hold_behind(self, reconnecting: gevent.Greenlet) -> None:
        """Send nothing else until it has ended, or until that would make a call too late."""
        self._holding = reconnecting
        reconnecting.rawlink(lambda _: self._set_alarm())

    def track(self, call: Call, now: float) -> None:
        """It is on its way. The ticker runs only while there are such calls."""
        if not self.in_flight:
            self.looked = now
            self._ticker.start(self._tick)
        self.in_flight.add(call)
        self.sweep_by(call.enforce_timeouts(now))

    def forget(self, call: Call) -> None:
        self.in_flight.discard(call)
        if not self.in_flight:
            self._ticker.stop()

    def sweep_by(self, time: float) -> None:
        self._next_sweep = min(self._next_sweep, time)

    def watch(self, fd: int, read: Callable[[], None]) -> None:
        self._watchers[fd] = self.loop.io(fd, READABLE)
        self._watchers[fd].start(read)

    def unwatch(self, fd: int) -> None:
        self._watchers.pop(fd).close()

    def cool(self, fd: int) -> None:
        """From now on this stream may wait for the next tick."""

    def read_hot(self) -> None:
        """Read the streams that should not wait."""

    def attend(self) -> None:
        """Do what can't wait for the event loop, which looks at no timer or socket for as long as users are ready."""
        if monotonic() - self.looked > _LOOK_GAP_S:
            self.read_hot()
        self._send_due()

    def close(self) -> None:
        due, self._due = self._due, []
        for call in [*self.in_flight, *(call for *_, call in due)]:
            call.cut()
        self._ticker.close()
        self._alarm.close()

    def _read_all(self) -> None:
        self.looked = monotonic()

    def _tick(self) -> None:
        self._read_all()
        now = monotonic()
        if now >= self._next_sweep:
            self._next_sweep = math.inf
            soonest = min([call.enforce_timeouts(now) for call in list(self.in_flight)], default=math.inf)
            self.sweep_by(max(soonest, now + _SWEEP_GAP_S))

    def _next_send(self) -> float:
        return self._due[0][0] + (_LONGEST_HOLD_S if self._holding else 0.0)

    def _send_due(self) -> None:
        sends = 0
        while self._due and self._next_send() <= monotonic():
            call = heapq.heappop(self._due)[2]
            if not call.ended:
                call.launch()
                if (sends := sends + 1) % _SENDS_BETWEEN_LOOKS == 0:
                    self.read_hot()

    def _ring(self) -> None:
        self._send_due()
        self._set_alarm()

    def _set_alarm(self) -> None:
        if self._due:
            self._alarm.close()
            self._alarm = self.loop.timer(max(self._next_send() - monotonic(), 0))
            self._alarm.start(self._ring, update=True)


class EpollReader(Reader):
    """Linux's: the kernel stamps each segment as it arrives, so most streams can be read in cheap batches.

    But segments that wait unread merge, and keep only the newest stamp. So a stream starts in the hot set, which is
    read as soon as it has data and in the midst of all other work, and is cooled once its first token is in.
    """

    clock: KernelClock

    def __init__(self) -> None:
        super().__init__()
        epoll = get_original("select", "epoll")
        self.clock = KernelClock()
        self._hot, self._cold = epoll(), epoll()
        self._reads: dict[int, Callable[[], None]] = {}
        self._cooled: set[int] = set()
        self._cold_pass: Any = None  # false once it has run
        self._rest_until = 0.0
        self._hot_watcher = self.loop.io(self._hot.fileno(), READABLE, ref=False)
        self._hot_watcher.start(self.read_hot)

    def watch(self, fd: int, read: Callable[[], None]) -> None:
        self._reads[fd] = read
        self._hot.register(fd, READABLE)

    def unwatch(self, fd: int) -> None:
        del self._reads[fd]
        (self._cold if fd in self._cooled else self._hot).unregister(fd)
        self._cooled.discard(fd)

    def cool(self, fd: int) -> None:
        self._hot.unregister(fd)
        self._cold.register(fd, READABLE)
        self._cooled.add(fd)

    def read_hot(self) -> None:
        self.clock.check()
        now = monotonic()
        for fd, _ in self._hot.poll(0, len(self._reads) or 1):
            self._reads[fd]()
        self.looked = now

    def close(self) -> None:
        super().close()
        if self._cold_pass:
            self._cold_pass.stop()
        self._hot_watcher.close()
        self._hot.close()
        self._cold.close()

    def _read_all(self) -> None:
        self.read_hot()
        # Behind the users that are ready to run: their next requests can't wait, and stamped tokens can.
        if not self._cold_pass and self.looked >= self._rest_until:
            self._cold_pass = self.loop.run_callback(self._begin_cold_pass)

    def _begin_cold_pass(self) -> None:
        self.read_hot()
        self._read_cold(iter(self._cold.poll(0, len(self._cooled) or 1)), self.looked)

    def _read_cold(self, ready: Iterator[tuple[int, int]], began: float) -> None:
        reads, cooled, streams = self._reads, self._cooled, len(self._cooled)
        for fd, _ in ready:
            if fd in cooled:
                reads[fd]()
            if monotonic() - self.looked > _LOOK_GAP_S:
                some_ended = len(cooled) < streams
                self.attend()
                if some_ended:  # their users go first
                    self._cold_pass = self.loop.run_callback(self._read_cold, ready, began)
                    return
                streams = len(cooled)
        # A read costs more than its tokens do, so a long pass is followed by a longer rest, and then a fuller pass.
        now = monotonic()
        self._rest_until = now + min(_REST_RATIO * (now - began), _LONGEST_REST_S)
