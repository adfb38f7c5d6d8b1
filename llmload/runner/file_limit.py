"""Makes room for the open files that a load needs, and refuses a load for which there is none."""

import contextlib
import math
import sys
from argparse import Namespace

from llmload.errors import UsageError
from llmload.model.settings import SIMULATOR_HOST, Load
from llmload.scenario.plan import Plan

_OTHER_FILES = 40  # Locust's sockets, the run folder, and pipes to other processes


def check(plan: Plan, own_users: int, flags: Namespace) -> None:
    """Workers on other machines have limits of their own, and report them when a cell starts."""
    cell = max(plan.cells, key=lambda cell: _connections(cell.scenario.load))
    users = own_users or _connections(cell.scenario.load)
    where = f"cell {cell.name}: " if len(plan.cells) > 1 and not own_users else ""
    on_this_machine = flags.processes or not flags.master
    if on_this_machine and (problem := raise_file_limit(math.ceil(users / (flags.processes or 1)) + _OTHER_FILES)):
        raise UsageError(where + problem)
    if cell.scenario.target.host == SIMULATOR_HOST and raise_file_limit(users + _OTHER_FILES):
        raise UsageError(
            f"{where}The simulator needs about {users + _OTHER_FILES:,} open files for this load, which is over the "
            "limit. Raise it (ulimit -Hn, or Docker's --ulimit nofile)."
        )


def raise_file_limit(needed: int) -> str | None:
    """Makes room for that many open files, or says why it can't."""
    if sys.platform == "win32":
        return None
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return None
    # Take all that there is, since an open loop can't know what it will need. Only root can pass the hard limit.
    for limits in ((max(hard, needed),) * 2, (hard, hard), (needed, hard)):
        with contextlib.suppress(ValueError, OSError):
            if limits[0] > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, limits)
                soft = limits[0]
    if soft >= needed:
        return None
    return (
        f"This load needs about {needed:,} open files, but the limit is {soft:,} and can't be raised from here. "
        "Raise it (ulimit -Hn, or Docker's --ulimit nofile), or spread the users with --processes."
    )


def _connections(load: Load) -> int:
    """0 for an open loop whose need depends on the server's speed."""
    if load.rate == math.inf and load.requests:
        # Under a cap, as many again wait with their connections open.
        return min(load.requests, 2 * load.max_in_flight) if load.max_in_flight else load.requests
    return load.users or 0
