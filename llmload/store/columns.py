"""Turns stored rows into columns, a block at a time, so that the rows are never all in memory."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from llmload.model.data import Columns, Texts

_DERIVED: dict[str, type] = {"tpot_s": np.float64, "failed": np.bool_}  # a record's properties
_ID = "request_id"  # no two are alike, so codes would save nothing
_SPREAD = {"tags": "tags.", "bounds": "bounds.", "values": ""}  # mappings whose keys become columns, with this prefix
_NOT_PLAIN = ("messages", "watched_gaps", _ID, *_SPREAD)  # the first two give no column


class ColumnBuilder:
    def __init__(self, row_type: type[msgspec.Struct]) -> None:
        self._fields = {field.name: _dtype(field.type) for field in msgspec.structs.fields(row_type)}
        self._dtypes = {name: dtype for name, dtype in self._fields.items() if name not in _NOT_PLAIN}
        if "gaps" in self._fields:
            self._dtypes |= {"gaps": np.int64, "merged_gaps": np.int64}
        self._dtypes |= {name: dtype for name, dtype in _DERIVED.items() if hasattr(row_type, name)}
        # A bytearray grows in place; a list of blocks would need twice the memory to be joined.
        self._bytes = {name: bytearray() for name in self._dtypes}
        self._codes: dict[str, dict[str | None, int]] = {
            name: defaultdict(itertools.count().__next__) for name, dtype in self._dtypes.items() if dtype is np.int32
        }
        self._spread: defaultdict[str, list[tuple[int, NDArray[Any]]]] = defaultdict(list)
        self._ids: list[NDArray[Any]] = []
        self._count = 0

    def extend(self, rows: Sequence[msgspec.Struct]) -> None:
        """Raises OverflowError for an absurd integer."""
        columns = zip(*map(msgspec.structs.astuple, rows), strict=True)
        for name, values in zip(self._fields, columns, strict=False):
            if name in _SPREAD:
                for key in set().union(*values):
                    column = [row.get(key) for row in values]
                    block = np.array(column, object if str in set(map(type, column)) else np.float64)
                    self._spread[_SPREAD[name] + key].append((self._count, block))
            elif name == _ID:
                self._ids.append(np.array(values, np.dtypes.StringDType()))
            elif name == "gaps":
                self._add(name, [sum(gaps.counts) if gaps else 0 for gaps in values])
                self._add("merged_gaps", [gaps.merged if gaps else 0 for gaps in values])
            elif name in self._codes:
                self._add(name, list(map(self._codes[name].__getitem__, values)))
            elif name in self._dtypes:
                self._add(name, values)
        for name in _DERIVED.keys() & self._dtypes:
            self._add(name, list(map(operator.attrgetter(name), rows)))
        self._count += len(rows)

    def build(self) -> Columns:
        arrays: dict[str, NDArray[Any] | Texts] = {}
        if _ID in self._fields:
            arrays[_ID] = np.concatenate(self._ids) if self._ids else np.zeros(0, np.dtypes.StringDType())
        for name, dtype in self._dtypes.items():
            array: NDArray[Any] = np.frombuffer(self._bytes.pop(name), dtype)
            arrays[name] = Texts(np.array(list(self._codes.pop(name)), object), array) if name in self._codes else array
        for name in sorted(self._spread.keys() - arrays.keys()):
            blocks = self._spread.pop(name)
            texts = any(block.dtype == object for _, block in blocks)
            arrays[name] = array = np.full(self._count, None, object) if texts else np.full(self._count, np.nan)
            for start, block in blocks:
                present = np.flatnonzero(block == block)  # NaN is not equal to itself
                array[start + present] = block[present]
        return Columns(arrays, np.arange(self._count), closed="values" not in self._fields)

    def _add(self, name: str, values: Sequence[Any]) -> None:
        self._bytes[name] += np.fromiter(values, self._dtypes[name], len(values)).data


def _dtype(annotation: Any) -> type:
    """A text is stored as a 32-bit code."""
    if annotation in (bool, int, float):
        return {bool: np.bool_, int: np.int64, float: np.float64}[annotation]
    return np.float64 if set(get_args(annotation)) in ({int, type(None)}, {float, type(None)}) else np.int32
