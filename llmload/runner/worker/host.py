"""What a worker needs of the process that it runs in."""

from collections.abc import Callable
from typing import NamedTuple

import gevent

from llmload.model.rows import Record
from llmload.runner.messages import Report


class Host(NamedTuple):
    report: Callable[[Report], None]  # to the master
    start_user: Callable[[Callable[[], None]], gevent.Greenlet]
    show_request: Callable[[Record, bool], None]  # in the host's own statistics, with whether it was simulated
