"""One run on the master, from pre-flight to the report: it asks the plan for cells, and repeats the spoiled ones."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar, TypeVarTuple

import gevent

from llmload import streams
from llmload.analysis.judgement import Judgement
from llmload.client.identity import ServerChanged
from llmload.errors import Exit, UsageError, cause_of
from llmload.model.rows import RunEnded, Setback
from llmload.model.settings import Cell
from llmload.registry import Registry
from llmload.runner import digests
from llmload.runner.master.attempts import Attempts, other_server
from llmload.runner.master.event_log import EventLog
from llmload.runner.master.monitor import Monitor
from llmload.runner.master.run_folder import RunFolder
from llmload.runner.master.run_state import Cause, RunState
from llmload.runner.master.sampling import LONGEST_CALL_S
from llmload.runner.master.sidecar import Sidecar, SidecarEnded, SidecarError
from llmload.runner.master.sidecar_tasks import Analyst, Samplers
from llmload.runner.master.targets import Checked, Targets
from llmload.runner.master.timetable import Timetable
from llmload.runner.master.workers import WorkerPool
from llmload.runner.messages import CheckFiles
from llmload.scenario import loader
from llmload.scenario.plan import Plan
from llmload.secrets import redact
from llmload.server.launcher import Launcher, ServerFailed

A = TypeVarTuple("A")
T = TypeVar("T")

_SLOW_PREFLIGHT_S = 10.0


class Services(NamedTuple):
    """What works beside a run: in processes of their own, or in this one for a prediction."""

    analyst: Sidecar[Analyst]
    samplers: Sidecar[Samplers]
    launcher: Launcher


class Run:
    def __init__(self, pool: WorkerPool, services: Services, plan: Plan, folder: RunFolder, registry: Registry) -> None:
        """Raises UsageError if nothing can be run."""
        self.pool, self.plan, self.folder = pool, plan, folder.path
        self.state = RunState()
        self.log: EventLog | None = None
        self._analyst, self._folder, self._clock = services.analyst, folder, pool.clock
        self.reporting = False
        self.timetable = Timetable(
            plan, pool.clock, {i for i, each in folder.stored.items() if each.outcome == "finished"}
        )
        self._samplers = services.samplers
        self._samplers.start()
        self.targets = Targets(services.launcher, folder.servers, registry, pool.clock)
        self.first = self._check_ahead()
        run_id = "predicted" if plan.prediction else uuid.uuid4().hex[:8]
        self.attempts = Attempts(
            pool, self.state, self.targets, self._samplers, folder, run_id=run_id, checked_ahead=bool(self.first)
        )
        self._monitor = Monitor(pool, self.state, self.attempts, services.launcher, is_search=bool(plan.search))
        with suppress(SidecarError):  # now, because Locust's clock for -t starts before the first cell does
            self._samplers.call(Samplers.start, plan.cells[0].scenario.plugins, within_s=LONGEST_CALL_S)

    def run(self, *, colour: bool, remote_workers: bool, details: bool = False) -> tuple[int, str]:
        """Returns the exit code and the report. Raises UsageError if nothing was run."""
        self.timetable.begin_run()
        try:
            return self._run(colour, remote_workers, details)
        finally:
            self.timetable.end_run()

    def _run(self, colour: bool, remote_workers: bool, details: bool) -> tuple[int, str]:
        state, polling = self.state, None
        try:
            self.pool.begin_run(self._monitor.receive)
            polling = None if self._clock.virtual else gevent.spawn(self._monitor.poll)
            if remote_workers:
                paths = {path for cell in self.plan.cells for path in loader.files(cell.scenario)}
                self.pool.ask(CheckFiles({str(path): digests.digest(path) for path in paths}))
            writer, origin = self._folder.open(self.first.preflight.server if self.first else None, self._clock.now())
            self._clock.set_origin(origin)
            log = EventLog(writer, self._clock, partial(state.end_run, Cause.UNWRITABLE))
            self.log = self._monitor.log = log
            passed: list[bool | None] = []
            while state.goes_on and (cell := self.plan.next_cell(passed)):
                self.timetable.turn_to(cell, passed)
                passed.append(self._run_cell(log, cell))
            ending, t_s = state.run_ending, self._clock.now_s()
            if ending.cause == Cause.REFUSED:
                raise UsageError(ending.reason)
            cells = len(self.attempts.counts)
            log.event(RunEnded(t_s=t_s, outcome=ending.outcome, cells=cells, signal=state.signal, reason=ending.reason))
        finally:
            if polling:
                polling.kill()
            self.close()
        if state.signal and ending.cause == Cause.STOPPED and not self.attempts.counts:
            return state.exit_code(Exit.OK), "The run was stopped before its first cell.\n"
        self.reporting = True
        try:
            code, text = self._ask_analyst(Analyst.conclude, colour, details)
        except (SidecarError, UsageError) as error:
            code, text = Exit.UNTRUSTED, f"No report was built: {error}. Try: llmload report {self.folder}\n"
        if state.run_ending.cause == Cause.UNWRITABLE:
            text += f"The run was stopped because {state.run_ending.reason}. What was stored is intact.\n"
        return state.exit_code(code), text

    @property
    def stored_outcomes(self) -> dict[int, tuple[str, str]]:
        """Like `outcomes`, of the cells that a resumed run had begun before."""
        return {i: (each.started.name, each.outcome or "unfinished") for i, each in self._folder.stored.items()}

    def stop(self, signal: int | None = None) -> None:
        """Drain and report. A second signal skips the drain, or gives up on a report that is being written."""
        if signal and self.state.signal and self.reporting:
            self.state.no_drain.set()
            self._analyst.stop()
        self._monitor.look_for_lost_workers()
        early = signal or self.plan.cells[0].scenario.workload  # a plain locustfile has no other end than Locust's stop
        self.state.stop(Cause.STOPPED if early else Cause.FINISHED, signal)

    def close(self) -> None:
        """Stop the processes that the run started."""
        self.pool.end_run()
        if self.log:
            self.log.writer.close()
            with suppress(SidecarError), gevent.Timeout(5, False):
                self._samplers.call(Samplers.close)
        self._samplers.stop()
        self.targets.launcher.stop()

    def _check_ahead(self) -> Checked | None:
        notice = gevent.spawn_later(_SLOW_PREFLIGHT_S, streams.remark, "Checking the server, which is slow to answer.")
        try:
            return self.targets.check_ahead(self.plan.cells)
        except Exception as error:  # a plugin's too
            self.close()
            if isinstance(error, ServerChanged):
                raise UsageError(other_server(self._folder, error)) from None
            raise UsageError(str(error) if isinstance(error, ServerFailed) else redact(cause_of(error))) from None
        finally:
            notice.kill()

    def _run_cell(self, log: EventLog, cell: Cell) -> bool | None:
        """Until an attempt stands, which may be a stored one. Returns whether that passed."""
        setbacks: list[Setback] = []
        stored = self._folder.stored.get(cell.index)
        if stored and stored.started.name == cell.name:
            setbacks = stored.started.setbacks
            # Once a search has run a cell again, the stored cells after it may answer another question.
            if stored.outcome not in (None, "stopped") and not (self.plan.search and self.attempts.outcomes):
                passed, setback = self._judge(cell)
                if setback:
                    setbacks = [*setbacks, setback]
                elif stored.outcome == "finished":
                    return passed
        while self.state.goes_on:
            self.timetable.begin_attempt()
            self.attempts.run(log, cell, setbacks)
            passed, setback = self._judge(cell)
            if not setback:
                return passed
            setbacks = [*setbacks, setback]
        return None

    def _judge(self, cell: Cell) -> Judgement:
        def judge() -> Judgement | None:
            try:
                return self._ask_analyst(Analyst.judge_cell, cell.index)
            except (SidecarError, UsageError) as error:
                self.state.end_run(Cause.FAILED, f"cell {cell.name} could not be judged: {error}")
                return None

        if not self.plan.search and len(self.plan.cells) == 1:
            return Judgement(None, None)
        return self.state.unless(self.state.run_ended, judge) or Judgement(None, None)

    def _ask_analyst(self, method: Callable[[Analyst, Path, *A], T], *arguments: *A) -> T:
        try:
            return self._analyst.call(method, self.folder, *arguments)
        except SidecarEnded:
            if self.state.signal and self.state.no_drain.is_set():  # a second signal ended it
                raise
            return self._analyst.call(method, self.folder, *arguments)  # starts a new process
