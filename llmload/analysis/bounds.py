"""A cell's requests as they would be at either end of its doubts' bounds. Only the values that differ are held."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmload.model.arrays import Change
from llmload.model.columns import Columns, change_of, with_changes
from llmload.model.data import Bounds, Doubt

# These stand for 0 and infinity in a column, where statistics would drop them. No figure is near either.
_TINY, _HUGE = 1e-30, 1e30


class Ends(NamedTuple):
    lowest: Columns
    highest: Columns
    columns: list[str]  # that have bounds
    doubted: list[Columns]  # for each doubt, the requests whose values it leaves open


def groups_of(doubt: Doubt, requests: Columns) -> list[str]:
    """All times are one group, and each other column is one."""
    return list(dict.fromkeys(map(_group, _bounds(doubt, requests.where(slice(0)), 0))))


def at_ends(doubts: Sequence[Doubt], group: str, requests: Columns) -> Ends:
    changes: list[defaultdict[str, list[Change]]] = [defaultdict(list), defaultdict(list)]
    doubted = np.zeros((len(doubts), len(requests)), np.bool_)
    lowest: dict[str, NDArray[Any]] = {}
    start = 0
    for batch in requests.batches():
        lowest, highest = {}, dict[str, NDArray[Any]]()
        for differs, doubt in zip(doubted[:, start : start + len(batch)], doubts, strict=True):
            for column, (low, high) in _bounds(doubt, batch, start).items():
                if _group(column) == group:
                    differs |= _differs(low, batch[column]) | _differs(high, batch[column])
                    lowest[column] = np.fmin(lowest.get(column, low), low)
                    highest[column] = np.fmax(highest.get(column, high), high)
        for found, values in zip(changes, (lowest, highest), strict=True):
            for column, change in _changes(batch, values).items():
                found[column].append(change)
        start += len(batch)
    low_end, high_end = (with_changes(requests, each) for each in changes)
    return Ends(low_end, high_end, list(lowest), list(map(requests.where, doubted)))


def _bounds(doubt: Doubt, batch: Columns, start: int) -> Bounds:
    if callable(doubt.bounds):
        return doubt.bounds(batch)
    rows = slice(start, start + len(batch))
    return {column: (np.asarray(low)[rows], np.asarray(high)[rows]) for column, (low, high) in doubt.bounds.items()}


def _group(column: str) -> str:
    return "times" if column.endswith("_s") else column


def _differs(end: NDArray[Any], stored: NDArray[Any]) -> NDArray[np.bool_]:
    """NaN leaves a value as it is."""
    return np.asarray((end != stored) & ~np.isnan(end))


def _changes(batch: Columns, values: dict[str, NDArray[Any]]) -> dict[str, Change]:
    changes = {}
    for name, column in values.items():
        stored = batch[name]
        differs, finite = _differs(column, stored), np.clip(column, _TINY if _group(name) == "times" else 0, _HUGE)
        changes[name] = change_of(batch, differs, finite)
        if name == "output_tokens":
            changes["window_tokens"] = change_of(
                batch, differs, batch["window_tokens"] * finite / np.maximum(stored, 1)
            )
    return changes
