"""Who is sent first when all users are released together. Pure: no clock is read.

The order decides what a cache that can't hold every history still has when a user's turn comes.
"""

import random
from collections.abc import Iterable, Sequence

from llmload.model.workload import Order, Workload

_LONGEST_STEP_S = 0.005  # enough for a server to take in one request before the next arrives
_LONGEST_SPREAD_S = 0.015

_MEANINGS = {
    "random": "a new seeded shuffle each round",
    "oldest_first": "the history that the server used longest ago goes first",
    "newest_first": "the history that the server used last goes first",
}


def release_orders(workloads: Iterable[Workload]) -> set[Order]:
    """The orders that a mix asks for. A workload with none of its own follows the others, or else the default."""
    return {order for each in workloads if (order := each.release_order())} or {"random"}


class ReleaseOrder:
    """The releases of one cell. Before the first, histories were last used in the order of their building."""

    def __init__(self, order: Order, users: int, seed: str) -> None:
        self._order, self._seed = order, seed
        self._oldest_first = list(range(users))

    def users(self, release: str) -> list[int]:
        """Everyone, in the order of the next release. Its name seeds the shuffle."""
        if self._order == "random":
            users = len(self._oldest_first)
            return random.Random(f"{self._seed}/order/{release}").sample(range(users), users)
        return list(self._oldest_first if self._order == "oldest_first" else reversed(self._oldest_first))

    def sent(self, users: Sequence[int]) -> None:
        senders = set(users)
        self._oldest_first = [*(user for user in self._oldest_first if user not in senders), *users]

    def describe(self) -> str:
        return f"Each round was sent in the order {self._order}: {_MEANINGS[self._order]} (workload.order)."


def delays_s(users: Sequence[int]) -> dict[int, float]:
    """How long after the release each user is due. Workers keep the order by these, with no message between them."""
    step_s = min(_LONGEST_STEP_S, _LONGEST_SPREAD_S / max(1, len(users) - 1))
    return {user: rank * step_s for rank, user in enumerate(users)}
