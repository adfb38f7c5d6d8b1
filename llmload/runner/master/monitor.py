"""What reaches a run unasked: the workers' reports, a lost worker, a dead server and a suspended machine."""

import gevent

from llmload.model.rows import WorkerLost
from llmload.runner import pauses
from llmload.runner.master.attempts import Attempts
from llmload.runner.master.event_log import EventLog
from llmload.runner.master.run_state import Cause, RunState
from llmload.runner.master.workers import WorkerPool
from llmload.runner.messages import Batch, Broken, Remark
from llmload.secrets import redact
from llmload.server.launcher import Launcher

_SHORTEST_SUSPEND_S = 0.5


class Monitor:
    def __init__(
        self, pool: WorkerPool, state: RunState, attempts: Attempts, launcher: Launcher, *, is_search: bool
    ) -> None:
        self.log: EventLog | None = None  # once the run folder is open
        self._pool, self._clock, self._state = pool, pool.clock, state
        self._attempts, self._launcher, self._is_search = attempts, launcher, is_search

    def receive(self, report: Batch | Remark | Broken) -> None:
        if not (log := self.log):
            return
        match report:
            case Batch() if log.cell is None:  # a cell's rows all come before its end
                if report.lines.get("requests.jsonl"):
                    self._state.end_run(Cause.FAILED, "a worker reported requests after their cell had ended")
            case Batch():
                for name, lines in report.lines.items():
                    log.append(name, lines)
                self._limit_errors()
            case Remark() if report.times:
                log.tally(report.kind, report.text, report.times)
            case Remark():
                log.note(report.kind, report.text, report.severity)
            case Broken():
                self._state.end_run(Cause.CLIENT_FAILED, redact(report.reason))

    def poll(self) -> None:
        """Runs until it is killed."""
        suspended_s = pauses.suspended_s()
        while True:
            gevent.sleep(0.2)
            self.look_for_lost_workers()
            if self._attempts.controller and (cause := self._launcher.failure()):
                self._state.end_cell(Cause.FAILED, cause)
            before_s, suspended_s = suspended_s, pauses.suspended_s()
            if suspended_s - before_s > _SHORTEST_SUSPEND_S and self.log and self.log.cell is not None:
                self.log.note(
                    "client_paused",
                    f"This machine was suspended for {suspended_s - before_s:,.1f} s, {self._clock.now_s():,.1f} s "
                    "into the run. No load was sent meanwhile, and no figure counts that time.",
                )

    def look_for_lost_workers(self) -> None:
        for worker in self._pool.newly_lost():
            if (log := self.log) and (cell := self._attempts.cell) and log.cell is not None:
                users = len(range(worker.index, cell.scenario.load.users or 0, len(self._pool.workers)))
                heard_s = round(worker.last_heard - self._clock.origin, 6)
                users = users or worker.totals.in_flight
                log.event(WorkerLost(**log.stamp(), worker=worker.index, users=users, last_heard_s=heard_s))
            self._state.end_run(Cause.FAILED, f"worker {worker.index} was lost")

    def _limit_errors(self) -> None:
        controller = self._attempts.controller
        if controller and (limit := controller.scenario.load.max_errors) is not None and controller.errors > limit:
            end = self._state.end_cell if self._is_search else self._state.end_run
            end(Cause.TOO_MANY_ERRORS, f"more than {limit:,} requests failed (load.max_errors)")
