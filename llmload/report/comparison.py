"""Several runs side by side, as sections that the ordinary renderers draw. The first run is the baseline."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from llmload.errors import Exit, UsageError
from llmload.report import gate
from llmload.report.catalogue import Catalogue, measured
from llmload.report.contrast import LEAST_REPEATS, contrast
from llmload.report.digest import Digest, Remark, by_kind, status
from llmload.report.matching import Match, differences, match
from llmload.report.model import CellReport, Report
from llmload.report.sections import Chart, Column, Section, Series, Table, Value
from llmload.report.units import number, quantity
from llmload.results.wording import counted

THROUGHPUT = "output_tok_s"
_FEW_CELLS = 3


class Comparison(NamedTuple):
    digest: Digest
    sections: dict[str, Section]
    exit_code: Exit


def compare(runs: dict[str, Report], fail_on: Sequence[str] = (), *, allow_simulated: bool = False) -> Comparison:
    simulated = [label for label, report in runs.items() if report.run.simulated]
    if 0 < len(simulated) < len(runs):
        if not allow_simulated:
            raise UsageError(
                f"{simulated[0]} is simulated and {next(label for label in runs if label not in simulated)} is real, "
                "so their ratios say nothing about either. To compare them all the same, add --allow-simulated."
            )
        runs = {f"{label} (simulated)" if label in simulated else label: report for label, report in runs.items()}
    labels, reports = list(runs), list(runs.values())
    catalogue = Catalogue(metric for report in reports for metric in report.declared)
    gates = [gate.parse(text, catalogue) for text in fail_on]
    matches = match(reports)
    sheet = _Sheet(labels, [each for each in matches if all(each.sides)], catalogue)
    differed = differences(matches, reports, labels)

    gaps = list(gate.gaps(matches, labels))
    gaps += [("incomplete", f"{label} is incomplete. {r.verdict}", "") for label, r in runs.items() if not r.complete]
    gaps += [] if matches else [("unmatched", "These runs have no cells.", "")]
    remarks = [Remark("void" if gates else "warning", *gap) for gap in gaps]
    remarks += gate.judge(gates, matches, labels, catalogue) + _cautions(sheet, differed)
    code = gate.exit_code(remarks)

    saturation, winners = sheet.saturation()
    brief, rest = sheet.tables([each.path for each in gates])
    digest = Digest(
        title=" vs ".join(labels),
        facts=[f"{len(sheet.matches)} of {counted(len(matches), 'cell')} matched", f"ratios are to {labels[0]}"],
        simulated=bool(simulated),
        status=status(code) if gates else "compared",
        verdict=f"{_ruling(fail_on, remarks, code)} {winners}".strip(),
        remarks=by_kind(remarks),
        headline=[table for table in (saturation, differed) if table.rows],
        tables=brief,
    )
    return Comparison(digest, sheet.charts(gates) | {"figures": Section("Side by side", [*brief, *rest])}, code)


def _ruling(fail_on: Sequence[str], remarks: Sequence[Remark], code: Exit) -> str:
    if not fail_on:
        return ""
    if code == Exit.OK:
        doubtful = sum(remark.level == "warning" and ":" in remark.kind for remark in remarks)
        aside = f", though {counted(doubtful, 'figure')} went past it within noise" if doubtful else ""
        return f"No regression beyond {', '.join(fail_on)}{aside}."
    failed = [remark for remark in remarks if remark.level == "fail"]
    rules, cells = dict.fromkeys(remark.kind for remark in failed), {remark.where for remark in failed}
    regression = f"Regression beyond {', '.join(rules)} in {counted(len(cells), 'cell')}." if failed else ""
    untrusted = "The gate can't be trusted: a cell is unmatched, incomplete or lacks a sound figure. "
    return ((untrusted if code == Exit.UNTRUSTED else "") + regression).strip()


def _cautions(sheet: "_Sheet", differed: Table) -> list[Remark]:
    """What makes two runs less alike than their ratios suggest."""
    cautions: list[Remark] = []
    for path, *values in differed.rows:
        if "cache_dtype" in str(path).replace("-", "_") and not cautions:
            each = ", ".join(f"{value} in {label}" for label, value in zip(sheet.labels, values, strict=True))
            text = f"The KV data type differs: {each}. It sets how much fits in the cache, and can change the answers."
            cautions.append(Remark("warning", "kv_data_type", text))
    for match_ in sheet.matches:
        for label, side in zip(sheet.labels, match_.sides, strict=True):
            if failed := sum(cell.requests.error for cell in side):
                text = f"{counted(failed, 'request')} failed in {label}. Latencies leave them out."
                cautions.append(Remark("warning", "errors", text, match_.name))
        if not match_.sides[0][0].settings.get("workload"):
            text = "The users came from a locustfile, so llmload can't check that the runs had the same load."
            cautions.append(Remark("warning", "own_users", text))
    return cautions


class _Sheet:
    """The cells that every run has."""

    def __init__(self, labels: list[str], matches: list[Match], catalogue: Catalogue) -> None:
        self.labels, self.matches, self.catalogue = labels, matches, catalogue
        self.cells = [cell for each in matches for side in each.sides for cell in side]
        self.shapes: dict[str, list[Match]] = {each.shape: [] for each in matches}
        for each in sorted(matches, key=lambda each: each.level or 0):
            self.shapes[each.shape].append(each)

    def paths(self, first: Sequence[str]) -> list[str]:
        medians = [f"{metric.name}.p50" for metric in self.catalogue.metrics.values() if metric.headline]
        wanted = dict.fromkeys([*first, THROUGHPUT, *medians, *self.catalogue.headline])
        return [path for path in wanted if measured(path, self.cells)]

    def tables(self, gated: Sequence[str]) -> tuple[list[Table], list[Table]]:
        """Those for every renderer, and those for the HTML alone. Few cells get a table each; else each metric does."""
        paths = self.paths(gated)
        if len(self.matches) <= _FEW_CELLS:
            return [
                self._table(m.name, "Figure", [(self.catalogue.column(path).title, path, m.sides) for path in paths])
                for m in self.matches
            ], []
        tables = [
            self._table(self.catalogue.column(path).title, "Cell", [(m.name, path, m.sides) for m in self.matches])
            for path in paths
        ]
        brief = max(3, len(gated))
        return tables[:brief], tables[brief:]

    def saturation(self) -> tuple[Table, str]:
        """Each run's best output rate for each shape, and a sentence on who won."""
        rows: list[list[Value]] = []
        wins: dict[str, list[str]] = {}
        for shape, matches in self.shapes.items():
            sound = [m for m in matches if not any(gate.flaw(THROUGHPUT, side, self.catalogue) for side in m.sides)]
            sound = [m for m in sound if all(cell.outcome == "finished" for side in m.sides for cell in side)]
            if not sound:
                continue
            peaks = [max((measured(THROUGHPUT, m.sides[n]) for m in sound), key=fmean) for n in range(len(self.labels))]
            *_, second, best = sorted(range(len(peaks)), key=lambda n: fmean(peaks[n]))
            lead = contrast(peaks[second], peaks[best])
            interval = lead.interval()
            winner = self.labels[best] if lead.change > 0 and (not interval or interval[0] > 1) else "none"
            rows.append([shape, *map(fmean, peaks), winner, _times(lead.ratio), _range(interval)])
            wins.setdefault(winner, []).append(f"by {_times(lead.ratio)}" + f" on {shape}" * (len(self.shapes) > 1))
        columns = [Column("Shape"), *(Column(label, "tok/s") for label in self.labels)]
        columns += [Column("Winner"), Column("Lead"), Column("95% interval")]
        note = "A run saturated only if its throughput had levelled off within the loads that were tried."
        unsure = (
            f" No interval: that takes {LEAST_REPEATS} repeats a side."
            if any(row[-1] == _range(None) for row in rows)
            else ""
        )
        return Table("Saturation: the best output rate of each shape", columns, rows, note), self._winners(
            wins
        ) + unsure

    def charts(self, gates: Sequence[gate.Gate]) -> dict[str, Section]:
        paths = [path for path in self.paths([each.path for each in gates]) if any(measured(path, self.cells))]
        sections = {
            f"shape-{n}": Section(shape, charts=[self._chart(path, matches, lines=True) for path in paths])
            for n, (shape, matches) in enumerate(self.shapes.items())
            if len(matches) > 1 and len({each.axis for each in matches}) == 1 and matches[0].axis
        }
        if not sections and self.matches[1:]:
            sections["cells"] = Section(
                "Cell by cell", charts=[self._chart(p, self.matches, lines=False) for p in paths]
            )
        return sections

    def _winners(self, wins: dict[str, list[str]]) -> str:
        if not self.matches:
            return "No cell has the same workload and load in every run."
        if not wins:
            return ""
        if list(wins) == ["none"]:
            return "No run has clearly the highest output rate."
        won = {label: leads for label, leads in wins.items() if label != "none"}
        if sum(map(len, won.values())) > 4:
            each = [f"{label} on {len(leads)}" for label, leads in won.items()]
            return f"Of {len(self.shapes)} shapes, the best output rate is highest with {' and '.join(each)}."
        each = [f"{label} leads {' and '.join(leads)}" for label, leads in won.items()]
        return f"In output rate, {'; '.join(each)}."

    def _table(self, title: str, first: str, rows: Sequence[tuple[str, str, list[list[CellReport]]]]) -> Table:
        columns = [Column(first), Column(self.labels[0])]
        for label in self.labels[1:]:
            columns += [Column(label), Column("Ratio"), Column("95% interval")]
        drawn = [[name, *self._figures(path, sides)] for name, path, sides in rows]
        few = any(len(side) < LEAST_REPEATS for _, _, sides in rows for side in sides)
        return Table(title, columns, drawn, f"An interval takes {LEAST_REPEATS} repeats a side." if few else "")

    def _figures(self, path: str, sides: list[list[CellReport]]) -> list[Value]:
        unit, row = self.catalogue.column(path).unit, list[Value]()
        before = measured(path, sides[0])
        for n, side in enumerate(sides):
            values, void = measured(path, side), self.catalogue.void(path, side)
            row.append(quantity(fmean(values), unit) + (" (void)" if void else "") if values else None)
            if n:
                sound = before and values and not void and not self.catalogue.void(path, sides[0])
                change = contrast(before, values) if sound else None
                row += [_times(change.ratio), _range(change.interval())] if change else [None, None]
        return row

    def _chart(self, path: str, matches: Sequence[Match], *, lines: bool) -> Chart:
        levels = [each.level or 0 for each in matches]
        x: Sequence[float | str] = levels if lines else [each.name for each in matches]
        if lines and math.inf in levels:
            x = ["all at once" if level == math.inf else number(level) for level in levels]
        series = [
            Series(label, x, [self._sound_mean(path, each.sides[n]) for each in matches])
            for n, label in enumerate(self.labels)
        ]
        column, axis = self.catalogue.column(path), (matches[0].axis if lines else None) or Column("Cell")
        return Chart(column.title, "line" if lines else "bars", axis, column, series, log_x=levels[-1] >= 8 * levels[0])

    def _sound_mean(self, path: str, side: Sequence[CellReport]) -> float | None:
        return None if gate.flaw(path, side, self.catalogue) else fmean(measured(path, side))


def _times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:,.2f}x"


def _range(interval: tuple[float, float] | None) -> str:
    return f"{interval[0]:,.2f}-{interval[1]:,.2f}" if interval else "no interval"
