"""The rows of a JSON, JSON Lines, CSV or plain text file. The content tells which it is."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from llmload.errors import UsageError
from llmload.model.data_format import UnusableRow, column_key
from llmload.workloads.data.text import open_text

MAX_ROW_CHARS = 16 * 2**20
_GAP_ROWS = 4  # the characters that may lie between two rows, in units of MAX_ROW_CHARS
_SPARE_LINES = 2_000_000  # lines with no row; a spreadsheet can end in a million
_LINES_PER_ROW = 1000  # each row adds this many to them
_HEAD_CHARS = 2**16
_HEAD_LINES = 20  # the most that a title may take

_NOT_PLAIN = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".yaml", ".yml"}
_COMMENTS = re.compile(r"(?:\s*(?:#|//).*\n)*\s*")
_ARRAY = re.compile(r'\[\s*[{"\[\]]')
_INDENTED = re.compile(r"\{(.*[\[{])?[ \t]*\n")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(strict=False)


class Row(NamedTuple):
    place: str
    value: Any  # what the row holds, or an UnusableRow
    chars: int = 0


class _BoundedFile:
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


def either(names: Sequence[str]) -> str:
    *others, last = dict.fromkeys(names or ["any known format"])
    return f"{', '.join(others)} or {last}" if others else last


def read_rows(path: Path, csv_columns: Sequence[str]) -> Iterator[Row]:
    """A CSV header has at least one of `csv_columns`."""
    with open_text(path) as file:
        head = file.read(_HEAD_CHARS)
        file.seek(0)
        source, place = _BoundedFile(file), "the start"
        try:
            for row in _rows(path, head, source, csv_columns):
                source.found_row()
                place = f"the row after {row.place}"
                yield row
        except UnusableRow as why:
            yield Row(place, why)


def _rows(path: Path, head: str, file: _BoundedFile, csv_columns: Sequence[str]) -> Iterator[Row]:
    lines = head.split("\n")[:_HEAD_LINES]
    starts = [line.lstrip()[:1] for line in lines if line.strip()]
    comments = _COMMENTS.match(head)
    start = comments.end() if comments else 0
    if _ARRAY.match(head, start) or _INDENTED.match(head, start):
        file.read(start)
        yield from _json_items(file)
    elif starts and 2 * starts.count("{") >= len(starts):
        yield from (_decode(row) for row in _lines(file))
    elif header := _find_header(lines, {*map(column_key, csv_columns)}):
        yield from _csv_rows(file, *header)
    elif starts and (_NOT_PLAIN & {*map(str.lower, path.suffixes)} or re.match(r"(?i)\s*<(!doctype|html)", head)):
        columns = either([f"`{column}`" for column in csv_columns])
        raise UsageError(
            f"{path} is not JSON, nor CSV with a {columns} column; it begins {head.strip()[:60]!r}. "
            "If it is a prompt a line, give it the ending .txt"
        )
    else:
        yield from _lines(file)


def _lines(file: _BoundedFile) -> Iterator[Row]:
    for number, line in enumerate(iter(file.readline, ""), 1):
        if len(line) == MAX_ROW_CHARS:
            while line and not line.endswith("\n"):
                line = file.readline()
            yield Row(f"line {number}", UnusableRow(f"longer than {MAX_ROW_CHARS} characters"))
        elif text := line.lstrip("\ufeff").strip():  # joined files have a mark at each seam
            yield Row(f"line {number}", text, len(text))


def _decode(row: Row) -> Row:
    try:
        return row._replace(value=_DECODER.decode(row.value.removesuffix(","))) if row.chars else row
    except (ValueError, RecursionError):
        return Row(row.place, UnusableRow("not valid JSON"))


def _json_items(file: _BoundedFile) -> Iterator[Row]:
    """The items of an array, or indented objects one after another."""
    text = file.read(_HEAD_CHARS)
    in_array = text.startswith("[")
    position, number = 1 if in_array else 0, 1
    while True:
        between = _BETWEEN_ITEMS.match(text, position)
        position = between.end() if between else position
        if in_array and text.startswith("]", position):
            if (text[position + 1 :] + file.read(_HEAD_CHARS)).strip():
                yield Row(f"item {number}", UnusableRow("more follows the array's end, and is not read"))
            return
        try:
            value, end = _DECODER.raw_decode(text, position)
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


def _find_header(lines: list[str], known: set[str]) -> tuple[int, str] | None:
    """How many lines stand above the header, and the delimiter."""
    for above, line in enumerate(lines):
        delimiter = max(",;\t|", key=line.count)
        names = [column_key(name) for name in line.split(delimiter)]
        # In a plain list, a line may well be one of these words, or a sentence that has one between commas.
        below = next(filter(str.strip, lines[above + 1 :]), line)
        heads_table = len(names) > 1 and (below.count(delimiter) >= len(names) - 1 or '"' in below)
        if known & {*names} and max(map(len, names)) < 32 and (above == 0 or heads_table):
            return above, delimiter
    return None


def _csv_rows(file: _BoundedFile, above: int, delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(MAX_ROW_CHARS)
    lines = islice(iter(file.readline, ""), above, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    names: list[str] = []
    while True:
        place = f"line {above + reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            yield Row(place, UnusableRow("a quote that is not closed at the end of its cell"))
            continue
        if not names:
            names = cells
        elif "".join(cells[len(names) :]).strip():
            yield Row(place, UnusableRow("more cells than the header has"))
        elif "".join(cells).strip() and cells != names:
            yield Row(place, dict(zip(names, cells, strict=False)), sum(map(len, cells)))
