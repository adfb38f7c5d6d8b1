"""A table as text, ready for any renderer to lay out."""

import re
from typing import NamedTuple

from llmload.formatting import SCALED, quantity
from llmload.model.sections import Column, Table, TableEntry, Value
from llmload.report.text import printable

_FIGURE = re.compile(r"[-+<>≥]? ?\d|-$|no interval$")


class Grid(NamedTuple):
    title: str
    heads: list[str]
    rows: list[list[str]]
    numeric: list[bool]  # by column: set to the right, and never broken across lines
    note: str


def grid(table: Table, most_rows: int) -> Grid:
    """A longer table keeps its first and last rows: where it is sorted, those are its extremes."""
    kept, note, half = list(table.rows), table.note, most_rows // 2
    cut = len(kept) > most_rows
    if cut:
        kept = kept[:half] + kept[-half:]
        whole = f"{table.export}.csv" if table.export else "report.json"
        note = f"The first and last {half} of {len(table.rows):,} rows; {whole} has them all. {note}"
    # A column of labels that no row has says nothing. One of figures says that they were not measured.
    shown = {n: c for n, c in enumerate(table.columns) if c.unit or any(row[n] is not None for row in kept)}
    rows = [[printable(_text(row[n], c)) for n, c in shown.items()] for row in kept]
    numeric = [n > 0 and all(_FIGURE.match(row[n]) for row in rows if row[n]) for n in range(len(shown))]
    if cut:
        rows.insert(half, ["..."] * len(shown))
    return Grid(printable(table.title), [_head(c) for c in shown.values()], rows, numeric, printable(note).strip())


def _text(entry: TableEntry, column: Column) -> str:
    if not isinstance(entry, Value):
        return quantity(entry, _unless_in_head(column.unit))
    text = quantity(entry.number, entry.unit)
    if entry.void and entry.number is not None:
        return f"{text} (void)"
    return f"{text} ± {quantity(entry.margin, _unless_in_head(entry.unit))}" if entry.margin else text


def _unless_in_head(unit: str) -> str:
    """A scaled unit differs from row to row. Any other is said once."""
    return unit if unit in SCALED else ""


def _head(column: Column) -> str:
    said = column.unit in SCALED or column.unit.lower() in column.title.lower()
    return printable(column.title if said else f"{column.title} ({column.unit})")
