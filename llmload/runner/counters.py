"""Numbers that all workers draw from one place, so that request counts and a file's rows come out exact."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable

from gevent.event import AsyncResult

from llmload.runner.messages import Grant, Take


class Counters:
    """The master's end."""

    def __init__(self) -> None:
        self.limits: dict[str, int] = {}
        self._taken: Counter[str] = Counter()

    def grant(self, take: Take) -> Grant:
        first = self._taken[take.counter]
        count = min(take.count, self.limits.get(take.counter, first + take.count) - first)
        self._taken[take.counter] += count
        return Grant(take.counter, first, count)

    def taken(self, counter: str) -> int:
        return self._taken[counter]

    def used_up(self, counter: str) -> bool:
        return self._taken[counter] == self.limits.get(counter)


class Tickets:
    """A worker's end. Users that ask while a message is under way share the next one."""

    def __init__(self, send: Callable[[Take], None]) -> None:
        self._send = send
        self._waiting: defaultdict[str, deque[AsyncResult]] = defaultdict(deque)
        self._asked: dict[str, int] = {}

    def take(self, counter: str) -> int | None:
        """None when the counter is used up."""
        ticket = AsyncResult()
        self._waiting[counter].append(ticket)
        self._ask(counter)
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
