"""One run on the master, from pre-flight to the report: it asks the plan for cells and decides how each ends."""

import logging
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import gevent
from gevent.event import Event
from gevent.util import wrap_errors

from llmload.client.preflight import reset_cache
from llmload.errors import Exit, UsageError
from llmload.results.rows import CellStarted, RunEnded, WorkerLost
from llmload.runner import aside, digests
from llmload.runner.conductor import Conductor
from llmload.runner.crew import Crew
from llmload.runner.journal import Journal, Outcome
from llmload.runner.messages import Batch, Broken, CheckFiles, Remark, Setup
from llmload.runner.shelf import Shelf
from llmload.runner.sidecar import Sidecar, SidecarError
from llmload.runner.targets import Checked, Targets
from llmload.scenario import loader
from llmload.scenario.plan import Plan
from llmload.scenario.settings import Cell
from llmload.secrets import redact, redact_settings
from llmload.server.launcher import ServerFailed

_SAMPLER_TIMEOUT_S = 120.0


class Ending(NamedTuple):
    outcome: Outcome
    reason: str | None = None


class Run:
    def __init__(
        self, crew: Crew, analyst: Sidecar, plan: Plan, folder: Path, *, resume: bool, remote_workers: bool
    ) -> None:
        """Raises UsageError if nothing can be run."""
        self.crew, self.plan, self.folder = crew, plan, folder
        self.cell: Cell | None = None
        self.conductor: Conductor | None = None
        self.journal: Journal | None = None
        self.ending: Ending | None = None  # of the whole run, once something has cut it short
        self.signal: int | None = None
        self.told_to_stop = self.concluding = False
        self.played: dict[int, tuple[str, str]] = {}  # each cell's name and state
        self._analyst, self._remote_workers = analyst, remote_workers
        self._id = uuid.uuid4().hex[:8]
        self._cell_ending: Ending | None = None
        self._alarm, self._hurry = Event(), Event()
        self._shelf = Shelf(folder, plan, resume)
        self._samplers = Sidecar(timeout_s=_SAMPLER_TIMEOUT_S)
        self._samplers.start()
        self._targets = Targets(folder)
        try:
            self.first = self._targets.check_ahead(plan.cells)
        except (UsageError, ServerFailed) as error:
            self.release()
            raise UsageError(str(error)) from None
        with suppress(SidecarError):  # now, because Locust's clock for -t starts before the first cell does
            self._samplers.call(aside.start_samplers, plan.cells[0].scenario.plugins)

    def play(self, colour: bool) -> tuple[int, str]:
        """Returns the exit code and the report. Raises UsageError if nothing was run."""
        watcher = None
        try:
            self.crew.muster()
            watcher = gevent.spawn(self._keep_watch)
            if self._remote_workers:
                paths = {path for cell in self.plan.cells for path in loader.files(cell.scenario)}
                self.crew.ask(CheckFiles({str(path): digests.digest(path) for path in paths}))
            writer, origin = self._shelf.open(self.first.preflight.server if self.first else None)
            journal = self.journal = Journal(writer, origin, self._samplers, self._fail)
            self.crew.on_report = self._take
            self._play_cells(journal)
            outcome, reason = self.ending or Ending("finished")
            journal.event(RunEnded(t_s=journal.now_s(), outcome=outcome, signal=self.signal, reason=reason))
        finally:
            if watcher:
                watcher.kill()
            self.release()
        self.concluding = True
        try:
            code, text = self._analyst.call(aside.conclude, self.folder, colour)
        except (SidecarError, UsageError) as error:
            code, text = Exit.UNTRUSTED, f"No report was built: {error}. Try: llmload report {self.folder}\n"
        if journal.failure:
            return Exit.UNTRUSTED, f"{text}The run was stopped because {journal.failure}. What was stored is intact.\n"
        return code, text

    def stop(self, signal: int | None = None) -> None:
        """Drain and report. A second signal skips the drain."""
        self.told_to_stop = True
        self.look_for_lost_workers()
        if signal and self.signal:
            self._hurry.set()
        self.signal = self.signal or signal
        natural_end = not signal and not self.plan.cells[0].scenario.workload
        self._end(Ending("finished" if natural_end else "stopped"))

    def look_for_lost_workers(self) -> None:
        for worker in self.crew.newly_lost():
            if (journal := self.journal) and self.cell and journal.cell is not None:
                users = len(range(worker.index, self.cell.scenario.load.users or 0, len(self.crew.workers)))
                lost = WorkerLost(
                    t_s=journal.now_s(),
                    cell=self.cell.index,
                    attempt=journal.attempt,
                    worker=worker.index,
                    users=users or worker.pulse.in_flight,
                    last_heard_s=round(worker.last_heard - journal.origin, 6),
                )
                journal.event(lost)
            self._fail(f"worker {worker.index} was lost")

    def _play_cells(self, journal: Journal) -> None:
        passed: list[bool | None] = []
        redone = False
        while not self.ending and (cell := self.plan.next_cell(passed)):
            # Once a search has played a cell again, the stored cells after it may answer another question.
            if self._shelf.finished.get(cell.index) != cell.name or (redone and self.plan.search):
                redone = True
                self._play_cell(journal, cell)
            try:
                passed.append(
                    not self.plan.search or self._analyst.call(aside.judge_cell, self.folder, cell.index).passed
                )
            except (SidecarError, UsageError) as error:
                self._fail(f"cell {cell.name} could not be judged: {error}")

    def _play_cell(self, journal: Journal, cell: Cell) -> None:
        self._alarm.clear()
        self._cell_ending, self.conductor = None, None
        if self.cell:
            self._until(self._alarm, lambda: gevent.sleep(cell.scenario.load.cooldown))
        self.cell = cell
        checked = self._until(self._alarm, lambda: self._targets.check(cell.scenario))
        if self.ending:
            return
        self.played[cell.index] = cell.name, "running"
        journal.enter_cell(cell.index, self._shelf.attempts[cell.index] + 1)
        journal.event(
            CellStarted(
                t_s=journal.now_s(),
                cell=cell.index,
                attempt=journal.attempt,
                repeat=cell.repeat,
                name=cell.name,
                axes=cell.axes,
                settings=redact_settings(loader.to_plain(cell.scenario)),
                server=checked.preflight.server if checked else None,
                command=[redact(word) for word in checked.command] if checked else [],
                workers=len(self.crew.workers),
            )
        )
        if checked:
            self._conduct(journal, cell, checked)
        ending = self._cell_ending or Ending("finished")
        self.played[cell.index] = cell.name, ending.outcome
        journal.leave_cell(*ending)

    def _conduct(self, journal: Journal, cell: Cell, checked: Checked) -> None:
        scenario = checked.scenario
        setup = Setup(
            cell=cell.index,
            attempt=journal.attempt,
            repeat=cell.repeat,
            run_id=self._id,
            scenario=loader.to_plain(scenario),
            preflight=checked.preflight,
            worker=0,
            workers=len(self.crew.workers),
        )
        conductor = self.conductor = Conductor(self.crew, journal, scenario, setup)

        def play() -> None:
            self._shelf.describe(journal.writer, checked.preflight.server)
            for gap in checked.preflight.gaps:
                journal.note("server_lacks", gap, "info")
            if scenario.load.reset_cache and (problem := reset_cache(scenario.target)):
                journal.note("cache_not_reset", problem)
            journal.start_sampling(scenario.target, scenario.plugins)
            conductor.play()

        self._until(self._alarm, play)
        if self._cell_ending and self._cell_ending.outcome in ("stopped", "finished"):
            self._until(self._hurry, lambda: conductor.drain(keep_load=not self.signal and not scenario.workload))
        self._until(Event(), conductor.finish)

    def _until(self, alarm: Event, work: Callable[[], Checked | None]) -> Checked | None:
        """Do `work` unless the alarm goes off first. If it fails, so does the cell."""
        child = gevent.spawn(wrap_errors((Exception,), work))
        gevent.wait([child, alarm], count=1)
        child.kill()
        if isinstance(child.value, UsageError | ServerFailed):
            self._end_cell(Ending("failed", redact(str(child.value))))
        elif isinstance(child.value, Exception):
            logging.error("The conductor failed", exc_info=child.value)
            self._fail(f"llmload itself failed: {child.value!r}")
        return child.value if isinstance(child.value, Checked) else None

    def _take(self, report: Batch | Remark | Broken) -> None:
        assert self.journal
        match report:
            case Batch():
                for name, lines in report.lines.items():
                    self.journal.append(name, lines)
                limit = self.conductor.scenario.load.max_errors if self.conductor else None
                if self.conductor and limit is not None and self.conductor.errors > limit:
                    ending = Ending("aborted", f"more than {limit:,} requests failed (load.max_errors)")
                    (self._end_cell if self.plan.search else self._end)(ending)
            case Remark() if report.times:
                self.journal.tallies[report.kind, report.text] += report.times
            case Remark():
                self.journal.note(report.kind, report.text, report.severity)
            case Broken():
                self._fail(redact(report.reason))

    def _keep_watch(self) -> None:
        while True:
            gevent.sleep(0.2)
            self.look_for_lost_workers()
            if self.conductor and (cause := self._targets.launcher.failure()):
                self._end_cell(Ending("failed", cause))

    def _fail(self, reason: str) -> None:
        self._hurry.set()
        self._end(Ending("failed", reason))

    def _end(self, ending: Ending) -> None:
        self.ending = _graver(self.ending, ending)
        self._end_cell(ending)

    def _end_cell(self, ending: Ending) -> None:
        self._cell_ending = _graver(self._cell_ending, ending)
        self._alarm.set()

    def release(self) -> None:
        """Stop the processes that the run started."""
        self.crew.on_report = lambda _: None
        if self.journal:
            self.journal.stop()
            with suppress(SidecarError), gevent.Timeout(5, False):
                self._samplers.call(aside.close_samplers)
        self._samplers.stop()
        self._targets.launcher.stop()


def _graver(old: Ending | None, new: Ending) -> Ending:
    order = ["finished", "aborted", "stopped", "failed"]
    return new if old is None or order.index(new.outcome) > order.index(old.outcome) else old
