"""What several analyses read, judge or show in the same way."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmload.hooks import STATS, CellReport, Chart, Column, Columns, Mark, Metric, Repeats, Series, Table, Value

Figures = Mapping[str, float | None]  # by path
Floats = NDArray[np.float64]
Row = dict[Column, Any]  # of a table, whose rows all have the same columns

_MOST_NAMED = 6


class Lead:
    """Which charts open the report: the more a picture is particular to the kind of run, the higher."""

    ROUNDS = 40
    AGAINST_LOAD = 30
    ACROSS_CELLS = 25
    SOAK = 20
    MIX = 15
    OVER_TIME = 10


def below(figures: Figures, name: str) -> dict[str, float]:
    """Those under a name that were measured, by the rest of their paths."""
    prefix = f"{name}."
    return {path.removeprefix(prefix): x for path, x in figures.items() if path.startswith(prefix) and x is not None}


def finite(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return values[np.isfinite(values)]


def ended_s(requests: Columns) -> Floats:
    return np.asarray(requests["start_s"] + requests["elapsed_s"])


def by_subagent(requests: Columns) -> NDArray[np.bool_]:
    return requests.compute(lambda rows: np.not_equal(rows["parent"], np.array(None)))


def previous_rows(requests: Columns) -> tuple[Columns, NDArray[np.bool_]]:
    """For each request, the one before it in its conversation; and whether there is one."""
    conversations = requests.codes("conversation")[1]
    order = np.lexsort((requests["start_s"], conversations))
    before = np.arange(len(requests))
    before[order[1:]] = order[:-1]
    return requests.where(before), (conversations[before] == conversations) & (
        requests["turn"][before] < requests["turn"]
    )


def varying_keys(settings: Sequence[Mapping[str, object]]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if len({repr(each.get(key)) for each in settings}) > 1]


def cell_label(cell: CellReport) -> str:
    return f"{cell.name} (repeat {cell.repeat})" if cell.repeat > 1 else cell.name


def table_of(title: str, rows: Sequence[Row], *, detail: bool, export: str | None = None) -> Table:
    return Table(title, list(rows[0]), [list(row.values()) for row in rows], detail=detail, export=export)


def stats_table(title: str, metrics: Iterable[Metric], figures: Figures, note: str, detail: bool = False) -> Table:
    """A row for each distribution. Times carry their unit; any other unit stands in the row's label."""
    rows: list[list[str | Value]] = []
    for metric in metrics:
        unit = "s" if metric.unit == "s" else ""
        label = metric.label if unit or metric.unit in metric.label else f"{metric.label}, {metric.unit}"
        rows.append([label, *(Value(figures[f"{metric.name}.{stat}"], unit) for stat in STATS)])
    return Table(title, [Column("Figure"), *map(Column, STATS)], rows, note, detail)


def timeline(
    title: str,
    y: Column,
    times_s: list[float],
    lines: Mapping[str, Iterable[float | None]],
    marks: Sequence[Mark] = (),
    lead: int = 0,
) -> Chart:
    series = [Series(name, times_s, list(values)) for name, values in lines.items()]
    return Chart(title, "line", Column("Time", "s"), y, series, marks, timeline=True, lead=lead)


def why_left_out(repeats: Repeats, *, above_overloaded: bool) -> str | None:
    """Why no conclusion across cells may rest on this load."""
    if not repeats.whole:
        return repeats.flaws[0]
    if repeats.whole.has("overloaded"):
        return "overloaded"
    if above_overloaded:
        return "above an overloaded rate"
    return "too few requests to rule out overload" if repeats.whole.is_unchecked("overloaded") else None


def left_out_sentence(loads: Iterable[tuple[str, Repeats, str | None]]) -> str:
    """From each load's name, its repeats, and the reason if all of it is left out."""
    names = []
    for load, repeats, reason in loads:
        names += [f"{load} ({reason})"] if reason else [f"a repeat of {load} ({flaw})" for flaw in repeats.flaws]
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return f"Left out: {', '.join(names[:_MOST_NAMED])}{more}." if names else ""
