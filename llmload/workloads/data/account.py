"""What was read from a file, what was skipped, and what was left unused in the rows that were read."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from llmload.model.data_format import UnusableRow
from llmload.model.units import TIME_UNITS_S
from llmload.wording import counted, listed

_MOST_NAMED = 12
_MOST_COUNTED = 1000  # different names; a file may have new keys in each row


class ParsedRow(NamedTuple):
    place: str
    value: Any  # what a format made of it, or an UnusableRow. None is nothing, and only lets other work go on.
    chars: int = 0
    format: str = ""
    unused: Sequence[str] = ()
    time_unit_s: float | None = None
    rows: int = 1  # of the file; several can make one conversation


def quoted(name: str) -> str:
    """A column's name, which may be anything."""
    shown = "".join(char if char.isprintable() else "?" for char in name.strip()[:40])
    return f"`{shown}`" if shown else "a column with no name"


class Account:
    """A subclass adds up the values of one type of row."""

    def __init__(self) -> None:
        self.rows = 0
        self.skipped: Counter[str] = Counter()  # by reason
        self.unused: Counter[str] = Counter()  # in how many rows
        self._first_skipped: dict[str, str] = {}
        self._formats: dict[str, None] = {}
        self._time_units_s: set[float | None] = set()

    def add(self, row: ParsedRow) -> None:
        self.rows += row.rows
        if isinstance(row.value, UnusableRow):
            self.skipped[str(row.value)] += 1
            self._first_skipped.setdefault(str(row.value), row.place)
            return
        self._formats[row.format] = None
        self._time_units_s.add(row.time_unit_s)
        self.add_unused(row.unused)
        self.add_value(row.value)

    def add_unused(self, names: Iterable[str]) -> None:
        for name in names:
            self.unused[name if name in self.unused or len(self.unused) < _MOST_COUNTED else "other keys"] += 1

    def add_value(self, value: Any) -> None:
        pass

    def content(self) -> str:
        """What the values come to."""
        return ""

    def reasons(self) -> str:
        ranked = self.skipped.most_common()
        return "; ".join(f"{why} ({count}, first at {self._first_skipped[why]})" for why, count in ranked)

    def describe(self, whole: bool) -> str:
        rows = counted(self.rows, "row") if whole else f"the first {self.rows:,} rows"
        text = ": ".join(filter(None, [f"read {rows} as {' and '.join(self._formats)}", self.content()]))
        if units := [name for name, unit_s in TIME_UNITS_S.items() if unit_s in self._time_units_s]:
            text += f", with times in {' and '.join(units)} (workload.time_unit)"
        unused = [f"{name} ({count:,})" for name, count in self.unused.most_common()]
        return f"{text}. Not used: {listed(unused, _MOST_NAMED)}." if unused else f"{text}."
