"""One run on the master, from pre-flight to the report: it asks the plan for cells and decides how each ends."""

import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path

import gevent
from gevent.event import Event

from llmload.analysis.judgement import Judgement
from llmload.client.identity import ServerChanged
from llmload.client.preflight import reset_cache
from llmload.errors import Exit, UsageError
from llmload.model.rows import CellStarted, RunEnded, Setback, WorkerLost
from llmload.model.settings import Cell
from llmload.runner import aside, digests, pauses
from llmload.runner.conductor import Conductor
from llmload.runner.crew import Crew
from llmload.runner.endings import Ending, Endings
from llmload.runner.journal import Journal
from llmload.runner.messages import Batch, Broken, CheckFiles, Remark, Setup
from llmload.runner.recovery import ServerDown
from llmload.runner.sampling import LONGEST_CALL_S
from llmload.runner.shelf import Shelf
from llmload.runner.sidecar import Sidecar, SidecarEnded, SidecarError
from llmload.runner.targets import Checked, Targets
from llmload.scenario import loader
from llmload.scenario.plan import Plan
from llmload.secrets import redact, redact_settings
from llmload.server.launcher import ServerFailed

_PAUSE_FOR_EACH_SETBACK_S = 2.0  # before a cell is repeated, so that a bad moment can pass
_SHORTEST_SUSPEND_S = 0.5


