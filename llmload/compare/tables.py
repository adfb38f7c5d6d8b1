"""The tables and charts of a comparison, over the cells that every run has."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from llmload.compare import likeness
from llmload.compare.match import Match
from llmload.compare.statistics import Contrast, contrast
from llmload.formatting import number, quantity
from llmload.model.metric_index import MetricIndex, measured
from llmload.model.report import CellReport
from llmload.model.sections import Chart, Column, Section, Series, Table, TableEntry
from llmload.stats import LEAST_REPEATS

_THROUGHPUT = "output_tok_s"
_FEW_CELLS = 3
_MAIN_FIGURES = 4
_LEAST_LEAD = 1.02  # with no interval to go by

Sides = Sequence[Sequence[CellReport]]


class Peak(NamedTuple):
    """Each run's best output rate for a shape."""

    shape: str
    sides: Sides
    winner: str | None  # None where noise can explain the lead
    lead: Contrast  # of the best run over the next


class SideBySide:
    def __init__(self, labels: list[str], matches: list[Match], catalogue: MetricIndex, gated: Sequence[str]) -> None:
        self.labels, self.matches, self.catalogue = labels, matches, catalogue
        self.cells = [cell for each in matches for side in each.sides for cell in side]
        self.shapes: dict[str, list[Match]] = {each.shape: [] for each in matches}
        for each in sorted(matches, key=lambda each: each.level or 0):
            self.shapes[each.shape].append(each)
        self.medians = [path for path in catalogue.headline if path.endswith(".p50") and measured(path, self.cells)]
        wanted = dict.fromkeys([*gated, _THROUGHPUT, "requests_per_s", *self.medians, *catalogue.headline])
        self.paths = [path for path in wanted if measured(path, self.cells)]
        self.main = max(_MAIN_FIGURES, len(gated))
        self._left_out: list[str] = []
        self.peaks = list(self._peaks())

    def left_out(self, most: int) -> str:
        """The cells that no winner rests on."""
        more = f" and {len(self._left_out) - most} more" if len(self._left_out) > most else ""
        return f"Left out: {', '.join(self._left_out[:most])}{more}." if self._left_out else ""

    def tables(self) -> tuple[list[Table], list[Table]]:
        """Those for every renderer, and those for the HTML alone. Few cells get a table each; else each metric does."""
        if len(self.matches) <= _FEW_CELLS:
            rows = [[(self._title(path), path, each.sides) for path in self.paths] for each in self.matches]
            return [self._table(each.name, "Figure", own) for each, own in zip(self.matches, rows, strict=True)], []
        tables = [
            self._table(self._title(path), "Cell", [(each.name, path, each.sides) for each in self.matches])
            for path in self.paths
        ]
        return tables[: self.main], tables[self.main :]

    def saturation(self) -> list[Table]:
        columns = [Column("Shape"), *(Column(label, "tok/s") for label in self.labels)]
        columns += [Column("Winner"), Column("Lead"), Column("95% interval")]
        rows = [
            [
                peak.shape,
                *(self._mean(_THROUGHPUT, side) for side in peak.sides),
                peak.winner or "none",
                *_ratio(peak.lead),
            ]
            for peak in self.peaks
        ]
        note = "A run saturated only if its throughput had levelled off within the loads that were tried."
        if any(each.level == math.inf for each in self.matches):
            note += " A batch, sent all at once, counts: its rate is the most that a server gives, at any latency."
        note = f"{note} {self.left_out(most=12)}".rstrip()
        best = Table("Saturation: the best output rate of each shape", columns, rows, note)
        if len(self.shapes) == len(self.matches):
            return [best]
        there = [(f"{self._title(path)}, {p.shape}", path, p.sides) for path in self.medians for p in self.peaks]
        return [best, self._table("Where each run had its best output rate", "Figure", there)]

    def charts(self) -> dict[str, Section]:
        paths = [path for path in self.paths if any(measured(path, self.cells))]
        sections = {
            f"shape-{n}": Section(shape, charts=[self._chart(path, matches, matches[0].axis) for path in paths])
            for n, (shape, matches) in enumerate(self.shapes.items())
            if len(matches) > 1 and len({each.axis for each in matches}) == 1 and matches[0].axis
        }
        if not sections and self.matches[1:]:
            sections["cells"] = Section("Cell by cell", charts=[self._chart(p, self.matches, None) for p in paths])
        return sections

    def _peaks(self) -> Iterator[Peak]:
        for shape, matches in self.shapes.items():
            sound = [each for each in matches if self._is_comparable(each)]
            sustained = [self._sustained(sound, n) for n in range(len(self.labels))]
            if not all(sustained):
                continue
            sides = [max(own, key=lambda side: fmean(measured(_THROUGHPUT, side))) for own in sustained]
            rates = [measured(_THROUGHPUT, side) for side in sides]
            *_, second, best = sorted(range(len(sides)), key=lambda n: fmean(rates[n]))
            lead = contrast(rates[second], rates[best])
            interval = lead.interval()
            clear = interval[0] > 1 if interval else lead.after > lead.before * _LEAST_LEAD
            yield Peak(shape, sides, self.labels[best] if clear else None, lead)

    def _is_comparable(self, match: Match) -> bool:
        """A cell that one run spoiled is left out of them all, or the others would win by its absence."""
        labelled = list(zip(self.labels, match.sides, strict=True))
        reasons = [f"{reason} in {label}" for label, side in labelled if (reason := self._unsound(_THROUGHPUT, side))]
        reasons += [
            f"other lengths in {label}"
            for label, side in labelled[1:]
            if any(likeness.lengths((match.sides[0], side), (self.labels[0], label)))
        ]
        self._left_out += [f"{match.name} ({reason})" for reason in reasons[:1]]
        return not reasons

    def _sustained(self, matches: Sequence[Match], run: int) -> Sides:
        """One run's cells below the first rate that overloaded it, and its batch."""
        kept, overloaded = [], False
        for each in matches:
            overloaded |= likeness.has("overloaded", each.sides[run])
            if overloaded and each.level != math.inf:
                self._left_out.append(f"{each.name} (overloaded in {self.labels[run]})")
            elif any("overloaded" in cell.unchecked for cell in each.sides[run]):
                self._left_out.append(f"{each.name} (too few requests to rule out overload in {self.labels[run]})")
            else:
                kept.append(each.sides[run])
        return kept

    def _table(self, title: str, first: str, rows: Sequence[tuple[str, str, Sides]]) -> Table:
        columns = [Column(first), Column(self.labels[0])]
        for label in self.labels[1:]:
            columns += [Column(label), Column("Ratio"), Column("95% interval")]
        few = any(len(side) < LEAST_REPEATS for _, _, sides in rows for side in sides)
        note = f"An interval takes {LEAST_REPEATS} repeats a side." if few else ""
        return Table(title, columns, [[name, *self._figures(path, sides)] for name, path, sides in rows], note)

    def _figures(self, path: str, sides: Sides) -> Iterator[TableEntry]:
        for n, side in enumerate(sides):
            values, mark = measured(path, side), " (void)" * self.catalogue.void(path, side)
            yield quantity(fmean(values), self.catalogue.column(path).unit) + mark if values else "-"
            if n:
                sound = self._mean(path, sides[0]) and self._mean(path, side) is not None
                yield from _ratio(contrast(measured(path, sides[0]), values)) if sound else ("-", "-")

    def _chart(self, path: str, matches: Sequence[Match], axis: Column | None) -> Chart:
        """Lines along an axis of load; without one, bars."""
        levels = [each.level or 0 for each in matches]
        x: Sequence[float | str] = levels if axis else [each.name for each in matches]
        if axis and math.inf in levels:
            x = ["all at once" if level == math.inf else number(level) for level in levels]
        series = [
            Series(label, x, [self._mean(path, each.sides[n]) for each in matches])
            for n, label in enumerate(self.labels)
        ]
        y = self.catalogue.column(path)
        return Chart(
            y.title, "line" if axis else "bars", axis or Column("Cell"), y, series, log_x=levels[-1] >= 8 * levels[0]
        )

    def _title(self, path: str) -> str:
        return self.catalogue.column(path).title

    def _mean(self, path: str, side: Sequence[CellReport]) -> float | None:
        return None if self._unsound(path, side) else fmean(measured(path, side))

    def _unsound(self, path: str, side: Sequence[CellReport]) -> str | None:
        if flaw := next((cell.flaw for cell in side if cell.flaw), None):
            return flaw
        if len(measured(path, side)) < len(side):
            return "not measured"
        if likeness.is_estimate(path, side, self.catalogue):
            return "estimated token counts"
        return "void" if self.catalogue.void(path, side) else None


def times(change: Contrast) -> str:
    return "-" if change.ratio is None else f"{change.ratio:,.2f}x"


def _ratio(change: Contrast) -> tuple[str, str]:
    interval = change.interval()
    return times(change), f"{interval[0]:,.2f}-{interval[1]:,.2f}" if interval else "no interval"
