"""Turns stored rows into columns, a block at a time, so that the rows are never all in memory."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from llmload.results.data import Columns

_NOT_COLUMNS = ("messages", "watched_gaps")
_SPREAD = {"tags": "tags.", "values": ""}  # mappings whose keys become columns, with this prefix
_UNIQUE = ("request_id",)


class ColumnBuilder:
    def __init__(self, row_type: type[msgspec.Struct]) -> None:
        self._types = {field.name: _dtype(field.type) for field in msgspec.structs.fields(row_type)}
        # A bytearray grows in place; a list of blocks would need twice the memory to be joined.
        self._numbers: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._texts: defaultdict[str, list[str | None]] = defaultdict(list)
        self._spread: defaultdict[str, list[tuple[int, NDArray[Any]]]] = defaultdict(list)
        self._count = 0

    def extend(self, rows: Sequence[msgspec.Struct]) -> None:
        """Raises OverflowError for an absurd integer."""
        columns = zip(*map(msgspec.structs.astuple, rows), strict=True)
        for (name, dtype), values in zip(self._types.items(), columns, strict=False):
            if name in _SPREAD:
                for key in set().union(*values):
                    self._spread[_SPREAD[name] + key].append((self._count, _mixed([row.get(key) for row in values])))
            elif name == "gaps":
                self._add("gaps", [sum(gaps.counts) if gaps else 0 for gaps in values], np.int64)
                self._add("merged_gaps", [gaps.merged if gaps else 0 for gaps in values], np.int64)
            elif name in _NOT_COLUMNS:
                continue
            elif dtype is object:
                self._texts[name] += values if name in _UNIQUE else _shared(values)
            else:
                self._add(name, values, dtype)
        self._count += len(rows)

    def _add(self, name: str, values: Sequence[Any], dtype: type) -> None:
        self._numbers[name] += np.array(values, dtype).tobytes()

    def build(self) -> Columns:
        arrays: dict[str, NDArray[Any]] = {}
        counts = {"gaps": np.int64, "merged_gaps": np.int64} if "gaps" in self._types else {}
        for name, dtype in (self._types | counts).items():
            if dtype is not object:
                arrays[name] = np.frombuffer(self._numbers.pop(name, b""), dtype)
            elif name not in (*_SPREAD, *_NOT_COLUMNS):
                arrays[name] = np.array(self._texts.pop(name, []), object)
        for name in sorted(self._spread.keys() - arrays.keys()):
            blocks = self._spread.pop(name)
            texts = any(block.dtype == object for _, block in blocks)
            arrays[name] = np.full(self._count, None, object) if texts else np.full(self._count, np.nan)
            for start, block in blocks:
                present = np.flatnonzero(block == block)  # NaN is not equal to itself
                arrays[name][start + present] = block[present]
        return Columns(arrays)


def _dtype(annotation: Any) -> type:
    if annotation in (bool, int, float):
        return {bool: np.bool_, int: np.int64, float: np.float64}[annotation]
    return np.float64 if set(get_args(annotation)) in ({int, type(None)}, {float, type(None)}) else object


def _mixed(values: Collection[float | str | None]) -> NDArray[Any]:
    return np.array(_shared(values), object) if str in set(map(type, values)) else np.array(values, np.float64)


def _shared(values: Collection[Any]) -> list[Any]:
    """Equal texts as one object."""
    seen: dict[Any, Any] = {}
    return list(map(seen.setdefault, values, values))
