"""Numbers that all workers draw from one place, so that request counts and a file's rows come out exact."""

from collections import Counter

from llmload.runner.messages import Grant, Take


class Counters:
    def __init__(self) -> None:
        self._limits: dict[str, int] = {}
        self._taken: Counter[str] = Counter()

    def limit(self, counter: str, count: int) -> None:
        self._limits[counter] = count

    def grant(self, take: Take) -> Grant:
        first = self._taken[take.counter]
        count = min(take.count, self._limits.get(take.counter, first + take.count) - first)
        self._taken[take.counter] += count
        return Grant(take.counter, first, count)

    def taken(self, counter: str) -> int:
        return self._taken[counter]

    def used_up(self, counter: str) -> bool:
        return self._taken[counter] == self._limits.get(counter)
