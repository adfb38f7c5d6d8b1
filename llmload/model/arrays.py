"""What can stand for an array behind `Columns`, in less memory or with less reading."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.signedinteger[Any]]


class Stored(Protocol):
    """An array, or what stands for one. If it holds texts, it may also give them coded, by `texts(rows)`."""

    def __getitem__(self, rows: Rows, /) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Texts:
    """A column of texts that holds each one once."""

    values: NDArray[np.object_]
    codes: NDArray[np.integer[Any]]

    @classmethod
    def of(cls, column: Iterable[Any]) -> "Texts":
        places: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
        codes = np.fromiter((places[value if value == value else None] for value in column), np.int32)  # NaN is None
        return cls(np.array(list(places), object), codes)

    def __getitem__(self, rows: Rows | slice) -> NDArray[np.object_]:
        return self.values.take(self.codes[rows])

    def texts(self, rows: Rows | slice) -> "Texts":
        """Without the texts that none of these rows has."""
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.values)) > 0
        return Texts(self.values[used], (used.cumsum(dtype=np.int32) - 1)[codes])


class Masked:
    """Many of some rows, at a bit for each: a long cell's slices would otherwise each hold a large index."""

    def __init__(self, among: "Rows | Masked", mask: NDArray[np.bool_]) -> None:
        self._among, self._bits, self._count = among, np.packbits(mask), int(np.count_nonzero(mask))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: NDArray[Any] | slice) -> Rows:
        return self._among[np.unpackbits(self._bits, count=len(self._among)).view(np.bool_)][rows]


@dataclass
class Kept:
    """Some rows of a column, which are read only once."""

    stored: Stored
    rows: Rows

    @cached_property
    def _values(self) -> NDArray[Any] | Texts:
        return texts_of(self.stored, self.rows) or self.stored[self.rows]

    def __getitem__(self, rows: Rows) -> NDArray[Any]:
        return self._values[rows]

    def texts(self, rows: Rows) -> Texts | None:
        return texts_of(self._values, rows)


def texts_of(stored: Stored, rows: Rows) -> Texts | None:
    """None if it holds numbers."""
    if hasattr(stored, "texts"):
        texts: Texts | None = stored.texts(rows)
        return texts
    return Texts.of(stored[rows]) if stored[rows[:0]].dtype.kind in "OT" else None


class Change(NamedTuple):
    """New values for some rows of a column."""

    rows: Rows  # in order
    values: NDArray[np.float64]


@dataclass(frozen=True)
class Changed:
    """A column with other values in some rows."""

    original: Stored | None
    changes: Sequence[Change]

    def __getitem__(self, rows: Rows) -> NDArray[np.float64]:
        column = np.full(len(rows), np.nan) if self.original is None else self.original[rows].astype(float, copy=False)
        for changed, values in self.changes:
            near = np.flatnonzero((rows >= changed[0]) & (rows <= changed[-1]))
            places = np.searchsorted(changed, rows[near])
            found = changed[places] == rows[near]
            column[near[found]] = values[places[found]]
        return column
