"""Columns that are kept in pages in a temporary file, so that a long run need not fit in memory."""

import os
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from llmload.errors import UsageError
from llmload.model.arrays import Rows, Texts

PAGE_ROWS = 16_384
_MOST_IN_MEMORY_BYTES = 8 * 1024 * 1024
_ROWS_AT_ONCE, _PAGES_AT_ONCE = 131_072, 16

Page = NDArray[Any] | Texts


class _Place(NamedTuple):
    offset: int
    size: int


class Scratch:
    """It has no name, and is gone with its last column or with the process."""

    def __init__(self, near: Path) -> None:
        # The usual place for temporary files may be small, and in memory. The run's own disk may be full.
        folders = [str(near), tempfile.gettempdir()]
        self._folder = max(folders, key=lambda folder: os.access(folder, os.W_OK) * shutil.disk_usage(folder).free)
        self._file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY_BYTES, dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, page: Page) -> _Place:
        try:
            offset = self._file.seek(0, os.SEEK_END)
            pickle.dump(page, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            raise UsageError(
                f"a long run is analysed through a temporary file in {self._folder}, which could not be written:"
                f" {error.strerror}; make room there"
            ) from None
        return _Place(offset, self._file.tell() - offset)

    def get(self, place: _Place) -> Page:
        self._file.seek(place.offset)
        page: Page = pickle.loads(self._file.read(place.size))
        return page


class PagedColumn:
    """A page that was never stored holds missing values."""

    def __init__(self, scratch: Scratch, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self._scratch = scratch
        self._pages: dict[int, Page | _Place] = {}

    def store(self, number: int, page: Page) -> None:
        if isinstance(page, Texts):
            if self.dtype.kind == "f":  # a tag that held only numbers so far
                self.dtype = np.dtype(object)
            kept = Texts(page.values, _compact(page.codes.astype(np.min_scalar_type(len(page.values)))))
            self._pages[number] = kept if len(page.values) == 1 else self._scratch.put(kept)
        else:
            small = _compact(page)
            self._pages[number] = self._scratch.put(page) if small is page else small

    def __getitem__(self, rows: Rows) -> NDArray[Any]:
        values = np.empty(len(rows), self.dtype)
        for mine, pages, places in self._parts(rows):
            values[mine] = pages[places]
        return values

    def texts(self, rows: Rows) -> Texts | None:
        """None if it holds numbers. A text may have a code for each page that it is in."""
        if self.dtype.kind not in "OT":
            return None
        codes, values = np.zeros(len(rows), np.int32), [np.zeros(0, object)]
        for mine, pages, places in self._parts(rows):
            used = pages.texts(places) if isinstance(pages, Texts) else Texts.of(pages[places].tolist())
            codes[mine] = used.codes + sum(map(len, values))
            values.append(used.values)
        return Texts(np.concatenate(values), codes)

    def _parts(self, rows: Rows) -> Iterator[tuple[Rows | slice, Page, Rows]]:
        """The places in `rows` of some that lie close together, their pages as one, and their places in that."""
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE].astype(np.intp)
            if np.ptp(some) < _PAGES_AT_ONCE * PAGE_ROWS:
                yield slice(start, start + len(some)), *self._joined(some)
                continue
            stretches = some // (_PAGES_AT_ONCE * PAGE_ROWS)
            order = np.argsort(stretches, kind="stable")
            for mine in np.split(order, np.flatnonzero(np.diff(stretches[order])) + 1):
                yield start + mine, *self._joined(some[mine])

    def _joined(self, rows: Rows) -> tuple[Page, Rows]:
        first, last = rows.min() // PAGE_ROWS, rows.max() // PAGE_ROWS
        pages, places = [self._page(number) for number in range(first, last + 1)], rows - first * PAGE_ROWS
        if self.dtype.kind != "O":
            return np.concatenate(cast(list[NDArray[Any]], pages)), places
        texts = [page if isinstance(page, Texts) else Texts.of(page.tolist()) for page in pages]
        offsets = np.cumsum([0, *(len(page.values) for page in texts)], dtype=np.int32)
        codes = np.concatenate([page.codes + offset for page, offset in zip(texts, offsets, strict=False)])
        return Texts(np.concatenate([page.values for page in texts]), codes), places

    def _page(self, number: int) -> Page:
        if (page := self._pages.get(number)) is None:
            missing = np.broadcast_to(np.nan, PAGE_ROWS)
            return Texts(np.array([None]), np.zeros(PAGE_ROWS, np.uint8)) if self.dtype.kind == "O" else missing
        return self._scratch.get(page) if isinstance(page, _Place) else page


def _compact(page: NDArray[Any]) -> NDArray[Any]:
    """If all its values are the same, an array that holds only one."""
    same = page.dtype.kind != "T" and page.tobytes() == page[:1].tobytes() * len(page)
    return np.broadcast_to(page[:1].copy(), len(page)) if same else page