class Run:
    def __init__(
        self, crew: Crew, analyst: Sidecar, plan: Plan, folder: Path, *, resume: bool, remote_workers: bool
    ) -> None:
        """Raises UsageError if nothing can be run."""
        self.crew, self.plan, self.folder = crew, plan, folder
        self.cell: Cell | None = None
        self.setbacks: list[Setback] = []  # of the cell's earlier attempts
        self.conductor: Conductor | None = None
        self.journal: Journal | None = None
        self.endings = Endings()
        self.signal: int | None = None
        self.told_to_stop = self.concluding = False
        self.played: dict[int, tuple[str, str]] = {}  # each cell's name and state
        self._analyst, self._remote_workers = analyst, remote_workers
        self._id = uuid.uuid4().hex[:8]
        self._refusal: str | None = None  # of --resume, once its managed server is up
        self._shelf = Shelf(folder, plan, resume)
        self._attempts = {index: stored.started.attempt for index, stored in self._shelf.stored.items()}
        self._samplers = Sidecar()
        self._samplers.start()
        self.targets = Targets(folder, self._shelf.servers)
        try:
            self.first = self.targets.check_ahead(plan.cells)
        except (UsageError, ServerFailed, ServerChanged) as error:
            self.release()
            raise UsageError(self._other_server(error) if isinstance(error, ServerChanged) else str(error)) from None
        with suppress(SidecarError):  # now, because Locust's clock for -t starts before the first cell does
            self._samplers.call_within(LONGEST_CALL_S, aside.start_samplers, plan.cells[0].scenario.plugins)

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
            journal = self.journal = Journal(writer, origin, self._samplers, self.endings.fail_run)
            self.crew.on_report = self._take
            self._play_cells(journal)
            if self._refusal:
                raise UsageError(self._refusal)
            outcome, reason = self.endings.of_run or Ending("finished")
            cells = len(self._attempts)
            journal.event(
                RunEnded(t_s=journal.now_s(), outcome=outcome, cells=cells, signal=self.signal, reason=reason)
            )
        finally:
            if watcher:
                watcher.kill()
            self.release()
        if self.signal and outcome == "stopped" and not self._attempts:
            return 128 + self.signal, "The run was stopped before its first cell.\n"
        code, text = self._conclude(colour)
        if journal.failure:
            return Exit.UNTRUSTED, f"{text}The run was stopped because {journal.failure}. What was stored is intact.\n"
        return code, text

    def stop(self, signal: int | None = None) -> None:
        """Drain and report. A second signal skips the drain."""
        self.told_to_stop = True
        self.look_for_lost_workers()
        if signal and self.signal:
            self.endings.no_drain.set()
        self.signal = self.signal or signal
        natural_end = not signal and not self.plan.cells[0].scenario.workload
        self.endings.end_run(Ending("finished" if natural_end else "stopped"))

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
            self.endings.fail_run(f"worker {worker.index} was lost")

    def _play_cells(self, journal: Journal) -> None:
        passed: list[bool | None] = []
        while not self.endings.of_run and (cell := self.plan.next_cell(passed)):
            passed.append(self._settle_cell(journal, cell))

    def _settle_cell(self, journal: Journal, cell: Cell) -> bool | None:
        """Play it until an attempt stands, which may be a stored one. Returns whether that passed."""
        setbacks: list[Setback] = []
        stored = self._shelf.stored.get(cell.index)
        if stored and stored.started.name == cell.name:
            setbacks = stored.started.setbacks
            # Once a search has played a cell again, the stored cells after it may answer another question.
            if stored.outcome not in (None, "stopped") and not (self.plan.search and self.played):
                passed, setback = self._judge(cell)
                if setback:
                    setbacks = [*setbacks, setback]
                elif stored.outcome == "finished":
                    return passed
        while not self.endings.of_run:
            self._play_attempt(journal, cell, setbacks)
            passed, setback = self._judge(cell)
            if not setback:
                return passed
            setbacks = [*setbacks, setback]
        return None

    def _judge(self, cell: Cell) -> Judgement:
        def judge() -> Judgement | None:
            try:
                with suppress(SidecarEnded):  # the second call starts a new analyst
                    return self._analyst.call(aside.judge_cell, self.folder, cell.index)
                return self._analyst.call(aside.judge_cell, self.folder, cell.index)
            except (SidecarError, UsageError) as error:
                self.endings.fail_run(f"cell {cell.name} could not be judged: {error}")
                return None

        several = self.plan.search or len(self.plan.cells) > 1
        return (self.endings.until(self.endings.run_ended, judge) if several else None) or Judgement(None, None)

    def _conclude(self, colour: bool) -> tuple[int, str]:
        self.concluding = True
        try:
            try:
                return self._analyst.call(aside.conclude, self.folder, colour)
            except SidecarEnded:
                if self.signal and self.endings.no_drain.is_set():  # a second signal ended it
                    raise
                return self._analyst.call(aside.conclude, self.folder, colour)
        except (SidecarError, UsageError) as error:
            return Exit.UNTRUSTED, f"No report was built: {error}. Try: llmload report {self.folder}\n"

    def _play_attempt(self, journal: Journal, cell: Cell, setbacks: list[Setback]) -> None:
        endings, load = self.endings, cell.scenario.load
        endings.begin_cell()
        suspect = bool(setbacks or self.setbacks)  # the last cell's final attempt may have been spoiled too
        self.cell, self.setbacks, self.conductor = cell, setbacks, None
        if self.played:
            endings.cell_ended.wait(max(load.cooldown, _PAUSE_FOR_EACH_SETBACK_S * len(setbacks)))
        checked = endings.until(endings.cell_ended, partial(self._get_server, journal, cell, suspect))
        if endings.of_run:
            return
        self.played[cell.index] = cell.name, "running"
        self._attempts[cell.index] = self._attempts.get(cell.index, 0) + 1
        journal.enter_cell(cell.index, self._attempts[cell.index])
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
                setbacks=setbacks,
            )
        )
        if checked:
            self._conduct(journal, cell, checked)
        ending = endings.of_cell or Ending("finished")
        self.played[cell.index] = cell.name, ending.outcome
        journal.leave_cell(*ending)
        if checked and (not self.signal or (self.conductor and self.conductor.errors)):
            endings.until(endings.no_drain, partial(self._verify_server, journal, cell, checked))

    def _get_server(self, journal: Journal, cell: Cell, suspect: bool) -> Checked | None:
        try:
            if self.first and not self.played and not suspect:  # pre-flight has only just seen it
                return self.targets.check(cell.scenario)
            return self.targets.check_again(cell.scenario, suspect)
        except ServerDown as error:
            self.endings.fail_run(redact(str(error)))
        except ServerChanged as error:
            self._stop_for_other_server(journal, error)
        return None

    def _verify_server(self, journal: Journal, cell: Cell, checked: Checked) -> None:
        try:
            self.targets.verify(cell.scenario, checked)
        except ServerChanged as error:
            self._stop_for_other_server(journal, error)

    def _stop_for_other_server(self, journal: Journal, error: ServerChanged) -> None:
        if self._shelf.stored and not self.played:
            self._refusal = self._other_server(error)
        else:
            text = f"The server changed during the run: {error}. Start a new run, on a server that stays the same."
            journal.note_on_run("server_changed", text, "invalid")
        self.endings.fail_run(f"the server changed: {error}")

    def _other_server(self, error: ServerChanged) -> str:
        if not self._shelf.stored:
            return f"the server changed during pre-flight: {error}"
        return f"{self.folder} was run on another server: {error}. --resume needs the same one; or start a new run"

    def _conduct(self, journal: Journal, cell: Cell, checked: Checked) -> None:
        scenario = checked.scenario
        setup = Setup(
            cell=cell.index,
            attempt=journal.attempt,
            repeat=cell.repeat,
            run_id=self._id if journal.attempt == 1 else uuid.uuid4().hex[:8],  # for fresh text and ids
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

        endings = self.endings
        endings.until(endings.cell_ended, play)
        if endings.of_cell and endings.of_cell.outcome in ("stopped", "finished"):
            keep_load = not self.signal and not scenario.workload
            endings.until(endings.no_drain, partial(conductor.drain, keep_load=keep_load))
        endings.until(Event(), conductor.finish)

    def _take(self, report: Batch | Remark | Broken) -> None:
        assert self.journal
        match report:
            case Batch() if self.journal.cell is None:  # a cell's rows all come before its end
                if report.lines.get("requests.jsonl"):
                    self.endings.fail_run("a worker reported requests after their cell had ended")
            case Batch():
                for name, lines in report.lines.items():
                    self.journal.append(name, lines)
                limit = self.conductor.scenario.load.max_errors if self.conductor else None
                if self.conductor and limit is not None and self.conductor.errors > limit:
                    ending = Ending("aborted", f"more than {limit:,} requests failed (load.max_errors)")
                    (self.endings.end_cell if self.plan.search else self.endings.end_run)(ending)
            case Remark() if report.times:
                self.journal.tallies[report.kind, report.text] += report.times
            case Remark():
                self.journal.note(report.kind, report.text, report.severity)
            case Broken():
                self.endings.fail_run(redact(report.reason))

    def _keep_watch(self) -> None:
        suspended_s = pauses.suspended_s()
        while True:
            gevent.sleep(0.2)
            self.look_for_lost_workers()
            if self.conductor and (cause := self.targets.launcher.failure()):
                self.endings.end_cell(Ending("failed", cause))
            before_s, suspended_s = suspended_s, pauses.suspended_s()
            if suspended_s - before_s > _SHORTEST_SUSPEND_S and self.journal and self.journal.cell is not None:
                self.journal.note(
                    "client_paused",
                    f"This machine was suspended for {suspended_s - before_s:,.1f} s, {self.journal.now_s():,.1f} s "
                    "into the run. No load was sent meanwhile, and no figure counts that time.",
                )

    def release(self) -> None:
        """Stop the processes that the run started."""
        self.crew.on_report = lambda _: None
        if self.journal:
            self.journal.stop()
            with suppress(SidecarError), gevent.Timeout(5, False):
                self._samplers.call(aside.close_samplers)
        self._samplers.stop()
        self.targets.launcher.stop()
