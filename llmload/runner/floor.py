"""One cell on one worker: when each user's request may go, and in which phase."""

import math
import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gevent
from gevent.event import AsyncResult
from locust.env import Environment
from locust.exception import StopUser

from llmload.client.client import Call, Session, open_client
from llmload.errors import UsageError
from llmload.model.turn import Reply, Turn
from llmload.runner.counters import Tickets
from llmload.runner.gate import Gate, Opening, Slots
from llmload.runner.interim import registry
from llmload.runner.messages import Remark, Report, Setup, Stage
from llmload.runner.recorder import Flight, Labels, Ready, Recorder
from llmload.runner.scenes import scene_for
from llmload.scenario import loader

LEAD_S = 0.25  # a request is connected and encoded this long before it is due
_LONGEST_BACKOFF_S = 2.0
_STOP_S = 5.0
_HARMLESS = ("scaled_down", "scripted_calls")  # of the kinds of note that workloads make


@dataclass(eq=False)
class Seat:
    """One user's place on the floor."""

    user: int
    greenlet: gevent.Greenlet
    session: Session
    offset_s: float = 0.0  # its first request is due this long after the release
    due: float = 0.0
    pause_s: float = 0.0
    failures: int = 0  # in a row
    waiting_for: AsyncResult | None = None
    resting: bool = False
    unsent: Labels | None = None  # of its next request, until that is in the recorder's hands
    on_entry: Callable[[], None] | None = None
    called: AsyncResult = field(default_factory=AsyncResult)  # to build

    def wait(self, result: AsyncResult) -> Any:
        self.waiting_for = result
        return result.get()

    def think(self, early_s: float = LEAD_S) -> None:
        """Sit out the pause that is owed, but for the time that it takes to get a request ready."""
        if self.pause_s:
            self.due = (self.due or time.monotonic()) + self.pause_s
            self.pause_s = 0.0
            self.rest(self.due - early_s)

    def due_in(self, opening: Opening) -> float:
        return max(self.due, opening.start + self.offset_s + opening.delays_s.get(self.user, 0.0))

    def enter(self) -> None:
        self.offset_s, self.unsent = 0.0, None
        if self.on_entry:
            self.on_entry()

    def rest(self, until: float) -> None:
        if (seconds := until - time.monotonic()) > 0:
            self.resting = True
            gevent.sleep(seconds)
            self.resting = False

    @property
    def parked(self) -> bool:
        return self.waiting_for is not None and not self.waiting_for.ready()


