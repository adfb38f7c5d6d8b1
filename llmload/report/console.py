"""The report in a terminal or a log. It ends on the answer, where the eye is when the run stops."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from rich.console import Console, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from llmload.model.metric_index import MetricIndex
from llmload.model.report import Report
from llmload.model.sections import Table
from llmload.report.console_tables import GAP, as_pairs, in_one_piece, with_all_columns
from llmload.report.summary import Remark, ReportSummary, abridged, summarise
from llmload.report.text import as_text, printable

_SUMMARY_LINES = 39  # which leaves room for the command and its progress on a screen of 45
_SPARE_LINES = 6  # for failed checks and void figures, where a table of many cells has filled the screen
_MOST_ROWS = 24
_MOST_TABLES = 3
_FEW_ROWS, _FEW_CELLS = 7, 12
_MOST_ABOUT_LINES = 2  # of a run's note, and of its labels
_CORE_FIGURES = ("error_rate", "output_tok_s", "ttft_s.p99", "tpot_s.p50")
_STYLES = {"passed": "green", "info": "cyan", "warning": "yellow", "stopped": "yellow", "compared": "cyan"}

Lines = list[str]


def show(report: Report, folder: Path, file: TextIO | None = None, *, details: bool = False) -> None:
    page, pointer = summarise(report), f"Full report: {folder / 'report.html'}"
    labels = ", ".join(f"{name}={value}" for name, value in report.run.labels.items())
    screen = _Screen(page, file, about=[text for text in (labels, report.run.note) if text])
    screen.write(_whole(screen, page, pointer) if details else _Summary(screen, page, report, folder, pointer).parts())


def draw(page: ReportSummary, pointer: str, file: TextIO | None = None) -> None:
    """All of the page."""
    screen = _Screen(page, file)
    screen.write(_whole(screen, page, pointer))


def _whole(screen: "_Screen", page: ReportSummary, pointer: str) -> list[Lines]:
    texts = [as_text(table, _MOST_ROWS, page.is_stored) for table in (*page.tables, *page.headline)]
    tables = [with_all_columns(text, screen.width) for text in texts]
    remarks = screen.remarks(abridged(page.remarks))
    return [screen.heading(), *map(screen.render, tables), remarks, screen.unbroken(pointer), *screen.answer()]


class _Screen:
    """Turns the parts of a page into lines of text, so that they can be counted before they are written."""

    def __init__(self, page: ReportSummary, file: TextIO | None, about: Sequence[str] = ()) -> None:
        self._page, self._about = page, about
        self._console = Console(file=file, markup=False, emoji=False, highlight=False)
        self.width = self._console.width = min(max(self._console.width, 80), 160)

    def render(self, *parts: RenderableType, soft_wrap: bool = False) -> Lines:
        with self._console.capture() as captured:
            for part in parts:
                self._console.print(part, soft_wrap=soft_wrap)
        return [line.rstrip() for line in captured.get().splitlines()]

    def unbroken(self, text: str) -> Lines:
        """For a path or a command, which has to survive being copied."""
        return self.render(Text(printable(text)), soft_wrap=True)

    def heading(self) -> Lines:
        page, most = self._page, _MOST_ABOUT_LINES * (self.width - len("..."))
        about = [Text(printable(text if len(text) <= most else f"{text[:most]}...")) for text in self._about]
        facts = Text(printable(", ".join(page.facts)), "dim")
        return self.render(Text(printable(page.title) + page.suffix, "bold"), facts, *about)

    def remarks(self, remarks: Sequence[Remark]) -> Lines:
        grid = Grid.grid(padding=(0, GAP))
        grid.add_column(no_wrap=True, min_width=len("warning"))
        grid.add_column(overflow="fold")
        for remark in remarks:
            where = f"[{remark.where}] " if remark.where else ""
            tag = f" ({remark.tag})" if remark.tag else ""
            text = Text.assemble(printable(where + remark.text), (printable(tag), "dim"))
            grid.add_row(Text(remark.level, _STYLES.get(remark.level, "red")), text)
        return self.render(grid) if remarks else []

    def answer(self) -> list[Lines]:
        page = self._page
        status = Text(f"{page.status.upper()}{page.suffix}: ", _STYLES.get(page.status, "red"))
        parts = [self.render(Text.assemble(status, printable(page.verdict), style="bold"))]
        if page.confirmation:
            text = f"{printable(page.confirmation.text)}. `llmload compare` of the two runs shows the error."
            parts.append(self.render(Text(text)) + self.unbroken(f"  {page.confirmation.command}"))
        return parts

    def write(self, parts: Iterable[Lines]) -> None:
        """With an empty line before each part."""
        console = self._console
        plain = "".join(f"{line}\n" for part in parts if part for line in ["", *part])
        console.file.write(plain.encode(console.encoding, "replace").decode(console.encoding))
        console.file.flush()


class _Summary:
    """One screen: always the main table, the worst finding and the answer, and then what else there is room for."""

    def __init__(self, screen: _Screen, page: ReportSummary, report: Report, folder: Path, pointer: str) -> None:
        self._screen, self._page, self._report = screen, page, report
        self._pointers = screen.unbroken(f"More figures: llmload report {shlex.quote(str(folder))} --details")
        self._pointers += screen.unbroken(pointer)
        self._heading, self._answer = screen.heading(), screen.answer()
        groups = [[remark for remark in group if remark.text not in page.verdict] for group in page.remarks]
        self._hidden = [group for group in groups if group]  # what the answer says is not said twice
        self._tables: list[Lines] = []
        self._remarks: Lines = []
        self._choose()

    def parts(self) -> list[Lines]:
        return [self._heading, *self._tables, self._remarks + self._hidden_kinds(), self._pointers, *self._answer]

    def _choose(self) -> None:
        page, report = self._page, self._report
        of_run = [table for section in report.sections.values() for table in section.tables if table in page.tables]
        of_cells = [table for table in page.tables if table not in of_run]
        self._add_main_tables(of_run)
        if self._hidden:
            self._remarks += self._screen.remarks(abridged([self._hidden.pop(0)]))
        spare = self._count_lines() + _SPARE_LINES if len(report.cells) > 1 else 0
        self._add_remarks(max(_SUMMARY_LINES, spare), "void", "fail", "invalid")
        self._add_remarks(_SUMMARY_LINES, "warning")
        self._add_tables(of_run + (of_cells if len(report.cells) == 1 else []))
        self._add_remarks(_SUMMARY_LINES, "info")

    def _add_main_tables(self, of_run: list[Table]) -> None:
        """The first of the run's own tables is its conclusion, if it is a search's or is short. It is taken out."""
        report = self._report
        cells = len({cell.name for cell in report.cells})
        concludes = of_run and (report.run.is_search or (cells > 1 and len(of_run[0].rows) <= _FEW_ROWS))
        by_cell = not concludes or (cells <= _FEW_CELLS and not report.run.is_search)
        self._tables += map(self._headline, self._page.headline if by_cell else [])
        if concludes:
            self._tables.append(self._table(of_run.pop(0)))
        if not (by_cell or report.run.is_search):
            self._tables[-1] += self._screen.render(Text(f"--details has a row for each of {cells} cells.", "dim"))

    def _count_lines(self) -> int:
        return sum(len(part) + 1 for part in self.parts() if part)

    def _add_tables(self, tables: Sequence[Table]) -> None:
        for lines in map(self._table, tables):
            if len(self._tables) < _MOST_TABLES and self._count_lines() + len(lines) + 1 <= _SUMMARY_LINES:
                self._tables.append(lines)

    def _add_remarks(self, most_lines: int, *levels: str) -> None:
        """None is shown while a graver one is not."""
        while self._hidden and self._hidden[0][0].level in levels:
            before, group = self._remarks, self._hidden.pop(0)
            self._remarks = before + self._screen.remarks(abridged([group]))
            if self._count_lines() > most_lines:
                self._remarks, self._hidden = before, [group, *self._hidden]
                return

    def _hidden_kinds(self) -> Lines:
        kinds: dict[str, list[str]] = {}
        for worst, *_ in self._hidden:
            kinds.setdefault(worst.level, []).append(worst.kind)
        return self._screen.remarks([Remark(level, "", f"Not shown: {', '.join(kinds[level])}.") for level in kinds])

    def _table(self, table: Table) -> Lines:
        return self._screen.render(in_one_piece(as_text(table, _MOST_ROWS), self._screen.width))

    def _headline(self, table: Table) -> Lines:
        text, width = as_text(table, _MOST_ROWS), self._screen.width
        if len({cell.name for cell in self._report.cells}) == 1 and len(text.heads) == 2:
            cell = self._report.cells[0]
            title = f"{text.title}, at {printable(cell.name)}" if cell.axes else text.title  # of a sweep cut short
            return self._screen.render(as_pairs(text._replace(title=title), width))
        by_title = _column_ranks(self._report)
        ranks = {
            n: by_title[title] for n, head in enumerate(text.heads) for title in by_title if head.startswith(title)
        }
        return self._screen.render(in_one_piece(text, width, ranks))


def _column_ranks(report: Report) -> dict[str, int]:
    """Of the headline's figures, by title. Those with the highest rank are the first to make room."""
    index = MetricIndex(report.declared)
    checked = {check.path for cell in report.cells for check in cell.checks}

    def rank(path: str) -> int:
        if path in checked or path in _CORE_FIGURES:
            return 1 if path in checked else 2
        return 5 if path.endswith(("_per_s", ".mean")) else 4 if path.endswith(".p50") else 3

    return {index.column(path).title: rank(path) for path in index.headline}
