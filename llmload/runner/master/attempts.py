"""One attempt at a cell: check the server, store its start, send its load, store its end, and check again."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from gevent.event import Event

from llmload.client.identity import ServerChanged
from llmload.model.rows import CellStarted, Note, Setback
from llmload.model.settings import Cell
from llmload.runner.master.cell import CellController
from llmload.runner.master.event_log import EventLog
from llmload.runner.master.run_folder import RunFolder
from llmload.runner.master.run_state import Cause, RunState
from llmload.runner.master.sampling import Sampling
from llmload.runner.master.sidecar import Sidecar
from llmload.runner.master.sidecar_tasks import Samplers
from llmload.runner.master.targets import Checked, ServerDown, Targets
from llmload.runner.master.workers import WorkerPool
from llmload.runner.messages import Setup
from llmload.scenario import loader
from llmload.secrets import redact, redact_settings

T = TypeVar("T")

_PAUSE_PER_SETBACK_S = 2.0  # before a cell is repeated, so that a bad moment can pass


class Attempts:
    """Those of one run, one after another. The public attributes tell how far they have come."""

    def __init__(
        self,
        pool: WorkerPool,
        state: RunState,
        targets: Targets,
        samplers: Sidecar[Samplers],
        folder: RunFolder,
        *,
        run_id: str,
        checked_ahead: bool,
    ) -> None:
        self.cell: Cell | None = None
        self.setbacks: list[Setback] = []  # of the cell's earlier attempts
        self.controller: CellController | None = None
        self.pause_end = -math.inf  # of the latest cool-down, on the pool's clock
        self.outcomes: dict[int, tuple[str, str]] = {}  # each cell's name and outcome, or "running"
        self.counts = {index: stored.started.attempt for index, stored in folder.stored.items()}  # by cell
        self._pool, self._clock, self._state = pool, pool.clock, state
        self._targets, self._samplers, self._folder = targets, samplers, folder
        self._id, self._checked_ahead = run_id, checked_ahead

    @property
    def released(self) -> bool:
        """Whether the users of the current attempt may send."""
        return bool(self.controller and self.controller.released.is_set())

    def run(self, log: EventLog, cell: Cell, setbacks: list[Setback]) -> None:
        state = self._state
        state.begin_cell()
        suspect = bool(setbacks or self.setbacks)  # the last cell's final attempt may have been spoiled too
        self.cell, self.setbacks, self.controller = cell, setbacks, None
        if self.outcomes:
            pause_s = max(cell.scenario.load.cooldown, _PAUSE_PER_SETBACK_S * len(setbacks))
            self.pause_end = self._clock.now() + pause_s
            with self._clock.until(self.pause_end):
                state.cell_ended.wait()
        check = partial(self._targets.check_again, cell.scenario, suspect)
        if self._checked_ahead and not self.outcomes and not suspect:  # pre-flight has only just seen the server
            check = partial(self._targets.check, cell.scenario)
        checked = state.unless(state.cell_ended, lambda: self._check_server(log, check))
        if not state.goes_on:
            return
        self.outcomes[cell.index] = cell.name, "running"
        self.counts[cell.index] = self.counts.get(cell.index, 0) + 1
        log.begin_cell(cell.index, self.counts[cell.index])
        log.event(
            CellStarted(
                **log.stamp(),
                repeat=cell.repeat,
                name=cell.name,
                axes=cell.axes,
                settings=redact_settings(loader.to_plain(cell.scenario)),
                server=checked.preflight.server if checked else None,
                command=[redact(word) for word in checked.command] if checked else [],
                workers=len(self._pool.workers),
                setbacks=setbacks,
            )
        )
        errors = self._send_load(log, cell, checked) if checked else 0
        self.outcomes[cell.index] = cell.name, state.cell_ending.outcome
        log.end_cell(state.cell_ending)
        if checked and (errors or not state.signal):
            verify = partial(self._targets.verify, cell.scenario, checked)
            state.unless(state.no_drain, lambda: self._check_server(log, verify))

    def _send_load(self, log: EventLog, cell: Cell, checked: Checked) -> int:
        """Returns how many requests failed."""
        state, scenario = self._state, checked.scenario
        setup = Setup(
            cell=cell.index,
            attempt=log.attempt,
            repeat=cell.repeat,
            run_id=self._id if log.attempt == 1 else f"{self._id}x{log.attempt}",  # for fresh text and ids
            scenario=loader.to_plain(scenario),
            preflight=checked.preflight,
            workers=len(self._pool.workers),
        )
        sampling = Sampling(self._samplers, log, scenario, checked.preflight.server.simulated)
        controller = self.controller = CellController(self._pool, log, sampling, scenario, setup)

        def run() -> None:
            self._folder.describe(log.writer, checked.preflight.server)
            for gap in checked.preflight.gaps:
                log.note("server_lacks", gap, "info")
            if scenario.load.reset_cache:
                for problem, severity in self._targets.reset_cache(checked):
                    log.note("cache_not_reset", problem, severity)
            sampling.start()
            controller.run()

        state.unless(state.cell_ended, run)
        if state.cell_ended.is_set() and state.cell_ending.cause in (Cause.STOPPED, Cause.FINISHED):
            keep_load = not state.signal and not scenario.workload
            state.unless(state.no_drain, partial(controller.drain, keep_load=keep_load))
        state.unless(Event(), controller.finish)
        sampling.stop()
        return controller.errors

    def _check_server(self, log: EventLog, check: Callable[[], T]) -> T | None:
        """Ends the run if the server is down, or is another one."""
        try:
            return check()
        except ServerDown as error:
            self._state.end_run(Cause.FAILED, redact(str(error)))
        except ServerChanged as error:
            if self._folder.stored and not self.outcomes:  # a managed server of --resume, which has only now come up
                self._state.end_run(Cause.REFUSED, other_server(self._folder, error))
            else:
                text = f"The server changed during the run: {error}. Start a new run, on a server that stays the same."
                log.event(Note(t_s=self._clock.now_s(), kind="server_changed", severity="invalid", text=redact(text)))
                self._state.end_run(Cause.FAILED, f"the server changed: {error}")
        return None


def other_server(folder: RunFolder, error: ServerChanged) -> str:
    """Why nothing is run."""
    if not folder.stored:
        return f"the server changed during pre-flight: {error}"
    return f"{folder.path} was run on another server: {error}. --resume needs the same one; or start a new run"
