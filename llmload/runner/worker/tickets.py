"""A worker's end of the counters that the master keeps."""

from collections import defaultdict, deque
from collections.abc import Callable

import gevent
from gevent.event import AsyncResult

from llmload.runner.messages import Grant, Take


class Tickets:
    """Users that are ready to run together share a message. Those that ask while it is under way share the next."""

    def __init__(self, send: Callable[[Take], None]) -> None:
        self._send = send
        self._waiting: defaultdict[str, deque[AsyncResult]] = defaultdict(deque)
        self._asked: dict[str, int] = {}

    def take(self, counter: str) -> int | None:
        """None when the counter is used up."""
        ticket = AsyncResult()
        if not self._waiting[counter]:
            gevent.spawn(self._ask, counter)
        self._waiting[counter].append(ticket)
        number: int | None = ticket.get()
        return number

    def receive(self, grant: Grant) -> None:
        for place in range(self._asked.pop(grant.counter, 0)):
            self._waiting[grant.counter].popleft().set(grant.first + place if place < grant.count else None)
        self._ask(grant.counter)

    def _ask(self, counter: str) -> None:
        if self._waiting[counter] and counter not in self._asked:
            self._asked[counter] = len(self._waiting[counter])
            self._send(Take(counter, self._asked[counter]))
