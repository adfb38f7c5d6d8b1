"""What the console, Markdown and HTML all say, in the order of its importance. A comparison has one too."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from llmload.analysis.checks import is_open
from llmload.errors import Exit
from llmload.formatting import scaled_only
from llmload.model.metric_index import MetricIndex
from llmload.model.repeats import Repeats
from llmload.model.report import CellReport, Check, Confirmation, Report
from llmload.model.sections import Column, Finding, Section, Table, TableEntry
from llmload.stats import LEAST_REPEATS
from llmload.wording import counted

STATUSES: dict[int, str] = {Exit.OK: "passed", Exit.FAILED: "failed", Exit.UNTRUSTED: "untrusted"}
_LEVELS = ("void", "fail", "invalid", "warning", "info")
_FEW_CELLS = 2
_MOST_OF_A_KIND = 3


class Remark(NamedTuple):
    """A finding, or a check that did not pass."""

    level: str
    kind: str
    text: str
    where: str = ""  # empty for the whole run
    cells: tuple[str, ...] = ()  # all the names that `where` stands for
    brief: str = ""

    @property
    def tag(self) -> str:
        """A finding's kind is what `fail_on` and the manual call it. A check's text has its rule already."""
        return "" if self.level in ("fail", "void") else self.kind


class ReportSummary(Struct, kw_only=True):
    title: str
    facts: list[str]
    label: str  # simulated or predicted, unless the figures are measurements
    notice: str = ""  # which says so in full
    status: str
    verdict: str
    remarks: list[list[Remark]]  # a list for each kind, the most severe first; in each, the worst cell first
    headline: list[Table]
    tables: list[Table] = []  # the others that are worth a place in the console and in Markdown
    checks: Table | None = None  # those that passed too
    confirmation: Confirmation | None = None
    note: str = ""  # the user's own, as are the labels
    labels: dict[str, str] = {}
    is_stored: bool = True  # a run's folder has every table whole, and a comparison has no folder

    @property
    def suffix(self) -> str:
        return f" ({self.label})" if self.label else ""


def notice(report: Report) -> str:
    if not report.label:
        return ""
    text = f"These figures are {report.label}. They come from a model of a server and measure no hardware."
    return f"{text} {report.run.prediction.accuracy}" if report.run.prediction else text


def status_of(exit_code: int, *, complete: bool) -> str:
    """Of a run that has ended."""
    cut_short = exit_code == Exit.OK and not complete
    return "stopped" if cut_short else STATUSES.get(exit_code, "stopped")


def summarise(report: Report) -> ReportSummary:
    server = report.run.server or next((cell.server for cell in report.cells if cell.server), None)
    facts = [f"model {server.model}", f"server {server.version}" if server.version else ""] if server else []
    planned = len(report.run.planned)
    cells = f"{len(report.cells)} of {planned} cells" if planned > max(1, len(report.cells)) else ""
    facts += [cells or counted(len(report.cells), "cell"), report.run.started[:16].replace("T", " ") + " UTC"]
    found = [(None, report.findings, report.checks), *((cell, cell.findings, cell.checks) for cell in report.cells)]
    tables, several = _essential(report.sections.values()), len(report.cells) > 1
    if len(report.cells) <= _FEW_CELLS:
        for cell in report.cells:
            tables += _essential(cell.sections.values(), f" [{report.title_of(cell)}]" if several else "")
    checks = [
        [report.title_of(cell) if cell and several else None, check.rule, check.outcome, check.text]
        for cell, _, made in found
        for check in made
    ]
    checks.sort(key=lambda row: row[2] == "pass")
    return ReportSummary(
        title=report.run.name,
        facts=[fact for fact in facts if fact],
        label=report.label,
        notice=notice(report),
        note=report.run.note,
        labels=report.run.labels,
        confirmation=report.confirmation,
        status="running" if report.running else status_of(report.exit_code, complete=report.complete),
        verdict=report.verdict,
        remarks=remarks(report, found),
        headline=[table for table in [_headline(report)] if table.rows],
        tables=tables,
        checks=Table("Every check", list(map(Column, ("Cell", "Rule", "Result", "Found"))), checks) if checks else None,
    )


def remarks(
    report: Report, found: Iterable[tuple[CellReport | None, Sequence[Finding], Sequence[Check]]]
) -> list[list[Remark]]:
    """The run's own come first, and then the worst cell's. What several cells say in the same words is said once."""
    index = MetricIndex(report.declared)
    places: dict[Remark, list[CellReport]] = {}
    excess: dict[Remark, float] = {}
    for cell, findings, checks in sorted(found, key=lambda each: _hardship(each[0], index), reverse=True):
        broken = [check for check in checks if check.outcome != "pass" and not is_open(check, report)]
        said = {_check_remark(check): _excess(check, cell) for check in broken}
        if report.run.is_search:  # it fails cells on purpose, and its own table says why
            said, broken = {remark: 0 for remark in said if remark.level != "fail"}, []
        said |= {_remark(finding): 0 for finding in findings if all(finding.text != check.text for check in broken)}
        for remark, by in said.items():
            places.setdefault(remark, []).extend([cell] if cell else [])
            excess.setdefault(remark, by)
    groups = [sorted(group, key=lambda remark: -excess[remark]) for group in by_kind(places)]
    return [[_placed(remark, places[remark], report) for remark in group] for group in groups]


def _hardship(cell: CellReport | None, index: MetricIndex) -> tuple[float, ...]:
    """Larger is worse: by errors, then by what the worst served user got, then by the wait for a first token."""
    if cell is None:
        return (math.inf,)
    lowest = [path for path, metric in index.metrics.items() if metric.extremes and path == f"{metric.name}.min"]
    speeds = [-speed if (speed := cell.metrics.get(path)) is not None else -math.inf for path in lowest]
    return (cell.metrics.get("error_rate") or 0, *speeds, cell.metrics.get("ttft_s.p99") or 0, cell.index)


def _excess(check: Check, cell: CellReport | None) -> float:
    """Of the cells that break one threshold, the larger this is, the further from it."""
    if not (cell and check.path and check.outcome == "fail"):
        return 0
    value = cell.metrics.get(check.path)
    return math.inf if value is None else -value if ">" in check.rule else value


def _check_remark(check: Check) -> Remark:
    wanted = f" (wanted: {check.wanted or check.rule})" if check.outcome == "fail" else ""
    return Remark(check.outcome, check.rule, check.text + wanted)


def _remark(finding: Finding) -> Remark:
    names = finding.voids
    listed = ", ".join(names) if len(names) <= 8 else f"{', '.join(names[:6])} and {len(names) - 6} more"
    text = f"{finding.text} Void: {listed}." if names else finding.text
    return Remark(finding.severity, finding.kind, text, brief=finding.brief)


def _placed(remark: Remark, cells: Sequence[CellReport], report: Report) -> Remark:
    if not cells or len(cells) == len(report.cells):
        return remark
    names = tuple(dict.fromkeys(cell.name for cell in cells))
    return remark._replace(where=report.title_of(cells[0]) if len(cells) == 1 else _listed(names, most=2), cells=names)


def by_kind(said: Iterable[Remark]) -> list[list[Remark]]:
    """The most severe first, and otherwise in the order given. A broken check is apart from an unknown one."""
    groups: dict[tuple[str, str], list[Remark]] = {}
    for remark in sorted(said, key=lambda remark: _LEVELS.index(remark.level)):
        groups.setdefault(("" if remark.tag else remark.level, remark.kind), []).append(remark)
    return list(groups.values())


def abridged(groups: Iterable[Sequence[Remark]]) -> list[Remark]:
    """Each kind once: the worst cell's remark in full, and then the names of the other cells."""
    kept: list[Remark] = []
    for group in groups:
        (*first, last), others = shown_and_others(group)
        ending = "" if last.text.endswith(".") else "."
        kept += [*first, last._replace(text=f"{last.text}{ending} {also(last, others)}") if others else last]
    return kept


