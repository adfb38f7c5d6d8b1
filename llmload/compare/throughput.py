"""Each run's best output rate for each shape, from the cells that are sound in every run."""

import math
from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import replace

from llmload.compare import same_work, tables
from llmload.compare.figures import THROUGHPUT, Figures, times
from llmload.compare.lead import Contest, Lead, contest_chart, contest_table, of_contests, wins
from llmload.compare.match import Match, by_shape
from llmload.model.core import OVERLOADED
from llmload.model.sections import Column, Table, TableEntry
from llmload.wording import listed

_MOST_IN_NOTE = 6


class Saturation:
    def __init__(self, figures: Figures) -> None:
        self._figures, self._shapes = figures, by_shape(figures.matches)
        self.spoiled: list[str] = []  # the cells that no winner rests on, with the reason
        self._overloaded: list[str] = []  # and those that are left out as a matter of course
        self._unsaturated: set[str] = set()  # the shapes in which the arrivals set every run's rate
        self.peaks = [peak for shape, matches in self._shapes.items() if (peak := self._peak(shape, matches))]

    def lead(self) -> Lead:
        figures, peaks = self._figures, self.peaks
        if not peaks:
            left_out = left_out_text([*self.spoiled, *self._overloaded], 2)
            return Lead("throughput", 0, f"No cell can say which run has the highest output rate. {left_out}".strip())
        chart = contest_chart(figures, THROUGHPUT, peaks, "Best output rate")
        if len(peaks) == 1 and tables.is_curve(matches := self._shapes[peaks[0].shape]):
            chart = replace(tables.chart(figures, THROUGHPUT, matches), title="Output rate against load")
        if all(peak.shape in self._unsaturated for peak in peaks):
            text = "The runs kept up with the same arrivals, so their output rates are no measure of the servers."
            return Lead("throughput", 0, text, chart=chart)
        text = (
            f"In output rate, {won}."
            if (won := wins(peaks, "leads"))
            else "No run has clearly the highest output rate."
        )
        lead = of_contests("throughput", peaks, text, self._tables(), chart)
        return lead._replace(text=f"The winner changes with the shape. {text}") if lead.is_split else lead

    def _peak(self, shape: str, matches: Sequence[Match]) -> Contest | None:
        sound = [each for each in matches if self._is_comparable(each)]
        sustained = {label: self._sustained(sound, label) for label in self._figures.labels}
        if not all(sustained.values()):
            return None
        best = {
            label: max(own, key=lambda each: fmean(each.sides[label].measured(THROUGHPUT)))
            for label, own in sustained.items()
        }
        peak = Contest.of(self._figures, shape, {label: each.sides[label] for label, each in best.items()}, THROUGHPUT)
        tops = [*best.values(), *(own[-1] for own in sustained.values())]
        if len({each.name for each in tops}) == 1 and tops[0].is_open_loop:
            self._unsaturated.add(shape)
            return peak._replace(winner=None)
        return peak

    def _is_comparable(self, match: Match) -> bool:
        """A cell that one run spoiled is left out of them all, or the others would win by its absence."""
        unsound = {label: self._figures.why_unsound(THROUGHPUT, side) for label, side in match.sides.items()}
        reasons = [f"{reason} in {label}" for label, reason in unsound.items() if reason]
        reasons += [f"other lengths in {list(pair)[1]}" for pair in match.pairs() if any(same_work.lengths(pair))]
        self.spoiled += [f"{match.name} ({reason})" for reason in reasons[:1]]
        return not reasons

    def _sustained(self, matches: Sequence[Match], label: str) -> list[Match]:
        """One run's cells below the first rate that overloaded it, and its batch."""
        kept, too_high = [], list[str]()
        for each in matches:
            if (too_high or each.sides[label].has(OVERLOADED)) and each.level != math.inf:
                too_high.append(each.name)
            elif each.sides[label].is_unchecked(OVERLOADED):
                self._overloaded.append(f"{each.name} (overload can't be ruled out in {label})")
            else:
                kept.append(each)
        if too_high:
            self._overloaded.append(f"{too_high[0]}{' and above' if too_high[1:] else ''} (overloaded in {label})")
        return kept

    def _tables(self) -> list[Table]:
        figures = self._figures
        if len(figures.matches) == 1:
            return []  # its own table has these figures
        note = "A run saturated only if its throughput had levelled off within the loads that were tried."
        if any(each.level == math.inf for each in figures.matches):
            note += " A batch, sent all at once, counts: its rate is the most that a server gives, at any latency."
        note = f"{note} {left_out_text([*self.spoiled, *self._overloaded], _MOST_IN_NOTE)}".rstrip()
        best = contest_table(figures, THROUGHPUT, self.peaks, "Saturation: the best output rate of each shape", note)
        return [best] if len(self._shapes) == len(figures.matches) else [best, self._latencies_there()]

    def _latencies_there(self) -> Table:
        """The runs' loads may differ here, so no ratio is called better or worse."""
        figures = self._figures
        baseline, *others = figures.labels
        columns = [Column("Figure"), Column(baseline, numeric=True)]
        columns += [Column(title, numeric=True) for label in others for title in (label, "Ratio")]
        rows = []
        for path in figures.medians:
            for shape, sides, *_ in self.peaks:
                row: list[TableEntry] = [
                    f"{figures.title(path)}, {shape}",
                    figures.value(path, baseline, sides[baseline]),
                ]
                for label in others:
                    change = figures.contrast(path, {baseline: sides[baseline], label: sides[label]})
                    row += [figures.value(path, label, sides[label]), times(change.ratio if change else None)]
                rows.append(row)
        return Table("Where each run had its best output rate", columns, rows)


def left_out_text(cells: Sequence[str], most: int) -> str:
    return f"Left out: {listed(cells, most)}." if cells else ""
