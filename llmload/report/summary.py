"""What the console, Markdown and HTML all say, in the order of its importance. A comparison is a digest too."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from llmload.errors import Exit
from llmload.formatting import MISSING, SCALED, quantity
from llmload.model.metric_index import MetricIndex, by_name, counting, is_extreme, measured, over_repeats
from llmload.model.report import CellReport, Check, Report
from llmload.model.sections import Column, Finding, Section, Table, TableEntry
from llmload.stats import LEAST_REPEATS, margin_95
from llmload.wording import counted

SIMULATED = "These figures are simulated. They come from a model of a server and measure no hardware."
_GRAVITY = ("void", "fail", "invalid", "warning", "info")
_FEW_CELLS = 2


class Remark(NamedTuple):
    """A finding, or a check that did not pass."""

    level: str
    kind: str
    text: str
    where: str = ""

    @property
    def tag(self) -> str:
        """A finding's kind is what `fail_on` and the manual call it. A check's text has its rule already."""
        return "" if self.level in ("fail", "void") else self.kind


class ReportSummary(Struct, kw_only=True):
    title: str
    facts: list[str]
    simulated: bool
    status: str
    verdict: str
    remarks: list[list[Remark]]  # a list for each kind, gravest first
    headline: list[Table]
    tables: list[Table] = []  # the others that are worth a place in the console and in Markdown
    checks: Table | None = None  # those that passed too


def digest(report: Report) -> ReportSummary:
    server = report.run.server or next((cell.server for cell in report.cells if cell.server), None)
    facts = [f"model {server.model}", f"server {server.version}" if server.version else ""] if server else []
    facts += [counted(len(report.cells), "cell"), report.run.started[:16].replace("T", " ") + " UTC"]
    found = [(None, report.findings, report.checks), *((cell, cell.findings, cell.checks) for cell in report.cells)]
    tables = _essential(report.sections.values())
    if len(report.cells) <= _FEW_CELLS:
        for cell in report.cells:
            tables += _essential(cell.sections.values(), f" [{cell_title(cell, report)}]" if report.cells[1:] else "")
    checks = [
        [cell_title(cell, report) if cell and report.cells[1:] else None, check.rule, check.outcome, check.text]
        for cell, _, made in found
        for check in made
    ]
    checks.sort(key=lambda row: row[2] == "pass")
    cut_short = report.exit_code == Exit.OK and not report.complete
    return ReportSummary(
        title=report.run.name,
        facts=[fact for fact in facts if fact],
        simulated=report.run.simulated,
        status="running" if report.running else "stopped" if cut_short else status(report.exit_code),
        verdict=report.verdict,
        remarks=remarks(report, found),
        headline=[table for table in [_headline(report)] if table.rows],
        tables=tables,
        checks=Table("Every check", list(map(Column, ("Cell", "Rule", "Result", "Found"))), checks) if checks else None,
    )


def status(exit_code: int) -> str:
    words: dict[int, str] = {Exit.OK: "passed", Exit.FAILED: "failed", Exit.UNTRUSTED: "untrusted"}
    return words.get(exit_code, "stopped")


def cell_title(cell: CellReport, report: Report) -> str:
    repeated = any(other.name == cell.name and other.repeat != cell.repeat for other in report.cells)
    return f"{cell.name}, repeat {cell.repeat}" if repeated else cell.name


def remarks(
    report: Report, found: Iterable[tuple[CellReport | None, Sequence[Finding], Sequence[Check]]]
) -> list[list[Remark]]:
    """What several cells say in the same words is said once."""
    places: dict[Remark, list[CellReport]] = {}
    for cell, findings, checks in found:
        broken = [check for check in checks if check.outcome != "pass"]
        said = [Remark(c.outcome, c.rule, c.text + f" (wanted: {c.rule})" * (c.outcome == "fail")) for c in broken]
        if report.run.scenario.get("search"):  # it fails cells on purpose, and its own table says why
            said, broken = [remark for remark in said if remark.level != "fail"], []
        said += [_remark(finding) for finding in findings if all(finding.text != check.text for check in broken)]
        for remark in dict.fromkeys(said):
            places.setdefault(remark, []).extend([cell] if cell else [])
    return by_kind(remark._replace(where=_where(cells, report)) for remark, cells in places.items())


def _remark(finding: Finding) -> Remark:
    names = [name for name in finding.voids if name not in finding.text]
    unsaid = ", ".join(names) if len(names) <= 8 else f"{', '.join(names[:6])} and {len(names) - 6} more"
    return Remark(finding.severity, finding.kind, f"{finding.text} Void: {unsaid}." if unsaid else finding.text)


def by_kind(said: Iterable[Remark]) -> list[list[Remark]]:
    groups: dict[tuple[str, str], list[Remark]] = {}
    for remark in sorted(said, key=lambda remark: _GRAVITY.index(remark.level)):
        groups.setdefault((remark.level, remark.kind), []).append(remark)
    return list(groups.values())


def abridged(groups: Iterable[Sequence[Remark]]) -> list[Remark]:
    """Of many remarks of one kind, the first and the last."""
    kept: list[Remark] = []
    for group in groups:
        more = f"{group[-1].text} ({len(group) - 2} more like this.)"
        kept += group if len(group) <= 3 else [group[0], group[-1]._replace(text=more)]
    return kept


def _where(cells: Sequence[CellReport], report: Report) -> str:
    if not cells or len(cells) == len(report.cells):
        return ""
    names = list(dict.fromkeys(cell.name for cell in cells))
    if len(names) > 2:
        return f"{names[0]} and {len(names) - 1} others"
    return cell_title(cells[0], report) if len(cells) == 1 else " and ".join(names)


def _essential(sections: Iterable[Section], suffix: str = "") -> list[Table]:
    tables = [table for section in sections for table in section.tables if table.rows and not table.detail]
    return [Table(t.title + suffix, t.columns, t.rows, t.note, export=t.export) for t in tables]


def _headline(report: Report) -> Table:
    catalogue = MetricIndex(report.declared)
    columns = {path: catalogue.column(path) for path in catalogue.headline if measured(path, report.cells)}
    repeats = by_name(report.cells)
    most = max(map(len, repeats.values()), default=0)
    interval = ", ± half the width of its 95% confidence interval" * (most >= LEAST_REPEATS)
    note = (
        f"Each figure is the mean over the cell's repeats{interval}; a min or max is over all of them."
        if most > 1
        else ""
    )

    def figure(path: str, cells: Sequence[CellReport], unit: str) -> str:
        if not (values := measured(path, cells := counting(cells))):
            return MISSING
        margin = margin_95(values) if len(values) >= LEAST_REPEATS and not is_extreme(path) else None
        after = f" ± {quantity(margin, unit * (unit in SCALED))}" if margin else ""
        return quantity(over_repeats(path, values), unit) + (" (void)" if catalogue.void(path, cells) else after)

    rows: list[list[TableEntry]]
    if len(repeats) == 1:
        rows = [[column.title, figure(path, report.cells, column.unit)] for path, column in columns.items()]
        return Table("Headline", [Column("Figure"), Column("Value")], rows, note)
    rows = [
        [name, *(figure(path, cells, c.unit if c.unit in SCALED else "") for path, c in columns.items())]
        for name, cells in repeats.items()
    ]
    results = [result(cells, report) for cells in repeats.values()]
    if set(results) == {"pass"}:
        return Table("Headline", [Column("Cell"), *columns.values()], rows, note)
    rows = [[row[0], result, *row[1:]] for row, result in zip(rows, results, strict=True)]
    return Table("Headline", [Column("Cell"), Column("Result"), *columns.values()], rows, note)


def result(cells: Sequence[CellReport], report: Report) -> str:
    ended = next((cell.outcome for cell in cells if cell.outcome != "finished"), None)
    if ended == "unfinished" and report.running:
        return "running"
    void = any(check.outcome == "void" for cell in cells for check in cell.checks)
    return ended or ("void" if void else "pass" if all(cell.passed for cell in cells) else "fail")
