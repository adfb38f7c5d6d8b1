"""The usable rows of a file by number, with a bounded part of it in memory."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

from llmload.errors import UsageError
from llmload.model.author import Scene
from llmload.workloads.data.formats import Row, Unusable

T = TypeVar("T")

_HELD_CHARS = 16 * 2**20
_HOPELESS_ROWS = 100_000
_CHARS_A_ROW = 500  # what Python's objects add to any row


class Dataset(Generic[T]):
    """Numbers may come in any order, but only roughly rising ones are cheap in a file that is not held whole.

    `read` gives the file's rows from its start. One whose value is None is passed over without a word.
    """

    def __init__(self, path: Path, read: Callable[[], Iterator[Row]]) -> None:
        self._path = path
        self._read = read
        self._rows = read()
        self._next = 0
        self._held: OrderedDict[int, Row] = OrderedDict()
        self._held_chars = 0
        self.size: int | None = None  # known once the end has been reached
        self._position = 0  # in this pass, skipped rows included
        self._furthest = 0
        self._unusable_run = 0
        self._skipped: Counter[str] = Counter()
        self._first_skipped: dict[str, str] = {}
        self._told = (0, 0)  # rows read, and skipped, at the last note

    def survey(self, scene: Scene) -> None:
        """Read as much as is held, refuse a file with nothing to play, and tell the report of skipped rows."""
        while self.size is None and self._next == len(self._held) and (self._held or self._furthest < _HOPELESS_ROWS):
            self._advance()
            scene.pause()
        if not self._held:
            rows = "row" if self.size == 0 else f"row in its first {self._furthest}"
            reasons = self._reasons() or "it is empty, or has none in the window"
            raise UsageError(f"{self._path} has no usable {rows}: {reasons}. See docs/data-files.md for the formats")
        self._tell(scene)

    def get(self, scene: Scene, number: int) -> T | None:
        """None past the end."""
        while number not in self._held:
            if self.size is not None and number >= self.size:
                return None
            if number < self._next:
                self._rewind()
            self._advance()
            # Only here may another user take over: a generator can't be entered twice.
            scene.pause()
            if self._skipped.total() > self._told[1] and (self.size or self._furthest >= 4 * self._told[0]):
                self._tell(scene)
        value: T = self._held[number].value
        return value

    def _rewind(self) -> None:
        self._rows, self._next, self._position, self._unusable_run = self._read(), 0, 0, 0

    def _advance(self) -> None:
        try:
            row = next(self._rows, None)
        except UsageError:
            self._rewind()  # or the next caller would take the spent generator for the file's end
            raise
        if row is None:
            self.size = self._next
            return
        if row.value is None:
            return
        self._position += 1
        first_time = self._position > self._furthest
        self._furthest = max(self._furthest, self._position)
        if not isinstance(row.value, Unusable):
            self._unusable_run = 0
            self._hold(row)
            return
        self._unusable_run += 1
        if self._next and self._unusable_run >= _HOPELESS_ROWS:
            self._rows = iter(())
            row = Row(row.place, Unusable(f"{_HOPELESS_ROWS} unusable rows one after another, so the file ends there"))
        if first_time:
            self._skipped[str(row.value)] += 1
            self._first_skipped.setdefault(str(row.value), row.place)

    def _hold(self, row: Row) -> None:
        if self._next not in self._held:
            self._held_chars += row.chars + _CHARS_A_ROW
        self._held[self._next] = row
        self._held.move_to_end(self._next)
        self._next += 1
        while self._held_chars > _HELD_CHARS and len(self._held) > 1:
            self._held_chars -= self._held.popitem(last=False)[1].chars + _CHARS_A_ROW

    def _tell(self, scene: Scene) -> None:
        self._told = (self._furthest, self._skipped.total())
        if self._skipped:
            rows = f"{'the first' if self.size is None else 'its'} {self._furthest} rows"
            scene.note("skipped_rows", f"{self._path.name}: skipped {self._told[1]} of {rows}: {self._reasons()}.")

    def _reasons(self) -> str:
        return "; ".join(
            f"{why} ({count}, first at {self._first_skipped[why]})" for why, count in self._skipped.most_common()
        )


def parsed(rows: Iterator[Row], parse: Callable[[Any], object]) -> Iterator[Row]:
    for row in rows:
        try:
            yield row if isinstance(row.value, Unusable) else Row(row.place, parse(row.value), row.chars)
        except Unusable as why:
            yield Row(row.place, why)


def edition(path: Path) -> tuple[int, int] | None:
    """Part of a cache's key, so that a file that is edited between two runs from the web UI is read again."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
