"""One pass over the requests gives the hits of a least-recently-used cache of every size: its stack distances."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..common import Floats
from .tree import Tree

_GROUP = 256  # of releases, whose tokens are also kept as one sum
_NEVER = -1


class Hits(NamedTuple):
    """Runs of prompt tokens that had been seen before. A cache of `depth + n` tokens still held a run's first n."""

    request: NDArray[np.intp]
    start: Floats  # in its prompt
    length: Floats
    depth: Floats

    def between(self, first: Floats, last: Floats) -> "Hits":
        """Only the tokens between these places of each request's prompt."""
        skipped = np.clip(first[self.request] - self.start, 0, self.length)
        length = np.clip(last[self.request] - self.start, 0, self.length) - skipped
        kept = length > 0
        return Hits(self.request[kept], (self.start + skipped)[kept], length[kept], (self.depth + skipped)[kept])

    def by_request(self, size: float, requests: int) -> Floats:
        return np.bincount(self.request, np.clip(size - self.depth, 0, self.length), requests).astype(np.float64)

    def totals(self) -> tuple[Floats, Floats]:
        """The tokens served against the cache's size, as the corners of a line."""
        sizes, places = np.unique(np.concatenate([[0], self.depth, self.depth + self.length]), return_inverse=True)
        slopes = np.bincount(places, np.repeat([0, 1, -1], [1, len(self.depth), len(self.depth)])).cumsum()
        return sizes, np.concatenate([[0], (slopes[:-1] * np.diff(sizes)).cumsum()])


def hits(tree: Tree, block: int, ends: Sequence[int], held_s: tuple[Floats, Floats], extra: Sequence[float]) -> Hits:
    """Each request holds the path to its node of `ends`, and `extra` tokens, from the first time to the second."""
    parents, count = tree.parents, len(ends)
    end_tokens = np.round(tree.end_tokens) // block * block  # a block belongs to the node in which it is filled
    sizes: list[float] = (end_tokens - end_tokens[parents]).tolist()
    holders, released_by = [0] * len(parents), [_NEVER] * len(parents)
    idle: list[float] = []  # for each release so far, its tokens that nobody has used since
    idle_groups = [0.0] * (count // _GROUP + 1)
    paths: dict[int, list[int]] = {}  # of the requests that are running
    held, runs = 0.0, []

    # At one moment, a request that ends makes way before the next one starts.
    events = np.lexsort(
        (np.repeat([1, 0], count), np.concatenate([held_s[0], np.maximum(held_s[1], held_s[0] + 1e-7)]))
    )
    for event in events.tolist():
        if event >= count:
            release, freed = len(idle), 0.0
            for node in paths.pop(event - count):
                holders[node] -= 1
                if not holders[node]:
                    released_by[node] = release
                    freed += sizes[node]
            idle.append(freed)
            idle_groups[release // _GROUP] += freed
            held -= freed + extra[event - count]
            continue

        path, node = [], ends[event]
        while node:
            path.append(node)
            node = parents[node]
        paths[event] = path
        lengths: dict[int | None, float] = {}  # from the root down, by release; None for what is in use
        for node in reversed(path):
            state = None if holders[node] else released_by[node]
            lengths[state] = lengths.get(state, 0) + sizes[node]
            holders[node] += 1
        start = 0.0
        for state, length in lengths.items():
            if state is None:
                runs.append((event, start, length, start))  # it can't be evicted
            else:
                if state != _NEVER:
                    group = state // _GROUP
                    later = sum(idle[state + 1 : (group + 1) * _GROUP])
                    later += sum(idle_groups[group + 1 : len(idle) // _GROUP + 1])
                    runs.append((event, start, length, max(start, held + later)))
                    idle[state] -= length
                    idle_groups[group] -= length
                held += length
            start += length
        held += extra[event]
    requests, starts, run_lengths, depths = np.array(runs, np.float64).reshape(-1, 4).T
    return Hits(requests.astype(np.intp), starts, run_lengths, np.ceil(depths / block) * block)
