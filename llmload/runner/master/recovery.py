"""Waits for a server that is down, or that spoiled a cell."""

from collections.abc import Callable

import gevent

from llmload.client import identity
from llmload.client.probe import Prober
from llmload.model.server import ServerInfo
from llmload.model.settings import Target
from llmload.runner import pauses

_POLL_S = 0.5


class ServerDown(Exception):
    """The message says how long it was waited for, and what to do."""


def wait_for_server(
    target: Target, prober: Callable[[], Prober], known: ServerInfo, failure: Callable[[], str | None]
) -> None:
    """Returns once it answers a trial request, as the same server. Raises ServerDown or ServerChanged.

    `failure` tells why a server that the run launched has ended, if it has.
    """
    problem = "no answer"

    def poll() -> bool:
        nonlocal problem
        while not failure():
            answer = prober().negotiate()
            identity.verify(target, known)  # also after a failure, since another model refuses the trial
            if answer.problem is None:
                return True
            problem = answer.problem
            gevent.sleep(_POLL_S)
        return False

    limit_s = target.timeouts.recovery
    if not pauses.run_within(limit_s, poll):
        raise ServerDown(
            failure()
            or f"the server did not come back within {limit_s:g} s (the last trial request: {problem}). "
            "To wait longer, set target.timeouts.recovery. Once it is back, --resume goes on from here"
        )
