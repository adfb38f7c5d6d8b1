"""Leads the workers through the phases of one cell."""

import itertools
import math

import gevent
from gevent.event import Event
from msgspec.structs import replace

from llmload.model.settings import CountedWarmup, Scenario
from llmload.runner.counters import Counters
from llmload.runner.crew import Crew, Worker
from llmload.runner.journal import Journal, Span
from llmload.runner.messages import Build, EndAt, Finish, HasUser, Prepare, Pulse, Release, Settle, Setup, Shut, Stage
from llmload.workloads.order import ReleaseOrder, release_orders

_NOTICE_S = 0.1  # for a release to reach every user
_NOTICE_A_USER_S = 50e-6
_REST_AFTER_ERRORS_S = 1.0


class Conductor:
    """`play` may be killed at any point. `drain`, if there is time, and then `finish` always follow it."""

    def __init__(self, crew: Crew, journal: Journal, scenario: Scenario, setup: Setup) -> None:
        self.scenario = scenario
        self.rounds = max((workload.round_count() or 0 for workload in scenario.workload), default=0)
        self.released = Event()
        self.measure_s: float | None = None  # when measuring began
        self._crew, self._journal, self._setup = crew, journal, setup
        self._stage: Stage | None = None
        self._start_s = 0.0
        self._end_s: float | None = None  # of the open span, if its last request has ended
        (order,) = release_orders(scenario.workload)
        self._order = ReleaseOrder(order, scenario.load.users or 0, f"{scenario.seed}/{setup.repeat}")
        self._warmup_rounds = itertools.count(1)
        crew.counters = Counters()
        for worker in crew.workers:
            worker.pulse = Pulse()

    @property
    def errors(self) -> int:
        return sum(worker.pulse.errors for worker in self._crew.workers)

    def play(self) -> None:
        load = self.scenario.load
        self._crew.set_clocks(self._journal.origin)
        if sum(self._crew.ask(self._setup_for)):
            self._build()
        warmup_s = 0.0
        if isinstance(load.warmup, CountedWarmup):
            self._play_warmup(load.warmup.requests)
        else:
            warmup_s = load.warmup
        if self.rounds:
            self._play_rounds(warmup_s)
        else:
            duration_s = load.duration or math.inf
            self._play_through(Stage(phase="measure", warmup_s=warmup_s, duration_s=duration_s, requests=load.requests))

    def admit(self, worker: Worker) -> None:
        """Bring a late worker into a plain Locust run, which gives it users."""
        self.released.wait()
        assert self._stage
        self._crew.set_clocks(self._journal.origin, [worker])
        self._crew.ask(self._setup_for, [worker])
        self._crew.ask(Prepare(self._stage), [worker])
        self._crew.tell(Release(self._start_s), [worker])

    def drain(self, keep_load: bool) -> None:
        """After a stop: let the measured requests end."""
        stage, span = self._stage, self._journal.span
        if not keep_load:
            self._crew.tell(Shut(early=True))
        if not stage or not span or span.phase not in ("measure", "drain"):
            return
        if span.phase == "measure" and not stage.unison and not stage.requests:
            end_s = max(self._journal.now_s(), self._start_s)
            self._crew.tell(EndAt(end_s))
            self._journal.flow_into("drain", end_s)
        self._settle_by(self._journal.now_s() + self.scenario.load.drain)

    def finish(self) -> None:
        self._crew.ask(Finish())
        self._close()

    def _setup_for(self, worker: Worker) -> Setup:
        return replace(self._setup, worker=worker.index)

    def _build(self) -> None:
        self._journal.sample(Span("build"), "start", idle=True)
        self._journal.open(Span("build"), self._journal.now_s())
        for user in range(self.scenario.load.users or 0):
            self._crew.ask(Build(user), [self._worker_of(user)])
        self._close()

    def _worker_of(self, user: int) -> Worker:
        return self._crew.workers[user % len(self._crew.workers)]

    def _play_warmup(self, requests: int) -> None:
        stage = Stage(phase="warmup", requests=requests, unison=bool(self.rounds))
        while not self._crew.counters.used_up("warmup") and self._play_stage(stage) and stage.unison:
            pass

    def _play_rounds(self, warmup_s: float) -> None:
        load = self.scenario.load
        self._journal.note("release_order", self._order.describe(), "info")
        warm_s = self._journal.now_s() + warmup_s
        while self._journal.now_s() < warm_s and self._play_stage(Stage(phase="warmup", unison=True)):
            pass
        end_s = self._journal.now_s() + (load.duration or math.inf)
        for number in itertools.count(1) if load.duration or load.requests else range(1, self.rounds + 1):
            stage = Stage(phase="measure", unison=True, round=number, requests=load.requests)
            if not self._play_stage(stage, end_s + load.drain):
                return
            if self._journal.now_s() >= end_s or self._crew.counters.used_up("measure"):
                return

    def _play_stage(self, stage: Stage, cut_s: float = math.inf) -> bool:
        """From idle to idle. False if nobody was left to play it, or if it has to be cut."""
        errors = self.errors
        if stage.unison:
            stage = replace(stage, senders=self._next_senders(stage))
        if not self._release(stage) or not self._settle_by(cut_s):
            return False
        self._close()
        if stage.unison and self.errors > errors:
            gevent.sleep(_REST_AFTER_ERRORS_S)  # rounds must not spin on a dead server
        return True

    def _next_senders(self, stage: Stage) -> tuple[int, ...]:
        """If the requests that are left do not go round, the first users in the order get them."""
        users = self._order.users(f"round {stage.round}" if stage.round else f"warm-up {next(self._warmup_rounds)}")
        if stage.requests and (left := stage.requests - self._crew.counters.taken(stage.phase)) < len(users):
            present = (user for user in users if any(self._crew.ask(HasUser(user), [self._worker_of(user)])))
            users = list(itertools.islice(present, left))
        self._order.sent(users)
        return tuple(users)

    def _play_through(self, stage: Stage) -> None:
        if not self._release(stage):
            return
        if not self.scenario.workload:
            Event().wait()  # until Locust stops the test
        if stage.warmup_s:
            self.measure_s = self._start_s + stage.warmup_s
            if self._settle_by(self.measure_s):
                return
            self._journal.flow_into("measure", self.measure_s)
        end_s = self._start_s + stage.warmup_s + stage.duration_s
        if self._settle_by(end_s) and self._journal.now_s() < end_s:
            assert self._end_s is not None
            self._crew.tell(EndAt(self._end_s))  # requests of the warm-up may still be streaming
            if end_s < math.inf or (stage.requests and not self._crew.counters.used_up("measure")):
                asked = "load.requests" if stage.requests else "load.duration"
                self._journal.note("ended_early", f"The workload had nothing more to send before {asked} was reached.")
            return
        self._end_s = None
        self._journal.flow_into("drain", end_s)
        self._settle_by(end_s + self.scenario.load.drain)

    def _release(self, stage: Stage) -> bool:
        span = Span("warmup" if stage.warmup_s else stage.phase, stage.round)
        self._journal.sample(span, "start", idle=True)
        self._crew.set_clocks(self._journal.origin)
        if stage.requests:
            self._crew.counters.limits[stage.phase] = stage.requests
        users = self._crew.ask(Prepare(stage))
        if self.scenario.workload and not sum(users):
            return False
        slowest_s = max(worker.round_trip_s for worker in self._crew.workers)
        notice_s = _NOTICE_S + slowest_s + _NOTICE_A_USER_S * max(users, default=0) if self.scenario.workload else 0
        self._stage, self._start_s = stage, self._journal.now_s() + notice_s
        if span.phase == "measure" and self.measure_s is None:
            self.measure_s = self._start_s
        self._crew.tell(Release(self._start_s))
        self._journal.open(span, self._start_s)
        self.released.set()
        return True

    def _settle_by(self, deadline_s: float) -> bool:
        """Wait until the stage's own requests have all ended. False if the deadline came first."""
        with gevent.Timeout(None if deadline_s == math.inf else max(0.0, deadline_s - self._journal.now_s()), False):
            self._end_s = max([self._start_s, *self._crew.ask(Settle())])
            return True
        return False

    def _close(self) -> None:
        span, end_s, self._end_s = self._journal.span, self._end_s, None
        self._journal.close(self._journal.now_s() if end_s is None or span == Span("drain") else end_s)
