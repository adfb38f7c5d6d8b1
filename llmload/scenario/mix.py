"""Sharing users or conversations out by weight."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, count

from llmload.model.workload import Workload


def apportion(weights: Sequence[float]) -> Iterator[int]:
    """Indexes into `weights`, endlessly. However many are taken, each has had its share to within one."""
    shares = [weight / sum(weights) for weight in weights]
    given = [0] * len(shares)
    for turn in count(1):
        # Of those that are not ahead of their share, the one that would be the first to fall a whole turn behind.
        owed = (index for index, share in enumerate(shares) if given[index] < turn * share)
        chosen = min(owed, key=lambda index: (given[index] + 1) / shares[index])
        given[chosen] += 1
        yield chosen


def model_names(workloads: Iterable[Workload]) -> list[str]:
    names: set[str] = set()
    for workload in workloads:
        names.update([workload.model] if isinstance(workload.model, str) else workload.model or ())
    return sorted(names)


def pick(names: str | Mapping[str, float] | None, number: int) -> str | None:
    """The name for conversation `number`. Multiples of the golden ratio cover 0 to 1 evenly; random draws do not."""
    if not isinstance(names, Mapping):
        return names
    bounds = list(accumulate(names.values()))
    return list(names)[bisect(bounds, number * (5**0.5 - 1) / 2 % 1 * bounds[-1])]
