"""The tables and charts of a comparison, over the cells that every run has."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from llmload.compare import same_work
from llmload.compare.match import Match, Sides
from llmload.compare.statistics import Contrast, contrast
from llmload.formatting import number
from llmload.model.core import OVERLOADED
from llmload.model.metric_index import MetricIndex
from llmload.model.repeats import Repeats
from llmload.model.sections import Chart, Column, Section, Series, Table, TableEntry, Value
from llmload.stats import LEAST_REPEATS

_THROUGHPUT = "output_tok_s"
_INTERVAL = Column("95% interval", numeric=True)
_FEW_CELLS = 3
_MAIN_FIGURES = 4
_LEAST_LEAD = 1.02  # with no interval to go by


class Peak(NamedTuple):
    """Each run's best output rate for a shape."""

    shape: str
    sides: Sides
    winner: str | None  # None where noise can explain the lead
    lead: Contrast  # of the best run over the next


class SideBySide:
    def __init__(
        self, labels: list[str], matches: list[Match], metric_index: MetricIndex, gated: Sequence[str]
    ) -> None:
        self.labels, self.matches, self.metric_index = labels, matches, metric_index
        self.cells = Repeats(cell for each in matches for side in each.sides.values() for cell in side)
        self.shapes: dict[str, list[Match]] = {each.shape: [] for each in matches}
        for each in sorted(matches, key=lambda each: each.level or 0):
            self.shapes[each.shape].append(each)
        self.medians = [path for path in metric_index.headline if path.endswith(".p50") and self.cells.measured(path)]
        wanted = dict.fromkeys([*gated, _THROUGHPUT, "requests_per_s", *self.medians, *metric_index.headline])
        self.paths = [path for path in wanted if self.cells.measured(path)]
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
        columns += [Column("Winner"), Column("Lead", numeric=True), _INTERVAL]
        rows = []
        for peak in self.peaks:
            rates = [self._mean(_THROUGHPUT, side) for side in peak.sides.values()]
            rows.append([peak.shape, *rates, peak.winner or "none", *_ratio(peak.lead)])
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
        paths = [path for path in self.paths if any(self.cells.measured(path))]
        sections = {
            f"shape-{n}": Section(shape, charts=[self._chart(path, matches, matches[0].axis) for path in paths])
            for n, (shape, matches) in enumerate(self.shapes.items())
            if len(matches) > 1 and len({each.axis for each in matches}) == 1 and matches[0].axis
        }
        if not sections and len(self.matches) > 1:
            sections["cells"] = Section("Cell by cell", charts=[self._chart(p, self.matches, None) for p in paths])
        return sections

    def _peaks(self) -> Iterator[Peak]:
        for shape, matches in self.shapes.items():
            sound = [each for each in matches if self._is_comparable(each)]
            sides = {label: self._best_sustained(sound, label) for label in self.labels}
            if not all(sides.values()):
                continue
            rates = {label: side.measured(_THROUGHPUT) for label, side in sides.items()}
            *_, second, best = sorted(rates, key=lambda label: fmean(rates[label]))
            lead = contrast(rates[second], rates[best])
            interval = lead.interval()
            clear = interval[0] > 1 if interval else lead.after > lead.before * _LEAST_LEAD
            yield Peak(shape, sides, best if clear else None, lead)

    def _is_comparable(self, match: Match) -> bool:
        """A cell that one run spoiled is left out of them all, or the others would win by its absence."""
        unsound = {label: self._unsound(_THROUGHPUT, side) for label, side in match.sides.items()}
        reasons = [f"{reason} in {label}" for label, reason in unsound.items() if reason]
        reasons += [f"other lengths in {list(pair)[1]}" for pair in match.pairs() if any(same_work.lengths(pair))]
        self._left_out += [f"{match.name} ({reason})" for reason in reasons[:1]]
        return not reasons

    def _best_sustained(self, matches: Sequence[Match], label: str) -> Repeats:
        """Among one run's cells below the first rate that overloaded it, and its batch. Empty if there are none."""
        kept, overloaded = [], False
        for each in matches:
            overloaded |= each.sides[label].has(OVERLOADED)
            if overloaded and each.level != math.inf:
                self._left_out.append(f"{each.name} (overloaded in {label})")
            elif each.sides[label].is_unchecked(OVERLOADED):
                self._left_out.append(f"{each.name} (too few requests to rule out overload in {label})")
            else:
                kept.append(each.sides[label])
        return max(kept, key=lambda side: fmean(side.measured(_THROUGHPUT)), default=Repeats())

    def _table(self, title: str, first: str, rows: Sequence[tuple[str, str, Sides]]) -> Table:
        columns = [Column(first), Column(self.labels[0])]
        for label in self.labels[1:]:
            columns += [Column(label), Column("Ratio", numeric=True), _INTERVAL]
        few = any(len(side) < LEAST_REPEATS for _, _, sides in rows for side in sides.values())
        note = f"An interval takes {LEAST_REPEATS} repeats a side." if few else ""
        return Table(title, columns, [[name, *self._figures(path, sides)] for name, path, sides in rows], note)

    def _figures(self, path: str, sides: Sides) -> Iterator[TableEntry]:
        baseline = sides[self.labels[0]]
        for label, side in sides.items():
            values = side.measured(path)
            yield Value(fmean(values) if values else None, self.metric_index.column(path).unit, side.is_void(path))
            if label != self.labels[0]:
                sound = self._mean(path, baseline) and self._mean(path, side) is not None
                yield from _ratio(contrast(baseline.measured(path), values)) if sound else ("-", "-")

    def _chart(self, path: str, matches: Sequence[Match], axis: Column | None) -> Chart:
        """Lines along an axis of load; without one, bars."""
        levels = [each.level or 0 for each in matches]
        x: Sequence[float | str] = levels if axis else [each.name for each in matches]
        if axis and math.inf in levels:
            x = ["all at once" if level == math.inf else number(level) for level in levels]
        series = [Series(label, x, [self._mean(path, each.sides[label]) for each in matches]) for label in self.labels]
        y = self.metric_index.column(path)
        log_x = levels[-1] >= 8 * levels[0]
        return Chart(y.title, "line" if axis else "bars", axis or Column("Cell"), y, series, log_x=log_x)

    def _title(self, path: str) -> str:
        return self.metric_index.column(path).title

    def _mean(self, path: str, side: Repeats) -> float | None:
        return None if self._unsound(path, side) else side.mean(path)

    def _unsound(self, path: str, side: Repeats) -> str | None:
        if side.flaws:
            return side.flaws[0]
        if len(side.measured(path)) < len(side):
            return "not measured"
        if same_work.is_estimate(path, side, self.metric_index):
            return "estimated token counts"
        return "void" if side.is_void(path) else None


def times(change: Contrast) -> str:
    return "-" if change.ratio is None else f"{change.ratio:,.2f}x"


def _ratio(change: Contrast) -> tuple[str, str]:
    interval = change.interval()
    return times(change), f"{interval[0]:,.2f}-{interval[1]:,.2f}" if interval else "no interval"