def shown_and_others(group: Sequence[Remark]) -> tuple[list[Remark], list[Remark]]:
    """Those about the run or about the first cell say different things, so a few of them are shown."""
    shown = [remark for remark in group if remark.where in ("", group[0].where)]
    shown = shown if len(shown) <= _MOST_OF_A_KIND else shown[:1]
    return shown, [remark for remark in group if remark not in shown]


def also(shown: Remark, others: Sequence[Remark]) -> str:
    """Where else it was found, and how it differed there."""
    by_brief: dict[str, list[str]] = {"": []}  # those that are no different come first
    for remark in others:
        if remark.where not in ("", shown.where):
            brief = remark.brief if remark.brief != shown.brief else ""
            # Repeats go by their cell's name, unless that is the one on show.
            names = [remark.where] if remark.cells in ((), shown.cells) else remark.cells
            by_brief.setdefault(brief, []).extend(names)
    parts = [
        f"at {_listed(list(dict.fromkeys(names)), most=3)}{f' ({brief})' if brief else ''}"
        for brief, names in by_brief.items()
        if names
    ]
    unplaced = sum(remark.where in ("", shown.where) for remark in others)
    sentences = [f"Also {'; '.join(parts)}." if parts else "", f"({unplaced} more like this.)" if unplaced else ""]
    return " ".join(filter(None, sentences))


def _listed(names: Sequence[str], most: int) -> str:
    *first, last = names if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} others"]
    return f"{', '.join(first)} and {last}" if first else last


def _essential(sections: Iterable[Section], suffix: str = "") -> list[Table]:
    tables = [table for section in sections for table in section.tables if table.rows and not table.detail]
    return [replace(table, title=table.title + suffix) for table in tables]


def _headline(report: Report) -> Table:
    index, by_name = MetricIndex(report.declared), Repeats.by_name(report.cells)
    columns = {path: index.column(path) for path in index.headline if Repeats(report.cells).measured(path)}
    most = max(map(len, by_name.values()), default=0)
    interval = ", ± half the width of its 95% confidence interval" if most >= LEAST_REPEATS else ""
    note = f"Each figure is the mean over the cell's repeats{interval}; a min or max is over all of them."
    rows: list[list[TableEntry]] = []
    if len(by_name) == 1:
        heads = [Column("Figure"), Column("Value")]
        rows += [[column.title, index.value(path, Repeats(report.cells))] for path, column in columns.items()]
    else:
        heads = [Column("Cell"), Column("Result"), *columns.values()]
        all_passed = all(result(repeats, report) == "pass" for repeats in by_name.values())
        for name, repeats in by_name.items():
            values = [replace(index.value(path, repeats), unit=scaled_only(c.unit)) for path, c in columns.items()]
            rows.append([name, None if all_passed else result(repeats, report), *values])  # an empty column is hidden
    return Table("Headline", heads, rows, note if most > 1 else "")


def result(cells: Sequence[CellReport], report: Report) -> str:
    ended = next((cell.outcome for cell in cells if cell.outcome != "finished"), None)
    if ended == "unfinished" and report.running:
        return "running"
    if ended or any(check.outcome == "void" for cell in cells for check in cell.checks):
        return ended or "void"
    return "pass" if all(cell.passed for cell in cells) else "fail"
