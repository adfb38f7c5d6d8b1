"""Each figure of the matched cells, in tables and charts."""

import math
from collections.abc import Iterator, Sequence

from llmload.compare.figures import Figures, interval_text, marked
from llmload.compare.match import Match, by_shape
from llmload.formatting import number
from llmload.model.core import OVERLOADED
from llmload.model.sections import Chart, Column, Section, Series, Table, TableEntry
from llmload.stats import LEAST_REPEATS

INTERVAL = Column("95% interval", numeric=True)
FEW_CELLS = 3
_WIDE_RANGE = 50  # from the least value of a chart to its greatest


def side_by_side(figures: Figures) -> list[Table]:
    """Few cells get a table each; else each figure does."""
    if len(figures.matches) > FEW_CELLS:
        return [of_figure(figures, path, figures.matches) for path in figures.paths]
    return [
        _table(figures, f"Figures of {each.name}", "Figure", [(figures.title(p), p, each) for p in figures.paths])
        for each in figures.matches
    ]


def without_ratios(figures: Figures) -> Table:
    """Of runs that share no cell. It has rows only if each run had a single load, so that a column can stand for it."""
    sides = [(label, each.sides[label]) for label in figures.labels for each in figures.matches if each.sides[label]]
    paths = figures.paths if [label for label, _ in sides] == figures.labels else []
    rows: list[list[TableEntry]] = [
        [figures.title(path), *(figures.value(path, label, side) for label, side in sides)] for path in paths
    ]
    columns = [Column("Figure"), *(Column(label, numeric=True) for label in figures.labels)]
    return Table("Each run's figures", columns, rows, "The runs did different work, so no figure is better or worse.")


def of_figure(figures: Figures, path: str, matches: Sequence[Match]) -> Table:
    return _table(figures, figures.title(path), "Cell", [(each.name, path, each) for each in matches])


def _table(figures: Figures, title: str, first: str, rows: Sequence[tuple[str, str, Match]]) -> Table:
    baseline, *others = figures.labels
    columns = [Column(first), Column(baseline, numeric=True)]
    for label in others:
        columns += [Column(label, numeric=True), Column("Ratio", numeric=True), INTERVAL]
    few = any(len(side) < LEAST_REPEATS for _, _, each in rows for side in each.sides.values())
    note = f"An interval takes {LEAST_REPEATS} repeats a side." if few else ""
    return Table(title, columns, [[name, *_entries(figures, path, each)] for name, path, each in rows], note)


def _entries(figures: Figures, path: str, match: Match) -> Iterator[TableEntry]:
    for label, side in match.sides.items():
        yield figures.value(path, label, side)
        if label == figures.labels[0]:
            continue
        if change := figures.changes(path, label).get(match.name):
            yield from (marked(change.contrast.ratio, change.direction), interval_text(change.contrast))
        else:
            yield from ("-", None)


def chart_sections(figures: Figures) -> dict[str, Section]:
    cells = [cell for each in figures.matches for side in each.sides.values() for cell in side]
    paths = [path for path in figures.paths if any(cell.metrics.get(path) for cell in cells)]
    paths = [path for path in paths if figures.has_one_unit(path)]
    sections = {
        f"shape-{n}": Section(shape, charts=[chart(figures, path, matches) for path in paths])
        for n, (shape, matches) in enumerate(by_shape(figures.matches).items())
        if is_curve(matches)
    }
    if not sections and len(figures.matches) > 1:
        sections["cells"] = Section("Cell by cell", charts=[chart(figures, path, figures.matches) for path in paths])
    return sections


def is_curve(matches: Sequence[Match]) -> bool:
    return len(matches) > 1 and len({(each.shape, each.axis) for each in matches}) == 1 and bool(matches[0].axis)


def chart(figures: Figures, path: str, matches: Sequence[Match]) -> Chart:
    """Lines along one shape's levels of load; otherwise bars."""
    y = figures.index.column(path)
    values = {label: [figures.mean(path, each.sides[label]) for each in matches] for label in figures.labels}
    if not is_curve(matches):
        bars = [Series(label, [each.name for each in matches], own) for label, own in values.items()]
        return Chart(y.title, "bars", Column("Cell"), y, bars)
    levels = [each.level or 0 for each in matches]
    x: Sequence[float | str] = levels
    if math.inf in levels:
        x = ["all at once" if level == math.inf else number(level) for level in levels]
    lines = []
    for label, own in values.items():
        apart = {n: OVERLOADED for n, each in enumerate(matches) if each.sides[label].has(OVERLOADED)}
        lines.append(Series(label, x, own, apart=apart))
    known = [value for own in values.values() for value in own if value is not None]
    log_y = bool(known) and 0 < _WIDE_RANGE * min(known) < max(known)
    axis = matches[0].axis or Column("Load")
    return Chart(y.title, "line", axis, y, lines, log_x=levels[-1] >= 8 * levels[0], log_y=log_y)
