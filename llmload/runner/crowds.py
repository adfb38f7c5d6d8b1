"""A worker's share of a scenario's users: a fixed number of them, or a stream of arrivals."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import gevent
from gevent.event import AsyncResult, Event
from gevent.lock import Semaphore
from locust import task
from locust.env import Environment
from locust.exception import StopUser

from llmload.errors import UsageError
from llmload.model.author import Author
from llmload.model.workload import Workload
from llmload.runner.floor import LEAD_S, Floor, Seat
from llmload.runner.gate import Opening, Slots
from llmload.runner.messages import Broken, Remark, Stage
from llmload.runner.recorder import Labels
from llmload.runner.user import LLMUser, next_number
from llmload.scenario import arrivals, mix
from llmload.workloads.steady import mid_session

_FLOOD = arrivals.MAX_RATE + 1
_MOST_MISSED = 100_000  # arrivals that a worker stores as unsent
_BACKLOG = (
    f"A worker had over {_MOST_MISSED:,} arrivals still to send when the measured window ended, and only the first of "
    "them are stored as unsent. Lower the rate."
)
_MOST_COUNTED_AT_ONCE = 10_000  # overdue arrivals; more would hold up the reader


class ScenarioUser(LLMUser):
    """Plays the workloads of a scenario."""

    _job: Callable[["ScenarioUser", Seat], None]

    @task
    def play_scenario(self) -> None:
        floor, seat = self._place()
        try:
            self._job(self, seat)
        except StopUser:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
            floor.report(Broken(f"a workload failed: {cause}"))
        floor.leave(seat)
        raise StopUser


class Crowd:
    """Users that Locust itself starts and stops: those of a plain locustfile."""

    def __init__(self, environment: Environment, floor: Floor) -> None:
        self.environment, self.floor = environment, floor

    def prepare(self, stage: Stage) -> None:
        pass

    def stop(self) -> None:
        pass

    @property
    def primed(self) -> bool:
        """Everyone whose request is due at the release has been started."""
        return True

    @property
    def exhausted(self) -> bool:
        """Nobody else will be started."""
        return True

    @property
    def left(self) -> int:
        return len(self.floor.seats)

    def census(self) -> tuple[int, int]:
        return len(self.floor.seats), 0

    def _spawn(self, user_id: int, offset_s: float, job: Callable[[ScenarioUser, Seat], None]) -> Seat:
        assert self.environment.runner
        user = ScenarioUser(self.environment)
        seat = self.floor.sit(user_id, user.start(self.environment.runner.user_greenlets), offset_s)
        user._taken, user._job = (self.floor, seat), job
        return seat


class ClosedLoop(Crowd):
    """Each user plays one workload, conversation after conversation."""

    def __init__(self, environment: Environment, floor: Floor) -> None:
        super().__init__(environment, floor)
        scenario, setup = floor.scenario, floor.setup
        chosen = mix.apportion([workload.weight for workload in scenario.workload])
        self._players: Counter[str] = Counter()
        own = []
        for user, offset_s in enumerate(arrivals.start_offsets(scenario.load)):
            workload = scenario.workload[next(chosen)]
            if user % setup.workers == setup.worker:
                job = partial(self._converse, workload, self._players[workload.label])
                own.append((user, 0.0 if workload.round_count() else offset_s, job))
            self._players[workload.label] += 1
            floor.scene.pause()
        for user, offset_s, job in own:  # only now, since a user needs to know how many play its workload
            self._spawn(user, offset_s, job)
            floor.scene.pause()
        for workload in scenario.workload:
            if not self._players[workload.label]:
                floor.scene.note("mix", f"No user plays {workload.label}: its weight is too small for so few users.")

    def _converse(self, workload: Workload, number: int, user: ScenarioUser, seat: Seat) -> None:
        scene, players = self.floor.scene, self._players[workload.label]
        if self.floor.scenario.load.start == "steady" and not workload.round_count():
            script = mid_session(workload, scene, number)
        else:
            script = workload.conversation(Author(scene, workload.label, number))
        silent = 0
        while True:
            silent = 0 if user._play(workload, number, script) else silent + 1
            if workload.round_count():
                return
            if silent == 1000:
                raise UsageError(f"{workload.label} had nothing to say in 1,000 conversations in a row")
            number = players + (next_number(self.floor, workload.label) if workload.plays_rows() else number)
            script = workload.conversation(Author(scene, workload.label, number))


class _Arrival(NamedTuple):
    user: int
    offset_s: float
    workload: Workload
    number: int


class OpenLoop(Crowd):
    """Every worker walks the whole schedule and takes its turn, so the rate is exact and no server can slow it.

    An arrival is given to an idle user, for its connection, or else to a new one.
    """

    def __init__(self, environment: Environment, floor: Floor) -> None:
        super().__init__(environment, floor)
        cap, setup = floor.scenario.load.max_in_flight, floor.setup
        self._sharers = min(setup.workers, cap or setup.workers)
        if cap and setup.worker < self._sharers:
            floor.slots = Slots(len(range(setup.worker, cap, self._sharers)), floor.recorder.stalls)
        if not cap and floor.scenario.workload[0].brings_schedule():
            self._refuse_a_flood()
        self._played = 0  # by a counted warm-up
        self._idle: list[tuple[Seat, AsyncResult]] = []
        self._dispatcher: gevent.Greenlet | None = None
        self._primed = False
        self._lobby: _Lobby | None = None
        self._stopping = Event()

    def prepare(self, stage: Stage) -> None:
        if self._dispatcher:
            self._dispatcher.kill()
        gevent.killall([seat.greenlet for seat in self.floor.seats])
        for seat in list(self.floor.seats):
            self.floor.leave(seat)
        self._idle.clear()
        self._primed = False
        self._dispatcher = gevent.spawn(self._dispatch, stage, self._played)
        self._played += stage.requests or 0

    def stop(self) -> None:
        """The dispatcher ends by itself, once it has stored the arrivals that are overdue."""
        if not self._dispatcher:
            return
        if self.floor.opening and self.floor.opening.stage.phase == "measure":
            self._stopping.set()
            if self._lobby:
                self._lobby.places.release()
            self._dispatcher.join()
        self._dispatcher.kill()

    @property
    def primed(self) -> bool:
        return self._primed or self.exhausted

    @property
    def exhausted(self) -> bool:
        return not self._dispatcher

    @property
    def left(self) -> int:
        return len(self.floor.seats) + (not self.exhausted)

    def census(self) -> tuple[int, int]:
        held = max(self.floor.slots.waiting, self._lobby.overdue()) if self.floor.slots and self._lobby else 0
        return len(self.floor.seats) - len(self._idle), held

    def _refuse_a_flood(self) -> None:
        scenario = self.floor.scenario
        first_second = itertools.takewhile(lambda arrival: arrival.offset_s < 1, self._schedule())
        if sum(1 for _ in itertools.islice(first_second, min(scenario.load.requests or _FLOOD, _FLOOD))) == _FLOOD:
            raise UsageError(
                f"{scenario.workload[0].label} would start over {arrivals.MAX_RATE:,} conversations in its first "
                "second, which is the limit; lower its speedup, or set load.max_in_flight"
            )

    def _schedule(self) -> Iterator[_Arrival]:
        scenario = self.floor.scenario
        times = scenario.workload[0].schedule(self.floor.scene)
        if times is None:
            times = arrivals.schedule(scenario.load, f"{scenario.seed}/{self.floor.setup.repeat}")
        chosen = mix.apportion([workload.weight for workload in scenario.workload])
        numbers = [itertools.count() for _ in scenario.workload]
        for index, (offset_s, choice) in enumerate(zip(times, chosen, strict=False)):
            yield _Arrival(index, offset_s, scenario.workload[choice], next(numbers[choice]))

    def _share(self, stage: Stage, skip: int) -> Iterator[_Arrival]:
        counted, base_s = 0, 0.0
        for arrival in itertools.islice(self._schedule(), skip, None):
            if skip and arrival.user == skip:
                base_s = arrival.offset_s
            counted += arrival.offset_s - base_s >= stage.warmup_s
            if stage.requests and counted > stage.requests:
                return
            if arrival.user % self._sharers == self.floor.setup.worker:
                yield arrival._replace(offset_s=arrival.offset_s - base_s)

    def _dispatch(self, stage: Stage, skip: int) -> None:
        floor, opened = self.floor, self.floor.gate.opened
        if floor.setup.worker >= self._sharers:
            return
        missed = 0
        try:
            if floor.slots:
                self._lobby = _Lobby(floor.slots.count, self._share(stage, skip), opened)
            for arrival in self._share(stage, skip):
                self._wait_for_turn(arrival, opened)
                opening: Opening | None = opened.value
                if opening and opening.missed(opening.start + arrival.offset_s):
                    if (missed := missed + 1) > _MOST_MISSED:
                        floor.report(Remark("backlog", "invalid", _BACKLOG))
                        return
                    self._record_missed(arrival, opening)
                elif floor.finished or (opening and opening.shut):
                    return
                else:
                    self._start(arrival)
                    floor.scene.pause()
        except UsageError as error:
            floor.report(Broken(f"the schedule could not be read: {error}"))

    def _wait_for_turn(self, arrival: _Arrival, opened: AsyncResult) -> None:
        if arrival.offset_s > LEAD_S:
            self._primed = True
            if (wait_s := opened.get().start + arrival.offset_s - LEAD_S - time.monotonic()) > 0:
                self._stopping.wait(wait_s)
        if self._lobby:
            self._primed |= self._lobby.places.locked()
            self._lobby.places.acquire()

    def _record_missed(self, arrival: _Arrival, opening: Opening) -> None:
        self.floor.never_sent(self._labels(arrival), arrival.user, opening.start + arrival.offset_s, opening)
        if self._lobby:
            self._lobby.leave()
        with opening.awaited():
            self.floor.scene.pause()

    def _labels(self, arrival: _Arrival) -> Labels:
        workload, number = arrival.workload, arrival.number
        return self.floor.labels(workload.label, number, mix.pick(workload.model, number))

    def _start(self, arrival: _Arrival) -> None:
        if self._idle:
            seat, call = self._idle.pop()
            call.set(arrival)
        else:
            seat = self._spawn(arrival.user, arrival.offset_s, partial(self._serve, arrival))
        seat.user, seat.offset_s, seat.unsent = arrival.user, arrival.offset_s, self._labels(arrival)
        seat.due = seat.pause_s = seat.failures = 0

    def _serve(self, arrival: _Arrival, user: ScenarioUser, seat: Seat) -> None:
        def entered() -> None:
            seat.on_entry = None
            if self._lobby:
                self._lobby.leave()

        while True:
            seat.on_entry = entered
            seat.session.forget()
            workload, number = arrival.workload, arrival.number
            if not user._play(
                workload, number, workload.conversation(Author(self.floor.scene, workload.label, number))
            ):
                seat.enter()
            call = AsyncResult()
            self._idle.append((seat, call))
            arrival = seat.wait(call)


class _Lobby:
    """Under `max_in_flight`, only so many arrivals wait as connected users. The rest wait in the schedule."""

    def __init__(self, places: int, arrivals: Iterator[_Arrival], opened: AsyncResult) -> None:
        self.places = Semaphore(places)
        self._arrivals, self._opened = arrivals, opened
        self._next = next(arrivals, None)
        self._overdue = 0

    def leave(self) -> None:
        self._overdue -= 1
        self.places.release()

    def overdue(self) -> int:
        if self._opened.ready() and not self._opened.get().shut:
            now_s = time.monotonic() - self._opened.get().start
            for _ in range(_MOST_COUNTED_AT_ONCE):
                if not self._next or self._next.offset_s > now_s:
                    break
                self._overdue += 1
                self._next = next(self._arrivals, None)
        return max(0, self._overdue)


def gather(environment: Environment, floor: Floor) -> Crowd:
    if not floor.scenario.workload:
        return Crowd(environment, floor)
    return (OpenLoop if floor.open_loop else ClosedLoop)(environment, floor)
