"""Texts and tables, ready for any renderer to escape and lay out. This is where a table's numbers are formatted."""

import re
from typing import NamedTuple

from llmload.formatting import SCALED, quantity, scaled_only
from llmload.model.sections import Column, Table, TableEntry, Value

# Terminal escapes, what XML forbids, and the marks that reverse the direction of the text around them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """One line, with each control character spelled out as Python would: names and errors come from outside."""
    line = re.sub("[\t\n\r\u2028\u2029]+", " ", text)
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], line)


class TextTable(NamedTuple):
    title: str
    heads: list[str]
    rows: list[list[str]]
    numeric: list[bool]  # by column: set to the right, and never broken across lines
    note: str
    highlighted: set[str]  # the entries that are void, or are the outcome of a check that did not pass


def as_text(table: Table, most_rows: int, is_stored: bool = True) -> TextTable:
    """A longer table keeps its first and last rows: where it is sorted, those are its extremes."""
    kept, note, half = list(table.rows), table.note, most_rows // 2
    cut = len(kept) > most_rows
    if cut:
        kept = kept[:half] + kept[-half:]
        whole = f"{table.export}.csv" if table.export else "report.json"
        where = f"; {whole} has them all" if is_stored else ""
        note = f"The first and last {half} of {len(table.rows):,} rows{where}. {note}"
    # A column of labels that no row has says nothing. One of figures says that they were not measured.
    shown = {n: c for n, c in enumerate(table.columns) if c.unit or any(row[n] is not None for row in kept)}
    rows = [[_text(row[n], column.unit) for n, column in shown.items()] for row in kept]
    if cut:
        rows.insert(half, ["..."] * len(shown))
    labels = {n for n in shown for row in kept if isinstance(row[n], str) and row[n]}
    numeric = [place > 0 and (shown[n].numeric or n not in labels) for place, n in enumerate(shown)]
    highlighted = {"fail", "void", *(_text(entry) for row in kept for entry in row if _is_void(entry))}
    highlighted |= {_text(row[0]) for n, row in enumerate(table.rows) if n in table.void_rows}
    heads = list(map(_head, shown.values()))
    return TextTable(printable(table.title), heads, rows, numeric, printable(note).strip(), highlighted)


def _text(entry: TableEntry, column_unit: str = "") -> str:
    if not isinstance(entry, Value):
        return printable(quantity(entry, scaled_only(column_unit)))
    text = printable(quantity(entry.number, entry.unit))
    if _is_void(entry):
        return f"{text} (void)"
    return f"{text} ± {quantity(entry.margin, scaled_only(entry.unit))}" if entry.margin else text


def _is_void(entry: TableEntry) -> bool:
    return isinstance(entry, Value) and entry.void and entry.number is not None


def _head(column: Column) -> str:
    as_a_word = rf"(?<![a-z]){re.escape(column.unit)}(?![a-z])"  # the W in "Power" is not one
    said = not column.unit or column.unit in SCALED or re.search(as_a_word, column.title, re.IGNORECASE)
    return printable(column.title if said else f"{column.title} ({column.unit})")
