"""Tells from its suffix and content whether a file is JSON, JSON Lines, CSV, Parquet or plain text, and reads it."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from llmload.errors import UsageError
from llmload.model.data_format import UnusableRow, column_key
from llmload.workloads.data import parquet
from llmload.workloads.data.readers import (
    DECODER,
    BoundedFile,
    Row,
    csv_rows,
    decode,
    json_items,
    json_lines,
    parquet_rows,
    text_lines,
)
from llmload.workloads.data.text import open_text

_HEAD_CHARS = 2**16
_HEAD_LINES = 20  # the most that a title may take

_PLAIN = {".txt", ".text"}
_JSON_LINES = {".jsonl", ".ndjson"}
_NOT_PLAIN = {".csv", ".tsv", ".json", ".yaml", ".yml", ".parquet", *_JSON_LINES}
_DELIMITERS = ",;\t|"
_COMMENTS = re.compile(r"(?:\s*(?:#|//).*\n)*\s*")
_ARRAY = re.compile(r'\[\s*[{"\[\]]')
_INDENTED = re.compile(r"\{(.*[\[{])?[ \t]*\n")


class UnknownTable(UsageError):
    """A table whose header has no column that a format knows."""

    def __init__(self, message: str, columns: Sequence[str]) -> None:
        super().__init__(message)
        self.columns = columns


def either(names: Sequence[str]) -> str:
    *others, last = dict.fromkeys(names or ["any known format"])
    return f"{', '.join(others)} or {last}" if others else last


def read_rows(
    path: Path, csv_columns: Sequence[str], plain_text: bool = True, other_columns: Sequence[str] = ()
) -> Iterator[Row]:
    """A CSV header has one of `csv_columns`, or of the `other_columns`, which no message names.

    Only with `plain_text` can a file be a prompt a line.
    """
    if parquet.is_parquet(path):
        yield from parquet_rows(path)
        return
    known = {*map(column_key, [*csv_columns, *other_columns])}
    with open_text(path) as file:
        head = file.read(_HEAD_CHARS)
        file.seek(0)
        source, place = BoundedFile(file), "the start"
        try:
            for row in _rows(path, head, source, csv_columns, plain_text, known):
                source.found_row()
                place = f"the row after {row.place}"
                yield row
        except UnusableRow as why:
            yield Row(place, why)


def _rows(
    path: Path, head: str, file: BoundedFile, csv_columns: Sequence[str], plain_text: bool, known: set[str]
) -> Iterator[Row]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    said_plain = plain_text and suffix in _PLAIN  # then only what can't be a list of prompts is anything else
    lines = head.split("\n")[:_HEAD_LINES]
    filled = [line.strip() for line in lines if line.strip()]
    comments = _COMMENTS.match(head)
    start = comments.end() if comments else 0
    if suffix in _JSON_LINES and len(filled) > 1 and all(map(_is_json, filled[:2])):
        return json_lines(file)
    if (_ARRAY.match(head, start) or _INDENTED.match(head, start)) and (not said_plain or _is_only_json(head, start)):
        file.read(start)
        return json_items(file)
    objects = [line for line in filled if line.startswith("{")]
    if said_plain:
        objects = [line for line in objects if _is_json(line) or (len(head) == _HEAD_CHARS and line == filled[-1])]
    if filled and 2 * len(objects) >= len(filled) + said_plain:
        return json_lines(file)
    if header := _find_header(lines, known, said_plain):
        return csv_rows(file, *header)
    is_html = not said_plain and re.match(r"(?i)\s*<(!doctype|html)", head)
    if filled and (suffix in _NOT_PLAIN or is_html or not plain_text):
        raise _refusal(path, head, filled, csv_columns, plain_text)
    return text_lines(file)


def _is_json(line: str) -> bool:
    return not isinstance(decode(Row("", line, len(line))).value, UnusableRow)


def _is_only_json(head: str, start: int) -> bool:
    """As far as the head goes."""
    try:
        rest = head[DECODER.raw_decode(head, start)[1] :].strip()
    except json.JSONDecodeError as error:
        at_the_end = error.msg.startswith("Unterminated") or error.pos > _HEAD_CHARS - 32
        return len(head) == _HEAD_CHARS and at_the_end
    except (ValueError, RecursionError):
        return False
    return not rest or head[start] == rest[0] == "{"


def _refusal(path: Path, head: str, lines: list[str], csv_columns: Sequence[str], plain_text: bool) -> UsageError:
    message = f"{path} is not JSON, nor CSV with a {either([f'`{column}`' for column in csv_columns])} column"
    for line, below in zip(lines, [*lines[1:], lines[-1]], strict=True):
        names = _names(line)
        if len(names) > 1 and all(names[1:]) and _heads_table(line, below) and max(map(len, names)) < 64:
            return UnknownTable(message, names)
    advice = ". If it is a prompt a line, give it the ending .txt" if plain_text else ""
    return UsageError(f"{message}; it begins {head.strip()[:60]!r}{advice}")


def _find_header(lines: list[str], known: set[str], said_plain: bool) -> tuple[int, str] | None:
    """How many lines stand above the header, and the delimiter."""
    for above, line in enumerate(lines):
        keys = [column_key(name) for name in _names(line)]
        if not known & {*keys} or any(len(key) >= 32 for key in {*keys} - known):
            continue
        # In a plain list, a line may well be one of these words, or a sentence that has one between commas.
        heads_table = len(keys) > 1 and _heads_table(line, next(filter(str.strip, lines[above + 1 :]), line))
        is_prose = re.search("[,;] ", line)
        if (heads_table and not is_prose) if said_plain else (heads_table or above == 0):
            return above, _delimiter(line)
    return None


def _delimiter(line: str) -> str:
    return max(_DELIMITERS, key=line.count)


def _names(line: str) -> list[str]:
    return [name.strip(' "') for name in line.split(_delimiter(line))]


def _heads_table(line: str, below: str) -> bool:
    return below.count(_delimiter(line)) >= line.count(_delimiter(line)) or '"' in below
