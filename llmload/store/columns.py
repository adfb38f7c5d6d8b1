"""Turns stored rows into columns, a page at a time, so that neither the rows nor the columns are all in memory."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from llmload.model.arrays import Texts
from llmload.model.columns import Columns
from llmload.store import pages
from llmload.store.pages import Page, PagedColumn, Scratch

_DERIVED: dict[str, type] = {"tpot_s": np.float64, "failed": np.bool_}  # a record's properties
_ID = "request_id"  # no two are alike, so codes would save nothing
_SPREAD = {"tags": "tags.", "bounds": "bounds.", "values": ""}  # mappings whose keys become columns, with this prefix
_NOT_PLAIN = ("messages", "watched_gaps", _ID, *_SPREAD)  # the first two give no column


class ColumnBuilder:
    def __init__(self, row_type: type[msgspec.Struct], folder: Path) -> None:
        """What does not fit in memory goes to a temporary file, perhaps in `folder`."""
        self._row_type, self._folder = row_type, folder
        self._page = _PageBuilder(row_type)
        self._scratch: Scratch | None = None
        self._columns: dict[str, PagedColumn] = {}
        self._count = 0

    def extend(self, rows: Sequence[msgspec.Struct]) -> None:
        """Raises OverflowError for an absurd integer."""
        while rows:
            if self._page.count == pages.PAGE_ROWS:
                self._store_page()
            room = pages.PAGE_ROWS - self._page.count
            self._page.extend(rows[:room])
            rows = rows[room:]

    def build(self) -> Columns:
        closed = "values" not in self._row_type.__struct_fields__
        if not self._count:
            return Columns(self._page.build(), np.arange(self._page.count), closed=closed)
        self._store_page()
        return Columns(self._columns, np.arange(self._count, dtype=np.int32), closed=closed)

    def _store_page(self) -> None:
        self._scratch = self._scratch or Scratch(self._folder)
        for name, page in self._page.build().items():
            if name not in self._columns:
                self._columns[name] = PagedColumn(self._scratch, object if isinstance(page, Texts) else page.dtype)
            self._columns[name].store(self._count // pages.PAGE_ROWS, page)
        self._count += self._page.count
        self._page = _PageBuilder(self._row_type)


class _PageBuilder:
    def __init__(self, row_type: type[msgspec.Struct]) -> None:
        self.count = 0
        self._fields = {field.name: _dtype(field.type) for field in msgspec.structs.fields(row_type)}
        self._dtypes = {name: dtype for name, dtype in self._fields.items() if name not in _NOT_PLAIN}
        if "gaps" in self._fields:
            self._dtypes |= {"gaps": np.int64, "merged_gaps": np.int64}
        self._dtypes |= {name: dtype for name, dtype in _DERIVED.items() if hasattr(row_type, name)}
        self._bytes = {name: bytearray() for name in self._dtypes}
        self._codes: dict[str, dict[str | None, int]] = {
            name: defaultdict(itertools.count().__next__) for name, dtype in self._dtypes.items() if dtype is np.int32
        }
        self._spread: defaultdict[str, list[tuple[int, NDArray[Any]]]] = defaultdict(list)
        self._ids: list[str] = []

    def extend(self, rows: Sequence[msgspec.Struct]) -> None:
        columns = zip(*map(msgspec.structs.astuple, rows), strict=True)
        for name, values in zip(self._fields, columns, strict=False):
            if name in _SPREAD:
                for key in set().union(*values):
                    column = [row.get(key) for row in values]
                    block = np.array(column, object if str in set(map(type, column)) else np.float64)
                    self._spread[_SPREAD[name] + key].append((self.count, block))
            elif name == _ID:
                self._ids += values
            elif name == "gaps":
                self._add(name, [sum(gaps.counts) if gaps else 0 for gaps in values])
                self._add("merged_gaps", [gaps.merged if gaps else 0 for gaps in values])
            elif name in self._codes:
                self._add(name, list(map(self._codes[name].__getitem__, values)))
            elif name in self._dtypes:
                self._add(name, values)
        for name in _DERIVED.keys() & self._dtypes:
            self._add(name, list(map(operator.attrgetter(name), rows)))
        self.count += len(rows)

    def build(self) -> dict[str, Page]:
        built: dict[str, Page] = {_ID: np.array(self._ids, np.dtypes.StringDType())} if _ID in self._fields else {}
        for name, dtype in self._dtypes.items():
            array: NDArray[Any] = np.frombuffer(self._bytes[name], dtype)
            built[name] = Texts(np.array(list(self._codes[name]), object), array) if name in self._codes else array
        for name in sorted(self._spread.keys() - built.keys()):
            blocks = self._spread.pop(name)
            has_texts = any(block.dtype == object for _, block in blocks)
            array = np.full(self.count, np.nan, object if has_texts else np.float64)
            for start, block in blocks:
                array[start : start + len(block)] = block
            built[name] = Texts.of(array) if has_texts else array
        return built

    def _add(self, name: str, values: Sequence[Any]) -> None:
        self._bytes[name] += np.fromiter(values, self._dtypes[name], len(values)).data


def _dtype(annotation: Any) -> type:
    """A text is stored as a 32-bit code."""
    if annotation in (bool, int, float):
        return {bool: np.bool_, int: np.int64, float: np.float64}[annotation]
    return np.float64 if set(get_args(annotation)) in ({int, type(None)}, {float, type(None)}) else np.int32
