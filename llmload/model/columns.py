"""A run's stored rows as numpy columns."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from llmload.model.arrays import Change, Changed, Kept, Masked, Rows, Stored, texts_of
from llmload.wording import did_you_mean

BATCH_ROWS = 131_072
_FEW_GROUPS = 8


class Columns:
    """Rows as named arrays. A missing number is NaN, a missing text None; a tag that no row has is all NaN.

    A column is read when it is asked for. Those of a long run are on disk until then, so hold few at a time, or work
    through `batches`.
    """

    def __init__(self, arrays: Mapping[str, Stored], rows: Rows | None = None, *, closed: bool = False) -> None:
        """`closed` says that the rows have fixed fields, so that any other name is a mistake."""
        self._arrays = arrays
        self._closed = closed
        # A selection shares the arrays, since a cell has dozens of selections.
        self._selection: Rows | Masked = np.arange(_length(arrays)) if rows is None else rows

    @property
    def _rows(self) -> Rows:
        return self._selection[:]

    def _with(self, selection: Rows | Masked) -> "Columns":
        return Columns(self._arrays, cast(Rows, selection), closed=self._closed)

    def __len__(self) -> int:
        return len(self._selection)

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name in self._arrays:
            return self._arrays[name][self._rows]
        if self._closed and not name.startswith(("tags.", "bounds.")):
            raise LookupError(f"there is no column {name!r}{did_you_mean(name, self.names)}")
        return np.full(len(self), np.nan)

    @property
    def names(self) -> list[str]:
        return list(self._arrays)

    def where(self, rows: "NDArray[Any] | slice | Callable[[Columns], NDArray[np.bool_]]") -> "Columns":
        """By mask, by index or by slice; or by a function that gives the mask of a batch."""
        if callable(rows):
            rows = self.compute(rows)
        if isinstance(rows, np.ndarray) and rows.dtype == np.bool_ and rows.shape == (len(self),) and len(self):
            first, count = int(rows.argmax()), np.count_nonzero(rows)
            if rows[first : first + count].all():  # a slice takes no memory
                return self if count == len(self) else self.where(slice(first, first + count))
            if count > max(BATCH_ROWS, len(self)) / 8:
                return self._with(Masked(self._selection, rows))
        return self._with(self._selection[rows])

    def batches(self, *, by_user: bool = False) -> Iterator["Columns"]:
        """At least one selection, each small enough to work on. `by_user` keeps each user's requests in one."""
        count = math.ceil(len(self) / BATCH_ROWS)
        if count <= 1:
            yield self
        elif by_user:
            numbers = self.compute(lambda batch: (batch["user"] % count).astype(np.uint16))
            for number in np.unique(numbers):
                rows = self._selection[numbers == number]  # from all over the run, and so slow to read
                kept = {name: Kept(stored, rows) for name, stored in self._arrays.items()}
                yield Columns(kept, np.arange(len(rows)), closed=self._closed)
        else:
            yield from map(self._with, np.split(self._rows, range(BATCH_ROWS, len(self), BATCH_ROWS)))

    def compute(self, of_batch: Callable[["Columns"], NDArray[Any]]) -> NDArray[Any]:
        """The function's value for each row. It is called with one batch at a time."""
        column, start = None, 0
        for batch in self.batches():
            values = of_batch(batch)
            column = np.empty((len(self), *values.shape[1:]), values.dtype) if column is None else column
            column[start : (start := start + len(batch))] = values
        assert column is not None
        return column

    def codes(self, name: str) -> tuple[list[Any], NDArray[np.intp]]:
        """A column's values in order, and each row's place among them; -1 for a row that has none."""
        values, codes = self._codes(name)
        return values, codes.astype(np.intp)

    def groups(self, name: str) -> Iterator[tuple[Any, "Columns"]]:
        """The rows for each value of a column, in its order, without those that have none."""
        values, codes = self._codes(name)
        if len(values) <= _FEW_GROUPS:
            yield from ((value, self.where(codes == code)) for code, value in enumerate(values))
            return
        ordered, ends = self.where(np.argsort(codes, kind="stable")), np.bincount(codes + 1).cumsum()
        for value, start, end in zip(values, ends, ends[1:], strict=False):
            yield value, ordered.where(slice(start, end))

    def _codes(self, name: str) -> tuple[list[Any], NDArray[np.int32]]:
        found: defaultdict[Any, int] = defaultdict(itertools.count().__next__)

        def as_found(batch: Columns) -> NDArray[np.int32]:
            distinct, codes = batch._distinct(name)
            return np.fromiter(map(found.__getitem__, distinct), np.int32, len(distinct)).take(codes)

        codes = self.compute(as_found)
        texts = [value for value in found if isinstance(value, str)]
        values = sorted(value for value in found if value is not None and not isinstance(value, str)) + sorted(texts)
        places = dict(zip([None, *values], range(-1, len(values)), strict=True))
        return values, np.fromiter(map(places.__getitem__, found), np.int32, len(found))[codes]

    def _distinct(self, name: str) -> tuple[list[Any], NDArray[np.integer[Any]]]:
        if name in self._arrays and (texts := texts_of(self._arrays[name], self._rows)):
            return texts.values.tolist(), texts.codes
        column = self[name]
        numbers = np.unique(column)  # NaN comes last, and once
        values = [None if x != x else int(x) if x % 1 == 0 else x for x in numbers.tolist()]
        return values, np.searchsorted(numbers, column)


def _length(arrays: Mapping[str, Stored]) -> int:
    return len(cast(Sized, next(iter(arrays.values()), ())))


NO_ROWS = Columns({})


def change_of(batch: Columns, which: NDArray[np.bool_], values: NDArray[Any]) -> Change:
    order = np.argsort(rows := batch._rows[which])
    return Change(rows[order], values[which][order].astype(np.float64))


def with_changes(source: Columns, changes: Mapping[str, Sequence[Change]]) -> Columns:
    """`same_rows` carries the changes over to a selection of these rows."""
    arrays = dict(source._arrays)
    for name, each in changes.items():
        arrays[name] = Changed(arrays.get(name), [change for change in each if len(change.rows)])
    return Columns(arrays, source._rows, closed=source._closed)


def same_rows(selection: Columns, source: Columns) -> Columns:
    return source._with(selection._selection)


def counter_of(some: Columns) -> Callable[[Columns], int]:
    """It tells how many of these rows another selection from the same rows holds."""
    rows = some._rows
    is_one = np.zeros(rows.max(initial=-1) + 2, np.bool_)  # the last stands for all later rows
    is_one[rows] = True
    return lambda other: sum(int(is_one.take(batch._rows, mode="clip").sum()) for batch in other.batches())
