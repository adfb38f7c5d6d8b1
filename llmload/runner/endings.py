"""What cuts a cell or a run short, and work that gives way to it."""

import logging
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import gevent
from gevent.event import Event
from gevent.util import wrap_errors

from llmload.errors import UsageError
from llmload.runner.journal import Outcome
from llmload.secrets import redact
from llmload.server.launcher import ServerFailed

T = TypeVar("T")


class Ending(NamedTuple):
    outcome: Outcome
    reason: str | None = None


class Endings:
    """Of several endings, the gravest stands."""

    def __init__(self) -> None:
        self.of_run: Ending | None = None
        self.of_cell: Ending | None = None
        self.run_ended, self.cell_ended = Event(), Event()
        self.no_drain = Event()

    def begin_cell(self) -> None:
        if not self.of_run:
            self.of_cell = None
            self.cell_ended.clear()

    def end_cell(self, ending: Ending) -> None:
        self.of_cell = _graver(self.of_cell, ending)
        self.cell_ended.set()

    def end_run(self, ending: Ending) -> None:
        self.of_run = _graver(self.of_run, ending)
        self.run_ended.set()
        self.end_cell(ending)

    def fail_run(self, reason: str) -> None:
        self.no_drain.set()
        self.end_run(Ending("failed", reason))

    def until(self, event: Event, work: Callable[[], T]) -> T | None:
        """Do `work` unless the event comes first. If it fails, so does the cell."""
        if event.is_set():
            return None
        child = gevent.spawn(wrap_errors((Exception,), work))
        gevent.wait([child, event], count=1)
        child.kill()
        if isinstance(child.value, UsageError | ServerFailed):
            self.end_cell(Ending("failed", redact(str(child.value))))
        elif isinstance(child.value, Exception):
            logging.error("llmload itself failed", exc_info=child.value)
            self.fail_run(f"llmload itself failed: {child.value!r}")
        result: T | None = None if isinstance(child.value, BaseException) else child.value
        return result


def _graver(old: Ending | None, new: Ending) -> Ending:
    order = ["finished", "aborted", "stopped", "failed"]
    return new if old is None or order.index(new.outcome) > order.index(old.outcome) else old
