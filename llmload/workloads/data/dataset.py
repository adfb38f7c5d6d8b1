"""The usable rows of a file by number, with a bounded part of it in memory."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from llmload.errors import UsageError
from llmload.model.author import Scene
from llmload.model.data_format import DataFormat, Layout, UnusableRow
from llmload.model.units import TimeUnit
from llmload.workloads.data.account import Account, ParsedRow
from llmload.workloads.data.conversations import ConversationAccount, joined
from llmload.workloads.data.dialogue import Dialogue
from llmload.workloads.data.files import file_version
from llmload.workloads.data.parsing import Columns, RowParser, formats_of, layout_of
from llmload.workloads.data.rows import either

T = TypeVar("T")

_HELD_CHARS = 16 * 2**20
_MAX_UNUSABLE_ROWS = 100_000
_CHARS_PER_ROW = 500  # what Python's objects add to any row


class Dataset(Generic[T]):
    """A file's usable rows, from `open_dataset` or `open_trace`.

    A workload calls `check(scene)` in `prepare`, and `get(scene, author.number)` for a conversation's row. It returns
    True from `plays_rows`, so that no two workers play the same one. Numbers may come in any order, but only roughly
    rising ones are cheap in a file that is not held whole.
    """

    def __init__(
        self,
        path: Path,
        read: Callable[[], Iterator[ParsedRow]],
        parser: RowParser | None = None,
        account: Account | None = None,
    ) -> None:
        """`read` gives the file's rows from its start. One whose value is None is left out and not counted."""
        self._path, self._read = path, read
        self._parser = parser or RowParser((), Layout(), "")
        self._held: OrderedDict[int, ParsedRow] = OrderedDict()
        self._held_chars = 0
        self.size: int | None = None  # known once the end has been reached
        self._furthest = 0
        self._account = account or Account()
        self._rows_at_note = self._skipped_at_note = self._unused_at_note = 0
        self._description = ""
        self._rewind()

    def check(self, scene: Scene) -> None:
        """Read as much as is held, refuse a file with nothing to play, and tell the report what was read."""
        while self.size is None and self._next == len(self._held):
            if not self._held and self._furthest >= _MAX_UNUSABLE_ROWS:
                break
            self._advance()
            scene.pause()
        self._parser.check_columns(self._path, has_usable_rows=bool(self._held))
        if not self._held:
            rows = "row" if self.size == 0 else f"row in its first {self._furthest}"
            reasons = self._account.reasons() or "it is empty, or has none in the window"
            raise UsageError(f"{self._path} has no usable {rows}: {reasons}. {self._parser.advice()}")
        self._note(scene)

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
            if (self.size or self._furthest >= 4 * self._rows_at_note) and self._has_news:
                self._note(scene)
        value: T = self._held[number].value
        return value

    def _rewind(self) -> None:
        self._rows = self._read()
        self._next = self._unusable_in_a_row = 0
        self._position = 0  # in this pass, skipped rows included

    def _advance(self) -> None:
        try:
            row = next(self._rows, None)
        except Exception:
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
        if isinstance(row.value, UnusableRow):
            self._unusable_in_a_row += 1
            if self._next and self._unusable_in_a_row >= _MAX_UNUSABLE_ROWS:
                self._rows = iter(())
                reason = f"{_MAX_UNUSABLE_ROWS} unusable rows one after another, so the file ends there"
                row = row._replace(value=UnusableRow(reason))
        else:
            self._unusable_in_a_row = 0
            self._hold(row)
        if first_time:
            self._account.add(row)

    def _hold(self, row: ParsedRow) -> None:
        if self._next not in self._held:
            self._held_chars += row.chars + _CHARS_PER_ROW
        self._held[self._next] = row
        self._held.move_to_end(self._next)
        self._next += 1
        while self._held_chars > _HELD_CHARS and len(self._held) > 1:
            self._held_chars -= self._held.popitem(last=False)[1].chars + _CHARS_PER_ROW

    @property
    def _has_news(self) -> bool:
        return self._account.skipped.total() > self._skipped_at_note or len(self._account.unused) > self._unused_at_note

    def _note(self, scene: Scene) -> None:
        """The description stays the same while no new kind of thing goes unused, so that all cells say it once."""
        account, whole = self._account, self.size is not None
        if not self._description or len(account.unused) > self._unused_at_note:
            self._description = account.describe(whole)
        scene.note("data_read", f"{self._path.name}: {self._description}")
        self._rows_at_note, self._skipped_at_note = self._furthest, account.skipped.total()
        self._unused_at_note = len(account.unused)
        if account.skipped:
            skipped = f"skipped {account.skipped.total()} of {'its' if whole else 'the first'} {account.rows} rows"
            scene.note("skipped_rows", f"{self._path.name}: {skipped}: {account.reasons()}.")


def open_dataset(
    scene: Scene,
    path: Path,
    row_type: type[T],
    hints: Mapping[str, str] | None = None,
    *,
    columns: Columns | None = None,
    time_unit: TimeUnit | None = None,
) -> Dataset[T]:
    """The rows that the formats of `row_type` can read. `hints` says, by a column of theirs, what other rows are.

    A setting of type Path is already relative to the scenario file. `columns` and `time_unit` are as in `chat`.
    """
    return kept_open(scene, path, _dataset, layout_of(columns, time_unit), row_type, tuple((hints or {}).items()))


def _dataset(
    path: Path, formats: Sequence[DataFormat], layout: Layout, row_type: type, hints: Sequence[tuple[str, str]]
) -> Dataset[Any]:
    wanted = formats_of(row_type, formats, layout)
    unknown = "no " + either([" with ".join(f"`{column}`" for column in each.columns) for each in wanted])
    parser = RowParser(wanted, layout, unknown, hints)
    if row_type is Dialogue:
        return Dataset(path, lambda: joined(parser.read(path)), parser, ConversationAccount())
    return Dataset(path, partial(parser.read, path), parser)


def kept_open(scene: Scene, path: Path, make: Callable[..., Dataset[T]], *arguments: object) -> Dataset[T]:
    """`make(path, formats, *arguments)`. Later cells get the same dataset, and need not read it again."""
    key = (make, path, tuple(scene.data_formats), *arguments)
    return scene.keep(key, lambda: _open(file_version(path), *key))


@lru_cache(maxsize=4)
def _open(_version: object, make: Callable[..., Dataset[Any]], *arguments: object) -> Dataset[Any]:
    return make(*arguments)
