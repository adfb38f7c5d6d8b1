"""A worker's share of an open loop's arrivals. Each that is due in the measured window is sent, or stored as unsent."""

import math
from collections.abc import Iterator
from functools import partial

import gevent
from gevent.event import AsyncResult, Event

from llmload.errors import UsageError
from llmload.model.turn import Reply
from llmload.runner.load.model import UserStart
from llmload.runner.load.open_loop import OpenLoop
from llmload.runner.load.stage import ActiveStage, Stage
from llmload.runner.messages import Remark
from llmload.runner.worker.cell import WorkerCell
from llmload.runner.worker.in_flight import InFlightLimit
from llmload.runner.worker.request import Request
from llmload.runner.worker.user import LEAD_S, UserState
from llmload.scenario import mix

_MOST_MISSED = 100_000  # arrivals that a worker stores as unsent
_BACKLOG = (
    f"A worker had over {_MOST_MISSED:,} arrivals still to send when the measured window ended, and only the first of "
    "them are stored as unsent. Lower the rate."
)


class OpenLoopCell(WorkerCell):
    """A dispatcher gives each arrival, just before it is due, to an idle user, for its connection, or to a new one."""

    _model: OpenLoop
    _dispatcher: gevent.Greenlet | None = None  # false once it has ended. What follows belongs to its stage.
    _limit: InFlightLimit | None = None
    _idle: list[tuple[UserState, AsyncResult]]
    _unsent: dict[UserState, Request]  # each user's next request, until it is admitted
    _queued: set[UserState]  # those that have a place in the limit's queue
    _ready_for_release: Event  # everyone who is due at the release has been started
    _finishing: Event

    def _start_users(self) -> None:
        self._model.check_first_second(self.scene)

    def _prepare(self, stage: Stage) -> int:
        """A dispatcher that has more arrivals counts as a user."""
        if self._dispatcher:
            self._dispatcher.kill()
        gevent.killall([user.greenlet for user in self._users])
        for user in list(self._users):
            self.remove_user(user)
        self._idle, self._unsent, self._queued = [], {}, set()
        self._ready_for_release, self._finishing = Event(), Event()
        arrivals = partial(self._model.arrivals, self.scene, stage, self._setup.worker, self._setup.workers)
        if count := self._model.in_flight_limit(self._setup.worker, self._setup.workers):
            self._limit = InFlightLimit(count, arrivals(), self._clock, self._recorder.stalls)
        self._barrier.prepare()  # only now, or the last stage's users would connect again
        self._dispatcher = gevent.spawn(self._dispatch, arrivals(), self._barrier.opened)
        gevent.wait([self._ready_for_release, self._dispatcher], count=1)
        return super()._prepare(stage) + (1 if self._dispatcher else 0)

    def send(self, user: UserState, request: Request) -> Reply:
        self._unsent[user] = request
        return super().send(user, request)

    def wait_for_subagents(self, user: UserState, subagents: list[UserState]) -> None:
        self._on_admitted(user)  # an arrival that begins with sub-agents owes no request of its own yet
        super().wait_for_subagents(user, subagents)

    def _dispatch(self, arrivals: Iterator[UserStart], opened: AsyncResult) -> None:
        missed = 0
        try:
            for arrival in arrivals:
                self._wait_for_turn(arrival, opened)
                active: ActiveStage | None = opened.value
                if active and self._model.missed(active, active.start + arrival.offset_s, self._clock.now()):
                    missed += 1
                    if missed > _MOST_MISSED:
                        self._host.report(Remark("backlog", "invalid", _BACKLOG))
                        return
                    self._store_unsent(self._first_request(arrival), active, active.start + arrival.offset_s)
                    self._leave_queue()
                    with active.unsettled_if(True):
                        self.scene.pause()
                elif self.finished or (active and active.closed):
                    return
                else:
                    self._start(arrival)
                    self.scene.pause()
        except UsageError as error:
            self.fail(f"the schedule could not be read: {error}")

    def _wait_for_turn(self, arrival: UserStart, opened: AsyncResult) -> None:
        if arrival.offset_s > LEAD_S:
            self._ready_for_release.set()
            if (turn := opened.get().start + arrival.offset_s - LEAD_S) > self._clock.now():
                with self._clock.until(turn):
                    self._finishing.wait()
        if self._limit:
            self._limit.join_queue(before_waiting=self._ready_for_release.set)

    def _first_request(self, arrival: UserStart) -> Request:
        workload, number = arrival.workload, arrival.conversation
        return self.new_request(arrival.user, workload.label, number, mix.pick(workload.model, number))

    def _start(self, arrival: UserStart) -> None:
        if self._idle:
            user, next_arrival = self._idle.pop()
            user.become(arrival.user, arrival.offset_s)
            next_arrival.set(arrival)
        else:
            user = self._start_user(arrival, self._play_arrivals)
        self._unsent[user] = self._first_request(arrival)
        self._queued.add(user)

    def _play_arrivals(self, user: UserState, arrival: UserStart) -> None:
        while True:
            if not self.player(user, arrival.workload, arrival.conversation).play():
                self._on_admitted(user)
            next_arrival = AsyncResult()
            self._idle.append((user, next_arrival))
            arrival = user.wait(next_arrival)

    def _admit(self, user: UserState, request: Request, active: ActiveStage) -> Reply | None:
        if not (limit := self._limit):
            return self._admit_in_time(user, request, active)
        in_window = request.due < active.end
        with active.unsettled_if(in_window):
            user.sleep_until(request.due)
            held_s = limit.acquire(request.due, give_up=active.end if in_window else math.inf)
        if held_s is None:
            return self._give_up(user, request, active)
        try:
            request.held_s = held_s
            return self._admit_in_time(user, request, active)
        finally:
            limit.release()

    def _admit_in_time(self, user: UserState, request: Request, active: ActiveStage) -> Reply | None:
        if self._model.owes(active, request.due) and self._model.missed(active, request.due, self._clock.now()):
            return self._give_up(user, request, active)
        return super()._admit(user, request, active)

    def _give_up(self, user: UserState, request: Request, active: ActiveStage) -> Reply:
        self._stop_if_finished()
        self._store_unsent(request, active, request.due)
        self._on_admitted(user)
        user.ready = max(request.due, active.owed_until)
        return Reply(status="cut")

    def _on_admitted(self, user: UserState) -> None:
        super()._on_admitted(user)
        self._unsent.pop(user, None)
        if user in self._queued:
            self._queued.remove(user)
            self._leave_queue()

    def _leave_queue(self) -> None:
        if self._limit:
            self._limit.leave_queue()

    def _store_unsent(self, request: Request, active: ActiveStage, due: float) -> None:
        request.active, request.due = active, due
        request.held_s = self._limit.held_s(due, active.owed_until) if self._limit else 0.0
        self._recorder.never_sent(request)

    def _record_unsent(self) -> None:
        if self._dispatcher is None:
            return
        if active := self._active:
            for user, request in self._unsent.items():
                self._store_unsent(request, active, max(user.ready, active.start + user.offset_s))
            if active.stage.phase == "measure":  # the dispatcher ends once it has stored the overdue arrivals
                self._finishing.set()
                self._leave_queue()
                self._dispatcher.join()
        self._dispatcher.kill()

    def _is_idle(self) -> bool:
        return not self._dispatcher and super()._is_idle()

    def _count_users_and_held(self) -> tuple[int, int]:
        if self._dispatcher is None:
            return 0, 0
        held = self._limit.held(self._barrier.opened.value) if self._limit else 0
        return super()._count_users_and_held()[0] - len(self._idle), held
