"""What a worker needs of the process that it runs in."""

from collections.abc import Callable
from typing import Protocol

import gevent

from llmload.model.rows import Record
from llmload.runner.messages import Report


class Host(Protocol):
    def report(self, report: Report) -> None:
        """Send it to the master."""

    def start_user(self, job: Callable[[], None]) -> gevent.Greenlet: ...

    def show_request(self, record: Record, simulated: bool) -> None:
        """In the host's own statistics."""
