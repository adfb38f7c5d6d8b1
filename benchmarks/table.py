"""Figures as the Markdown tables of docs/benchmarks.md."""

from collections.abc import Sequence

Row = dict[str, str]  # one whose first column is new begins a new table
MISSED = "MISSED"


def target(met: bool) -> Row:
    return {"Target": "met" if met else MISSED}


def milliseconds(*times_s: float | None) -> str:
    return " / ".join("-" if time_s is None else _three_digits(time_s * 1e3) for time_s in times_s)


def megabytes(size_bytes: float) -> str:
    return f"{size_bytes / 1e6:,.0f}"


def markdown(rows: Sequence[Row]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _three_digits(number: float) -> str:
    return f"{number:,.{2 if number < 10 else 1 if number < 100 else 0}f}"
