"""Refuses a load for which this machine allows too few open files."""

import math
from argparse import Namespace

from llmload.client.client import raise_file_limit
from llmload.errors import UsageError
from llmload.model.settings import SIMULATOR_HOST, Load
from llmload.scenario.plan import Plan

_OTHER_FILES = 40  # Locust's sockets, the run folder, and pipes to other processes


def check_plan(plan: Plan, flags: Namespace) -> None:
    cell = max(plan.cells, key=lambda cell: _connections(cell.scenario.load))
    try:
        check_users(_connections(cell.scenario.load), flags, simulated=cell.scenario.target.host == SIMULATOR_HOST)
    except UsageError as error:
        raise UsageError(f"cell {cell.name}: {error}" if len(plan.cells) > 1 else str(error)) from None


def check_users(users: int, flags: Namespace, *, simulated: bool) -> None:
    """Workers on other machines have limits of their own, and report them when a cell starts."""
    on_this_machine = flags.processes or not flags.master
    if on_this_machine and (problem := raise_file_limit(math.ceil(users / (flags.processes or 1)) + _OTHER_FILES)):
        raise UsageError(problem)
    if simulated and raise_file_limit(users + _OTHER_FILES):
        raise UsageError(
            f"The simulator needs about {users + _OTHER_FILES:,} open files for this load, which is over the limit. "
            "Raise it (ulimit -Hn, or Docker's --ulimit nofile)."
        )


def _connections(load: Load) -> int:
    """0 for an open loop whose need depends on the server's speed."""
    if load.rate == math.inf and load.requests:
        # Under a cap, as many again wait with their connections open.
        return min(load.requests, 2 * load.max_in_flight) if load.max_in_flight else load.requests
    return load.users or 0
