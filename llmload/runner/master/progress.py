"""Says how far a run has come: a bar on a terminal, and plain lines anywhere else."""

import math
import os
import sys
import time
from typing import NamedTuple

import gevent

from llmload import streams
from llmload.report.text import printable
from llmload.runner.master.cell import CellController
from llmload.runner.master.run import Run
from llmload.runner.master.timetable import Outlook

_STALL_S = 15.0
_LINE_EVERY_S = 10.0  # at first. Later it is a tenth of the time so far, so that a soak does not fill the log
_LINE_AT_LEAST_EVERY_S = 300.0
_STALL_LINE_EVERY_S = 30.0
_ENDINGS = {"finished": "finished", "stopped": "stopped", "aborted": "ended early", "failed": "ended early"}


class Status(NamedTuple):
    state: str  # starting, running, stopping, reporting; and at last finished, stopped or ended early
    where: str  # the cell and its phase, or how the run ended
    figures: str
    elapsed_s: float
    left_s: float | None  # None if it can't be known, and once the run is stopping or has ended
    rough: bool  # `left_s` rests on the server's speed or on a search's course
    done: float | None  # of the whole run, from 0 to 1. None if the run has no end but Stop
    warning: str = ""  # that the server is stalling

    @property
    def times(self) -> str:
        """Such as "1:05 passed, 3:20 left"."""
        if self.left_s is None:
            return f"{_clock_time(self.elapsed_s)} passed"
        return (
            f"{_clock_time(self.elapsed_s)} passed, {'roughly ' if self.rough else ''}{_clock_time(self.left_s)} left"
        )


class CellStatus(NamedTuple):
    number: int  # from 0, as in the reports and the stored files
    name: str
    state: str  # waiting, running, not run, or how it ended


def status(run: Run) -> Status:
    state, timetable, controller = _state(run), run.timetable, run.attempts.controller
    loaded = bool(controller and run.log and run.log.cell is not None)
    if state in ("starting", "running"):
        outlook = timetable.outlook(controller, cell_ended=bool(controller) and not loaded)
    else:
        outlook = Outlook(None, False, 1.0 if run.state.run_ending.outcome == "finished" else timetable.share)
    if timetable.ended:
        where = state
    elif state == "reporting":
        where = "writing the report"
    else:
        where = "starting" if state == "starting" else f"{_cell(run)}: {_activity(run)}"
    figures, warning = (_figures(run, controller), _stall(run, controller)) if controller and loaded else ("", "")
    return Status(state, where, figures, timetable.elapsed_s, outlook.left_s, outlook.rough, outlook.share, warning)


def cells(run: Run) -> list[CellStatus]:
    """A search has only those that it has begun."""
    to_come = "waiting" if _state(run) in ("starting", "running") else "not run"
    planned = {} if run.plan.search else {cell.index: (cell.name, to_come) for cell in run.plan.cells}
    known = planned | run.stored_outcomes | run.attempts.outcomes
    return [CellStatus(index, name, state) for index, (name, state) in sorted(known.items())]


def _state(run: Run) -> str:
    if run.timetable.ended:
        broke_off = any(outcome == "running" for _, outcome in run.attempts.outcomes.values())
        return "ended early" if broke_off else _ENDINGS[run.state.run_ending.outcome]
    if run.reporting:
        return "reporting"
    if not run.state.goes_on:
        return "stopping"
    return "running" if run.attempts.cell and run.log else "starting"


def _cell(run: Run) -> str:
    name = printable(run.plan.name)
    if run.attempts.cell and len(run.plan.cells) > 1:
        name = f"cell #{run.attempts.cell.index} {printable(run.attempts.cell.name)}"
    if run.first and run.first.preflight.server.simulated:
        name += " (predicted)" if run.plan.prediction else " (simulated)"
    return f"{name}, attempt {len(run.attempts.setbacks) + 1}" if run.attempts.setbacks else name


