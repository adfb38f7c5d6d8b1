"""The one reader of a process. It sends what is due, reads every stream and enforces time-outs.

It runs in gevent's loop itself and wakes a user only when a reply is whole: a greenlet for each stream costs a switch
for each token, and reads first tokens no sooner than the rest.
"""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any

import gevent
from gevent.monkey import get_original

from llmload.client.call import Call
from llmload.client.clock import KernelClock

TICK_S = 0.002
READABLE, WRITABLE = 1, 2  # gevent's events; the first is also epoll's
_SWEEP_GAP_S = 0.05
_REST_RATIO = 3.5
_LONGEST_REST_S = 0.05
_LONGEST_WAIT_S = 0.25  # of a pass, behind streams that end
_ENDING_IN_A_SLICE = 16
_LOOK_GAP_S = 0.001
_MANY_STREAMS = 256  # no process could follow so many if they had a token in each tick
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
        self.sweep_by(now + call.shortest_timeout_s)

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
        """From now on this stream may wait for the next pass."""

    def expect_end(self, fd: int, at: float) -> None:
        """Its user will then want to send again, so from then on it goes before the other cooled streams."""

    def read_hot(self) -> None:
        """Read the streams that should not wait."""

    def attend(self) -> None:
        """Do what can't wait for the event loop, which looks at no timer or socket for as long as users are ready."""
        self._look(monotonic())
        self._send_due()

    def close(self) -> None:
        due, self._due = self._due, []
        for call in [*self.in_flight, *(call for *_, call in due)]:
            call.cut()
        self._ticker.close()
        self._alarm.close()

    def _look(self, now: float) -> None:
        if now - self.looked > _LOOK_GAP_S:
            self.read_hot()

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
        while self._due and self._next_send() <= (now := monotonic()):
            call = heapq.heappop(self._due)[2]
            self._look(now)
            if not call.ended:
                call.launch()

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
    Cold streams are read in passes, with rests between them, but for those that are about to end.
    """

    clock: KernelClock

    def __init__(self) -> None:
        super().__init__()
        epoll = get_original("select", "epoll")
        self.clock = KernelClock()
        self._hot, self._cold, self._overdue = epoll(), epoll(), epoll()
        self._reads: dict[int, Callable[[], None]] = {}
        self._cooled: dict[int, Any] = {}  # with the set that each is in
        self._ends: list[tuple[float, int, int, Callable[[], None]]] = []  # when cold streams are expected to end
        self._next_slice = self.loop.timer(0, priority=-1)  # after the users, messages and timers that are ready
        self._pass: deque[tuple[int, int]] = deque()  # the cold streams that this pass has still to read
        self._pass_s = 0.0
        self._rest_until = 0.0
        self._hot_watcher = self.loop.io(self._hot.fileno(), READABLE, ref=False)
        self._hot_watcher.start(self.read_hot)

    def watch(self, fd: int, read: Callable[[], None]) -> None:
        self._reads[fd] = read
        self._hot.register(fd, READABLE)

    def unwatch(self, fd: int) -> None:
        del self._reads[fd]
        self._cooled.pop(fd, self._hot).unregister(fd)
        if len(self._reads) == _MANY_STREAMS:
            self._hot_watcher.start(self.read_hot)

    def cool(self, fd: int) -> None:
        self._move(fd, self._cold)
        if len(self._reads) > _MANY_STREAMS:  # to wake for each hot token costs more than to read it
            self._hot_watcher.stop()

    def expect_end(self, fd: int, at: float) -> None:
        if fd in self._cooled:
            heapq.heappush(self._ends, (at + _LOOK_GAP_S, next(self._order), fd, self._reads[fd]))

    def read_hot(self) -> None:
        self.clock.check()
        now = monotonic()
        for fd, _ in self._hot.poll(0, len(self._reads) or 1):
            self._reads[fd]()
        self.looked = now

    def close(self) -> None:
        super().close()
        self._next_slice.close()
        self._hot_watcher.close()
        for streams in self._hot, self._cold, self._overdue:
            streams.close()

    def _move(self, fd: int, streams: Any) -> None:
        self._cooled.get(fd, self._hot).unregister(fd)
        streams.register(fd, READABLE)
        self._cooled[fd] = streams

    def _read_all(self) -> None:
        self.read_hot()
        if self._cooled and not self._next_slice.active:
            self._read_slice()

    def _read_slice(self) -> None:
        """A little of the cooled streams. The users of those that end run before the next slice."""
        self.attend()
        many_end = self._read_ending() == _ENDING_IN_A_SLICE
        if monotonic() >= self._rest_until + (_LONGEST_WAIT_S if many_end else 0.0):
            self._read_cold()
        if many_end or self._pass:
            self._next_slice.start(self._read_slice)

    def _read_ending(self) -> int:
        """Returns how many it read."""
        reads, ends, now = self._reads, self._ends, monotonic()
        ready = self._overdue.poll(0, _ENDING_IN_A_SLICE)
        for fd, _ in ready:
            reads[fd]()
        count = len(ready)
        while count < _ENDING_IN_A_SLICE and ends and ends[0][0] <= now:
            _, _, fd, read = heapq.heappop(ends)
            if reads.get(fd) is read and self._cooled[fd] is self._cold:
                read()
                count += 1
                if fd in reads:
                    self._move(fd, self._overdue)
        return count

    def _read_cold(self) -> None:
        began, reads = monotonic(), self._reads
        if not self._pass:
            self._pass, self._pass_s = deque(self._cold.poll(0, len(self._cooled) or 1)), 0.0
        ready, until = self._pass, began + _LOOK_GAP_S
        while ready and monotonic() < until:
            if read := reads.get(ready.popleft()[0]):
                read()
        # A read costs more than its tokens do, so a long pass is followed by a longer rest, and then a fuller pass.
        now = monotonic()
        self._pass_s += now - began
        if not ready:
            self._rest_until = now + min(_REST_RATIO * self._pass_s, _LONGEST_REST_S)
