"""What the console, Markdown and HTML all say, in the order of its importance. A comparison is a digest too."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct

from llmload.errors import Exit
from llmload.report.catalogue import Catalogue, measured
from llmload.report.model import CellReport, Check, Report
from llmload.report.sections import Column, Finding, Section, Table, Value
from llmload.report.units import SCALED, quantity
from llmload.results.wording import counted

SIMULATED = "These figures are simulated. They come from a model of a server and measure no hardware."
_GRAVITY = ("invalid", "void", "fail", "warning", "info")
_FEW_CELLS = 2


class Remark(NamedTuple):
    """A finding, or a check that did not pass."""

    level: str
    kind: str
    text: str
    where: str = ""


class Digest(Struct, kw_only=True):
    title: str
    facts: list[str]
    simulated: bool
    status: str
    verdict: str
    remarks: list[list[Remark]]  # a list for each kind, gravest first
    headline: list[Table]
    tables: list[Table] = []  # the others that are worth a place in the console and in Markdown
    checks: Table | None = None  # those that passed too


def digest(report: Report) -> Digest:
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
    return Digest(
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
        said = [Remark(check.outcome, check.rule, f"{check.text} (wanted: {check.rule})") for check in broken]
        said += [_remark(finding) for finding in findings if all(finding.text != check.text for check in broken)]
        for remark in dict.fromkeys(said):
            places.setdefault(remark, []).extend([cell] if cell else [])
    return by_kind(remark._replace(where=_where(cells, report)) for remark, cells in places.items())


def _remark(finding: Finding) -> Remark:
    unsaid = ", ".join(name for name in finding.voids if name not in finding.text)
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
    catalogue = Catalogue(report.declared)
    columns = {path: catalogue.column(path) for path in catalogue.headline if measured(path, report.cells)}
    repeats: dict[str, list[CellReport]] = {}
    for cell in report.cells:
        repeats.setdefault(cell.name, []).append(cell)
    note = "Each figure is the mean over the cell's repeats." if len(repeats) < len(report.cells) else ""

    def figure(path: str, cells: Sequence[CellReport], unit: str) -> str:
        values = measured(path, cells)
        mark = " (void)" if values and catalogue.void(path, cells) else ""
        return quantity(fmean(values) if values else None, unit) + mark

    rows: list[list[Value]]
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
