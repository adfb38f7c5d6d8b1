"""A table as text, ready for any renderer to lay out."""

import re
from typing import NamedTuple

from llmload.report.sections import Column, Table
from llmload.report.text import printable
from llmload.report.units import SCALED, quantity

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
    units = [column.unit if column.unit in SCALED else "" for column in table.columns]
    rows = [[printable(quantity(value, unit)) for value, unit in zip(row, units, strict=True)] for row in kept]
    numeric = [n > 0 and all(_FIGURE.match(row[n]) for row in rows if row[n]) for n in range(len(units))]
    if cut:
        rows.insert(half, ["..."] * len(units))
    return Grid(printable(table.title), [_head(c) for c in table.columns], rows, numeric, printable(note).strip())


def _head(column: Column) -> str:
    said = column.unit in SCALED or column.unit.lower() in column.title.lower()
    return printable(column.title if said else f"{column.title} ({column.unit})")
