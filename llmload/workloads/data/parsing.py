"""Gives each row of a file to its format, and says what to write when there is none."""

import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from llmload.errors import UsageError
from llmload.model.data_format import (
    DataFormat,
    DataRow,
    Layout,
    UnsettledDate,
    UnusableRow,
    column_key,
    time_unit_s,
    unread,
)
from llmload.model.dates import day_comes_first
from llmload.model.units import TIME_UNITS_S, TimeUnit
from llmload.wording import listed
from llmload.workloads.data.account import ParsedRow, quoted
from llmload.workloads.data.readers import Row
from llmload.workloads.data.rows import UnknownTable, read_rows

Columns = Mapping[str, str | None]

SEE_THE_MANUAL = "See docs/data-files.md for the formats"
_MOST_COLUMNS = 1000  # that are remembered
_SHOWN_COLUMNS = 30
_ROWS_TO_SETTLE_DATES = 2_000_000


def layout_of(columns: Columns | None, time_unit: TimeUnit | None) -> Layout:
    return Layout(tuple((columns or {}).items()), TIME_UNITS_S[time_unit] if time_unit else None)


def formats_of(row_type: type, formats: Sequence[DataFormat], layout: Layout) -> list[DataFormat]:
    """In the order in which they are asked. Those with a column that the user has named go first."""
    named = {column_key(column) for column, name in layout.columns if name}

    def rank(each: DataFormat) -> tuple[int, bool, int]:
        return -len(named & {*map(column_key, each.columns)}), each.asked_last, -len(each.columns)

    return sorted((each for each in formats if each.row_type is row_type), key=rank)


class RowParser:
    """A row that no format reads is skipped for the reason `unknown`, or for the hint at one of its columns."""

    def __init__(
        self, formats: Sequence[DataFormat], layout: Layout, unknown: str, hints: Sequence[tuple[str, str]] = ()
    ) -> None:
        self._formats, self._layout, self._unknown, self._hints = formats, layout, unknown, hints
        named = [name for _, name in layout.columns if name]
        self._csv_columns = [*named, *(each.csv_column for each in formats if each.csv_column)]
        self._hinted_columns = [column for column, _ in hints]
        self._plain_text = not named and any([*each.columns] == ["prompt"] for each in formats)
        self._found: dict[str, None] = {}  # the columns of the rows so far
        self._never_read = {column_key(name) for name in named}
        self._has_unknown_rows = False

    def read(self, path: Path) -> Iterator[ParsedRow]:
        layout, dates_looked_at = self._layout, False
        for row in self._rows(path):
            parsed = self._parse(row, layout)
            if isinstance(parsed.value, UnsettledDate) and not dates_looked_at:
                day_first = yield from self._order_of_dates(path, parsed.value.column)
                layout, dates_looked_at = replace(layout, day_first=day_first), True
                parsed = self._parse(row, layout)
            yield parsed

    def check_columns(self, path: Path, has_usable_rows: bool) -> None:
        """Refuses a `workload.columns` that would have no effect."""
        found = {*map(column_key, self._found)}
        for column, name in self._layout.columns:
            if name and found and column_key(name) not in found:
                raise UsageError(f"workload.columns.{column}: {path} has no column {quoted(name)}. {self._listing()}")
            if name and has_usable_rows and column_key(name) in self._never_read:
                raise UsageError(
                    f"workload.columns.{column}: the format of {path} has no use for a column `{column}`; "
                    "docs/data-files.md lists those that can be named"
                )

    def advice(self) -> str:
        """For a file with no usable row."""
        if not (self._has_unknown_rows and self._found):
            return SEE_THE_MANUAL
        model = next((each for each in self._formats if each.similar_names), None)
        if model is None:
            return f"{self._listing()}. Name them in workload.columns; see docs/data-files.md"
        left, chosen = list(self._found), {}
        for column, pattern in model.similar_names.items():
            if name := next((each for each in left if re.search(pattern, each, re.IGNORECASE)), None):
                left.remove(name)
                shown = quoted(name).strip("`")
                chosen[column] = shown if re.fullmatch(r"\w+", shown) else f'"{shown}"'
            elif column in model.columns:
                chosen[column] = "COLUMN"
        written = ", ".join(f"{column}: {name}" for column, name in chosen.items())
        unit = ", and workload.time_unit if its times are not in seconds" if "start_s" in chosen else ""
        return f"{self._listing()}. Say which is which, as in `workload.columns: {{{written}}}`{unit}"

    def _listing(self) -> str:
        return f"Its columns are {listed([*map(quoted, self._found)], _SHOWN_COLUMNS)}"

    def _rows(self, path: Path) -> Iterator[Row]:
        try:
            yield from read_rows(path, self._csv_columns, self._plain_text, self._hinted_columns)
        except UnknownTable as table:
            self._found, self._has_unknown_rows = dict.fromkeys(table.columns), True
            self.check_columns(path, has_usable_rows=False)
            raise UsageError(f"{path} has no header that llmload knows. {self.advice()}") from None

    def _parse(self, row: Row, layout: Layout) -> ParsedRow:
        cells = row.value
        if isinstance(cells, UnusableRow):
            return ParsedRow(row.place, cells)
        if isinstance(cells, str | list):
            cells = {"prompt" if isinstance(cells, str) else "turns": cells}
        elif isinstance(cells, dict) and len(self._found) < _MOST_COLUMNS:
            self._found |= dict.fromkeys(cells)
        try:
            data = DataRow(cells, layout)
            for each in self._formats:
                if not all(map(data.__contains__, each.columns)):
                    continue
                if (value := each.parse(data)) is not None:
                    unused = [*unread(data)]
                    if self._never_read:
                        self._never_read -= {*map(column_key, cells)} - {*map(column_key, unused)}
                    name = "plain text" if isinstance(row.value, str) else each.name
                    return ParsedRow(row.place, value, row.chars, name, [*map(quoted, unused)], time_unit_s(data))
                data = DataRow(cells, layout)  # what that format looked at is still unread
        except UnusableRow as why:
            return ParsedRow(row.place, why)
        hint = self._hint(data)
        self._has_unknown_rows |= not hint
        return ParsedRow(row.place, UnusableRow(hint or self._unknown))

    def _hint(self, row: DataRow) -> str | None:
        return next((hint for column, hint in self._hints if column in row), None)

    def _order_of_dates(self, path: Path, column: str) -> Generator[ParsedRow, None, bool | None]:
        """Whether the day comes first, from the first date in the file that has only one meaning."""
        for row in islice(self._rows(path), _ROWS_TO_SETTLE_DATES):
            if isinstance(row.value, dict) and (day_first := day_comes_first(str(row.value.get(column)))) is not None:
                return day_first
            yield ParsedRow(row.place, None)
        return None