class Floor:
    def __init__(self, environment: Environment, setup: Setup, report: Callable[[Report], None], origin: float) -> None:
        self.setup = setup
        self.scenario = loader.from_plain(setup.scenario, registry())
        self.report = report
        self.open_loop = bool(self.scenario.workload) and not self.scenario.load.users
        self.scene = scene_for(self.scenario, setup.preflight, self.name, self._note, self._tally)
        self.client = open_client(
            self.scenario.target, setup.preflight, protocol=registry().protocols[self.scenario.target.endpoint]
        )
        self.tickets = Tickets(report)
        self.recorder = Recorder(environment, setup, report, origin, self.scenario.store_text)
        self.gate = Gate()
        self.seats: set[Seat] = set()
        self.slots: Slots | None = None
        self.opening: Opening | None = None  # the latest
        self.building = True
        self.finished = False
        self._requests = 0
        self._noted: set[tuple[str, str]] = set()
        self._tallies: Counter[tuple[str, str]] = Counter()

    @property
    def name(self) -> str:
        """Unique to this playing of this cell."""
        return f"{self.setup.run_id}-{self.setup.cell}"

    def labels(self, workload: str, number: int, model: str | None) -> Labels:
        """For the first turn of a conversation."""
        return Labels(workload, f"{self.name}-{workload}-{number}", 1, model or self.setup.preflight.model)

    def sit(self, user: int, greenlet: gevent.Greenlet, offset_s: float = 0.0) -> Seat:
        seat = Seat(user, greenlet, self.client.session(), offset_s)
        self.seats.add(seat)
        return seat

    def leave(self, seat: Seat) -> None:
        self.seats.discard(seat)
        seat.session.close()

    def all_waiting(self, or_resting: bool = False) -> bool:
        return all(seat.parked or (or_resting and seat.resting) for seat in self.seats)

    def request(self, seat: Seat, turn: Turn, labels: Labels) -> Reply:
        if self.finished:
            raise StopUser
        if turn.build and (self.open_loop or not self.scenario.workload):
            raise UsageError(
                f"{labels.workload} has a turn with build=True, but only a scenario with load.users has a build phase; "
                "run it that way, or send the turn without `build`"
            )
        if turn.build and self.building:
            seat.wait(seat.called)
            return self._fly(seat, Flight(self._prepare(seat, turn, labels), "build", time.monotonic()))
        if seat.failures and not (self.opening and self.opening.stage.unison):
            backoff_s = min(0.1 * 2 ** min(seat.failures, 10), _LONGEST_BACKOFF_S) * random.uniform(0.5, 1)
            seat.pause_s = max(seat.pause_s, backoff_s)
        if self.building:  # a pause before the first release counts from it, or all users would start as a herd
            seat.offset_s, seat.pause_s = seat.offset_s + seat.pause_s, 0.0
        seat.unsent = labels
        seat.think()
        while True:
            seat.wait(self.gate.preparing)
            ready = self._prepare(seat, turn, labels)
            opening: Opening = seat.wait(self.gate.opened)
            if opening.stage.unison and seat.user not in opening.delays_s:
                continue
            due = seat.due_in(opening)
            if seat.offset_s and due - time.monotonic() > 2 * LEAD_S:
                seat.rest(due - LEAD_S)
            elif reply := self._enter(seat, ready, opening, due):
                return reply

    def release(self, stage: Stage, start: float) -> None:
        self.opening = Opening.at(start, stage, self.open_loop)
        self.gate.opened.set(self.opening)
        if stage.unison:
            self.gate.close()

    def shut(self, early: bool = False) -> None:
        """A stage that has had all of its requests owes no more. One that ends early owes those that are overdue."""
        self.gate.close()
        if self.opening and not self.opening.shut:
            self.opening.shut = True
            self.opening.owed_limit = time.monotonic() if early else -math.inf

    def never_sent(self, labels: Labels, user: int, due: float, opening: Opening) -> None:
        held_s = self.slots.held_s(due, opening.owed_until) if self.slots else 0.0
        self.recorder.never_sent(labels, user, due, opening, held_s)

    def finish(self) -> None:
        """Cut what is in flight. `close` follows."""
        self.finished = True
        self.shut(early=True)
        self.recorder.cut_all()
        for seat in self.seats:
            if seat.unsent and self.opening:
                self.never_sent(seat.unsent, seat.user, seat.due_in(self.opening), self.opening)
            seat.unsent = None

    def close(self) -> None:
        with gevent.Timeout(_STOP_S, False):  # a user's own on_stop may take any time
            gevent.killall([seat.greenlet for seat in self.seats])
        self.client.close()
        self.recorder.close()
        for (kind, text), times in self._tallies.items():
            self.report(Remark(kind, "warning", text, times))

    def _enter(self, seat: Seat, ready: Ready, opening: Opening, due: float) -> Reply | None:
        """None if the stage takes no more requests."""
        if not self.slots:
            return self._admit(seat, ready, opening, due, 0.0)
        in_time = due < opening.end
        with opening.awaited(in_time):
            seat.rest(due)
            held_s = self.slots.acquire(due, give_up=opening.end if in_time else math.inf)
        if held_s is None:
            return self._give_up(seat, opening, due)
        try:
            return self._admit(seat, ready, opening, due, held_s)
        finally:
            self.slots.release()

    def _admit(self, seat: Seat, ready: Ready, opening: Opening, due: float, held_s: float) -> Reply | None:
        if opening.owes(due) and opening.missed(due):
            return self._give_up(seat, opening, due)
        phase = "measure" if opening.owes(due) else opening.phase_at(max(due, time.monotonic()))
        own = phase == opening.stage.phase
        with opening.awaited(own):
            if opening.shut or (own and opening.stage.requests and self.tickets.take(phase) is None):
                if opening is self.opening:
                    self.shut()
                return None
            if self.finished:  # while it waited for its ticket
                raise StopUser
            seat.enter()
            return self._fly(seat, Flight(ready, phase, due, opening, held_s))

    def _give_up(self, seat: Seat, opening: Opening, due: float) -> Reply:
        if self.finished:
            raise StopUser
        assert seat.unsent
        self.never_sent(seat.unsent, seat.user, due, opening)
        seat.enter()
        seat.due = max(due, opening.owed_until)
        return Reply(status="cut")

    def _prepare(self, seat: Seat, turn: Turn, labels: Labels) -> Ready:
        self._requests += 1
        request_id = f"{self.name}-{self.setup.worker}-{self._requests}"
        call: Call = seat.session.prepare(
            turn, model=labels.model, request_id=request_id, conversation=labels.conversation, user=seat.user
        )
        return Ready(call, turn, labels, request_id, seat.user)

    def _fly(self, seat: Seat, flight: Flight) -> Reply:
        call = flight.ready.call
        self.recorder.begin(flight)
        try:
            if flight.opening and flight.opening.stage.unison:
                self.client.send_in_order(call, flight.due)
            else:
                call.send(flight.due if flight.due > time.monotonic() else None)
            call.wait()
        finally:  # Locust stops a user with GreenletExit
            self.recorder.end(flight)
        if self.finished:
            raise StopUser
        seat.due = call.timing.ended
        seat.failures = 0 if call.reply.ok else seat.failures + 1
        return call.reply

    def _note(self, kind: str, text: str) -> None:
        if (kind, text) not in self._noted:
            self._noted.add((kind, text))
            self.report(Remark(kind, "info" if kind in _HARMLESS else "warning", text))

    def _tally(self, kind: str, text: str) -> None:
        self._tallies[kind, text] += 1