def _activity(run: Run) -> str:
    if not run.state.goes_on or not run.attempts.cell or not run.log:
        return "stopping"
    if log := run.targets.launcher.starting_log:
        return f"starting the server (its log: {printable(str(log))})"
    if run.targets.recovering:
        return f"waiting up to {run.attempts.cell.scenario.target.timeouts.recovery:g} s for the server to answer"
    if not run.attempts.controller:
        return "cooling down" if run.pool.clock.now() < run.attempts.pause_end else "checking the server"
    if run.log.cell is None:
        return "checking the results"
    if not (phase := run.log.phase):
        return "preparing"
    return f"round {phase.round}" if phase.round else phase.phase


def _figures(run: Run, controller: CellController) -> str:
    if not controller.released.is_set() and controller.build_s is None:
        return ""
    all_totals = [worker.totals for worker in run.pool.workers]
    ended = sum(count for totals in all_totals for phase, count in totals.ended.items() if phase != "drain")
    figures = f"{ended:,} done, {sum(totals.in_flight for totals in all_totals):,} in flight"
    figures += f", {controller.errors:,} failed" if controller.errors else ""
    if (waited_s := max((totals.longest_wait_s for totals in all_totals), default=0)) >= 1:
        figures += f", longest wait {waited_s:,.0f} s"
    return figures


def _stall(run: Run, controller: CellController) -> str:
    busy = [worker.totals for worker in run.pool.workers if worker.totals.in_flight]
    silent_s = min((totals.silent_s for totals in busy), default=0.0)
    if silent_s < _STALL_S or run.plan.prediction:
        return ""
    timeouts = controller.scenario.target.timeouts
    if not any(totals.longest_wait_s for totals in busy):
        limit = f"A silent reply fails after {timeouts.between_tokens:g} s (target.timeouts.between_tokens)."
    elif timeouts.first_token:
        limit = f"A request with no first token fails after {timeouts.first_token:g} s (target.timeouts.first_token)."
    elif timeouts.total:
        limit = f"A request fails after {timeouts.total:g} s; to give up sooner, set target.timeouts.first_token."
    else:
        limit = "Nothing limits the wait for a first token; to do so, --set target.timeouts.first_token=60s."
    return f"The server has sent no token for {silent_s:,.0f} s. It hangs, or is reading long prompts. {limit}"


def _clock_time(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def show(run: Run) -> None:
    """Runs until it is killed."""
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and os.environ.get("TTY_INTERACTIVE") != "0":
        _show_bar(run)
    else:
        _show_lines(run)


def _show_lines(run: Run) -> None:
    shown, warned = time.monotonic(), -math.inf
    subject: object = None
    while True:
        now, moment = status(run), time.monotonic()
        every_s = min(max(_LINE_EVERY_S, now.elapsed_s / 10), _LINE_AT_LEAST_EVERY_S)
        # Each attempt has a controller of its own. A prediction's cells may pass too quickly to be worth a line.
        news = not run.plan.prediction and (
            run.targets.launcher.starting_log or run.attempts.controller or run.targets.recovering
        )
        warn = now.warning and moment - warned >= max(_STALL_LINE_EVERY_S, every_s)
        if (news and news is not subject) or warn or moment - shown >= every_s:
            streams.remark(f"[{_brief_times(now)}] {', '.join(filter(None, [now.where, now.figures]))}")
            shown, subject = moment, news
        if warn:
            streams.remark(now.warning)
            warned = moment
        gevent.sleep(0.2)


def _brief_times(now: Status) -> str:
    left = "" if now.left_s is None else f", {'~' if now.rough else ''}{_clock_time(now.left_s)} left"
    return f"{_clock_time(now.elapsed_s)}{left}"


def _show_bar(run: Run) -> None:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
        while True:
            now, bar = status(run), Table.grid(padding=(0, 1))
            if now.done is None:
                bar.add_row(now.times)
            else:
                bar.add_row(ProgressBar(1, now.done, width=30), f"{now.done:4.0%}", now.times)
            lines = [Text(", ".join(filter(None, [now.where, now.figures])))]
            lines += [Text(now.warning, "yellow")] if now.warning else []
            live.update(Group(bar, *lines), refresh=streams.stderr_is_ready())
            gevent.sleep(0.5)
