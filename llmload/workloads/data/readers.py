"""A reader of rows for each type of file. Each is bounded in memory and time, whatever the file holds."""

import csv
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from llmload.model.data_format import UnusableRow
from llmload.workloads.data import parquet

MAX_ROW_CHARS = 16 * 2**20
_GAP_ROWS = 4  # the characters that may lie between two rows, in units of MAX_ROW_CHARS
_SPARE_LINES = 2_000_000  # lines with no row; a spreadsheet can end in a million
_LINES_PER_ROW = 1000  # each row adds this many to them
_PIECE_CHARS = 2**16
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
DECODER = json.JSONDecoder(strict=False)


class Row(NamedTuple):
    place: str
    value: Any  # what the row holds, or an UnusableRow
    chars: int = 0


class BoundedFile:
    """A file that gives up when reading yields no rows: a small gzip can hold gigabytes of nothing."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._chars = 0  # since the last row
        self._spare_lines = _SPARE_LINES

    def read(self, size: int) -> str:
        return self._count(self._file.read(size))

    def readline(self) -> str:
        self._spare_lines -= 1
        if self._spare_lines < 0:
            raise UnusableRow(f"over {_SPARE_LINES} lines with no row, so the file ends there")
        return self._count(self._file.readline(MAX_ROW_CHARS))

    def found_row(self) -> None:
        self._chars = 0
        self._spare_lines = min(self._spare_lines + _LINES_PER_ROW, _SPARE_LINES)

    def _count(self, text: str) -> str:
        self._chars += len(text)
        if self._chars > _GAP_ROWS * MAX_ROW_CHARS:
            raise UnusableRow(f"over {_GAP_ROWS * MAX_ROW_CHARS} characters with no row, so the file ends there")
        return text


def parquet_rows(path: Path) -> Iterator[Row]:
    for number, (value, chars) in enumerate(parquet.read(path), 1):
        yield Row(f"row {number}", value if chars < MAX_ROW_CHARS else _too_long(), chars)


def _too_long() -> UnusableRow:
    return UnusableRow(f"longer than {MAX_ROW_CHARS} characters")


def text_lines(file: BoundedFile) -> Iterator[Row]:
    for number, line in enumerate(iter(file.readline, ""), 1):
        if len(line) == MAX_ROW_CHARS:
            while line and not line.endswith("\n"):
                line = file.readline()
            yield Row(f"line {number}", _too_long())
        elif text := line.lstrip("\ufeff").strip():  # joined files have a mark at each seam
            yield Row(f"line {number}", text, len(text))


def json_lines(file: BoundedFile) -> Iterator[Row]:
    return map(decode, text_lines(file))


def decode(row: Row) -> Row:
    try:
        return row._replace(value=DECODER.decode(row.value.removesuffix(","))) if row.chars else row
    except (ValueError, RecursionError):
        return Row(row.place, UnusableRow("not valid JSON"))


def json_items(file: BoundedFile) -> Iterator[Row]:
    """The items of an array, or indented objects one after another."""
    text = file.read(_PIECE_CHARS)
    in_array = text.startswith("[")
    position, number = 1 if in_array else 0, 1
    while True:
        between = _BETWEEN_ITEMS.match(text, position)
        position = between.end() if between else position
        if in_array and text.startswith("]", position):
            if (text[position + 1 :] + file.read(_PIECE_CHARS)).strip():
                yield Row(f"item {number}", UnusableRow("more follows the array's end, and is not read"))
            return
        try:
            value, end = DECODER.raw_decode(text, position)
        except (ValueError, RecursionError):
            # The item may only be cut off by the end of what has been read so far.
            held = len(text) - position
            if more := file.read(max(0, min(max(held, 2**18), MAX_ROW_CHARS - held))):
                text, position = text[position:] + more, 0
                continue
            if held or in_array:
                why = f"cut off, not valid JSON or longer than {MAX_ROW_CHARS} characters, so the file ends there"
                yield Row(f"item {number}", UnusableRow(why))
            return
        yield Row(f"item {number}", value, end - position)
        position, number = end, number + 1


def csv_rows(file: BoundedFile, above: int, delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(MAX_ROW_CHARS)
    lines = islice(iter(file.readline, ""), above, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    header: list[str] = []
    while True:
        place = f"line {above + reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            yield Row(place, UnusableRow("a quote that is not closed at the end of its cell"))
            continue
        if not header:
            header = cells
            names = [f"{name} ({at + 1})" if name in header[:at] else name for at, name in enumerate(header)]
        elif "".join(cells[len(header) :]).strip():
            yield Row(place, UnusableRow("more cells than the header has"))
        elif "".join(cells).strip() and cells != header:
            yield Row(place, dict(zip(names, cells, strict=False)), sum(map(len, cells)))
