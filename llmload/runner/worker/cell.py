"""One cell on one worker: it takes each user's request through the barrier, the client and the recorder."""

import dataclasses
import math
from collections.abc import Callable

import gevent

from llmload.errors import UsageError, cause_of
from llmload.model.author import Author
from llmload.model.turn import Reply
from llmload.model.workload import Script, Workload
from llmload.runner import messages
from llmload.runner.load.model import LONGEST_RETRY_AFTER_S, LoadModel, UserStart
from llmload.runner.load.stage import ActiveStage, Stage
from llmload.runner.scene import scene_for
from llmload.runner.worker.backlog import Backlog
from llmload.runner.worker.barrier import StageBarrier
from llmload.runner.worker.host import Host
from llmload.runner.worker.player import Player
from llmload.runner.worker.recorder import Recorder
from llmload.runner.worker.request import Request
from llmload.runner.worker.tickets import Tickets
from llmload.runner.worker.user import LEAD_S, UserState
from llmload.scenario import mix

_STOP_S = 5.0  # a user's own on_stop may take any time


class CellFinished(Exception):
    """Ends a user."""


class WorkerCell:
    """As it is, it serves a plain locustfile, whose users Locust starts. Its subclasses start a scenario's."""

    def __init__(self, setup: messages.Setup, model: LoadModel, host: Host) -> None:
        self._setup, self._model, self._host, self._clock = setup, model, host, host.clock
        target, registry = model.scenario.target, host.registry()
        self._client = host.connect(target, setup.preflight, protocol=registry.protocols[target.endpoint])
        self._recorder = Recorder(setup, model, host, self._count_users_and_held, self._client.attend)
        self._to_write = Backlog(self._clock, self._client.attend)  # conversations, ahead of their time
        scene = scene_for(model.scenario, setup.preflight, registry, setup.name, host.clock)
        self.scene = dataclasses.replace(scene, note=self._recorder.note, tally=self._recorder.tally)
        self.finished = False
        self._tickets = Tickets(host.report)
        self._barrier = StageBarrier()
        self._users: set[UserState] = set()
        self._stage: Stage | None = None  # the latest that was prepared
        self._active: ActiveStage | None = None  # the latest that was released
        self._building = True
        self._requests = 0

    # The master's orders, as they follow one another.

    def set_up(self) -> int:
        """Returns how many users want to build a history."""
        for workload in self._model.scenario.workload:
            workload.prepare(self.scene)
        self._start_users()
        self._clock.wait_for(lambda: all(user.waiting or user.sleeping for user in self._users))
        return sum(user.wants_to_build for user in self._users)

    def handle(self, order: messages.CellOrder) -> float | None:
        match order:
            case messages.Grant():
                self._tickets.receive(order)
            case messages.Build(user_id):
                self._build(user_id)
            case messages.HasUser(user_id):
                return int(any(user.id == user_id for user in self._users))
            case messages.Prepare(stage):
                return self._prepare(stage)
            case messages.Release(start_s) if self._stage:
                self._active = ActiveStage(self._stage, self._clock.origin + start_s)
                self._barrier.open(self._active)
            case messages.Settle() if self._active:
                return self._settle(self._active) - self._clock.origin
            case messages.EndAt(end_s) if self._active:
                self._active.end_at(self._clock.origin + end_s)
            case messages.CloseStage(early):
                self._close_stage(early)
        return None

    def _build(self, user_id: int) -> None:
        if user := next((user for user in self._users if user.id == user_id and user.wants_to_build), None):
            user.build_turn.set()
            self._clock.wait_for(
                lambda: all(each.waiting or each.sleeping for each in self._users if each.id == user_id)
            )

    def _prepare(self, stage: Stage) -> int:
        """Returns, once the first requests are ready, how many users are left."""
        self._stage = stage
        self._barrier.prepare()
        self._clock.wait_for(lambda: all(user.waiting or (user.sleeping and not stage.unison) for user in self._users))
        if self._building:
            self._building = False
            self._client.settle()
        return len(self._users)

    def _settle(self, active: ActiveStage) -> float:
        """Returns, once the stage has nothing more to send or to wait for, when its last request ended."""
        self._clock.wait_for(
            lambda: not active.unsettled and (active.closed or self._clock.now() >= active.end or self._is_idle())
        )
        self._recorder.flush()
        return self._recorder.last_end

    def _close_stage(self, early: bool = False) -> None:
        """A stage that has had all of its requests owes no more. One that ends early owes those that are overdue."""
        self._barrier.close()
        if self._active:
            self._active.close(owed_until=self._clock.now() if early else -math.inf)

    def finish(self) -> None:
        if self.finished:
            return
        self.finished = True
        self._close_stage(early=True)
        self._recorder.cut_all()
        self._record_unsent()
        with self._clock.until(self._clock.now() + _STOP_S):
            gevent.killall([user.greenlet for user in self._users])
        self._to_write.stop()
        self._client.close()
        self._recorder.close()

    # What users call.

    def add_user(self, user_id: int, greenlet: gevent.Greenlet, offset_s: float = 0.0) -> UserState:
        user = UserState(user_id, self._client.session(), greenlet, self._clock, offset_s)
        self._users.add(user)
        return user

    def remove_user(self, user: UserState) -> None:
        self._users.discard(user)
        user.session.close()
        if user.parent:
            user.parent.subagents.discard(user)

    def start_subagent(self, parent: UserState, job: Callable[[], None]) -> UserState:
        def run() -> None:
            try:
                self._guarded(job)
            finally:
                self.remove_user(user)
                user.ended.set()

        self._stop_if_finished()
        user = parent.subagent(self._client.session(), gevent.spawn(run))
        self._users.add(user)
        return user

    def wait_for_subagents(self, user: UserState, subagents: list[UserState]) -> None:
        user.wait_for(subagents)
        self._stop_if_finished()

    def next_number(self, counter: str) -> int:
        """Of those that all workers count together."""
        number = self._tickets.take(f"number of {counter}")
        assert number is not None  # only counters of requests have a limit
        return number

    def fail(self, reason: str) -> None:
        self._host.report(messages.Broken(reason))

    def new_request(self, user_id: int, workload: str, number: int, model: str | None, turn_number: int = 1) -> Request:
        """For conversation `number` of the workload."""
        return Request(
            user=user_id,
            workload=workload,
            conversation=f"{self._setup.name}-{workload}-{number}",
            model=model or self._setup.preflight.model,
            turn_number=turn_number,
        )

    def player(self, user: UserState, workload: Workload, number: int, script: Script | None = None) -> Player:
        """Of conversation `number`, from its start unless `script` is given."""
        script = script or workload.conversation(Author(self.scene, workload.label, number))
        labels = self.new_request(user.id, workload.label, number, mix.pick(workload.model, number))
        return Player(self, user, workload, labels, script)

    def encode(self, user: UserState, request: Request) -> None:
        """`send` does this, if it has not been done."""
        if not request.id:
            self._requests += 1
            request.id = f"{self._setup.name}-{self._setup.worker}-{self._requests}"
            request.call = user.session.prepare(
                request.turn,
                model=request.model,
                request_id=request.id,
                conversation=request.conversation,
                user=user.id,
            )

    def send(self, user: UserState, request: Request) -> Reply:
        """Waits until a stage takes the request, and then for its reply. Raises CellFinished."""
        self._stop_if_finished()
        turn = request.turn
        if turn.build and not self._model.scenario.load.users:
            raise UsageError(
                f"{request.workload} has a turn with build=True, but only a scenario with load.users has a build "
                "phase; run it that way, or send the turn without `build`"
            )
        if turn.build and self._building:
            user.wait(user.build_turn)
            self.encode(user, request)
            request.call.connect()
            request.due = self._clock.now()
            return self._transmit(user, request)
        if user.failures:
            user.pause_s = max(user.pause_s, self._model.backoff_s(user.failures, user.retry_at - user.ready))
        if self._building:  # a pause before the first release counts from it, or all users would start at once
            user.offset_s += user.pause_s
            user.pause_s = 0.0
        user.take_pause()
        while True:
            user.wait(self._barrier.preparing)
            self.encode(user, request)
            request.call.connect(sends_at_once=self._sends_at_once(user))
            active: ActiveStage = user.wait(self._barrier.opened)
            if (first_moment := self._model.first_moment(active, user.id)) is None:
                continue
            request.active, request.due = active, max(user.ready, first_moment + user.offset_s)
            if user.offset_s and request.due - self._clock.now() > 2 * LEAD_S:
                user.sleep_until(request.due - LEAD_S)
            elif reply := self._admit(user, request, active):
                return reply

    # What subclasses change.

    def _start_users(self) -> None:
        pass

    def _is_idle(self) -> bool:
        """Nobody will send anything more in this stage."""
        return all(user.waiting for user in self._users)

    def _sends_at_once(self, user: UserState) -> bool:
        return False

    def _count_users_and_held(self) -> tuple[int, int]:
        """The users, and the requests that are held back."""
        return sum(not user.parent for user in self._users), 0

    def _record_unsent(self) -> None:
        pass

    def _admit(self, user: UserState, request: Request, active: ActiveStage) -> Reply | None:
        """None if the stage takes no more requests."""
        request.phase = self._model.phase(active, request.due, max(request.due, self._clock.now()))
        in_own_phase = request.phase == active.stage.phase
        with active.unsettled_if(in_own_phase):
            if active.closed or (in_own_phase and active.stage.requests and self._tickets.take(request.phase) is None):
                if active is self._active:
                    self._close_stage()
                return None
            self._stop_if_finished()  # while it waited for its ticket
            self._on_admitted(user)
            return self._transmit(user, request)

    def _on_admitted(self, user: UserState) -> None:
        user.offset_s = 0.0

    # Steps.

    def _start_user(self, start: UserStart, job: Callable[[UserState, UserStart], None]) -> UserState:
        def run() -> None:
            self._guarded(lambda: job(user, start))
            if not self.finished:
                self.remove_user(user)

        user = self.add_user(start.user, self._host.start_user(run), start.offset_s)
        return user

    def _guarded(self, job: Callable[[], None]) -> None:
        try:
            job()
        except CellFinished:
            pass
        except Exception as error:
            self.fail(f"a workload failed: {cause_of(error)}")

    def _stop_if_finished(self) -> None:
        if self.finished:
            raise CellFinished

    def _transmit(self, user: UserState, request: Request) -> Reply:
        if user.leaving:
            raise CellFinished
        call, user.sending = request.call, True
        self._recorder.begin(request)
        try:
            if request.active and request.active.stage.unison:
                call.send_in_order(request.due)
            else:
                call.send(request.due if request.due > self._clock.now() else None)
            call.wait()
        finally:  # Locust stops a user with GreenletExit
            user.sending = False
            self._recorder.end(request)
        if self.finished or user.leaving:
            raise CellFinished
        user.ready = call.timing.ended
        user.failures = 0 if call.reply.ok else user.failures + 1
        if call.timing.retry_after_s:
            self._stay_away(user, call.timing.retry_after_s)
        return call.reply

    def _stay_away(self, user: UserState, asked_s: float) -> None:
        user.retry_at = user.ready + min(asked_s, LONGEST_RETRY_AFTER_S)
        self._recorder.note_retry_at(user.retry_at)
        limit = f" (at most {LONGEST_RETRY_AFTER_S:g} s)" if asked_s > LONGEST_RETRY_AFTER_S else ""
        self._recorder.tally("retry_after", f"a refusal had a Retry-After{limit}, so {self._model.after_retry_after}")
