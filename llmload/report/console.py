"""The report in a terminal or a log. It ends on the answer, where the eye is when the run stops."""

from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from llmload.report.digest import SIMULATED, Digest, abridged, digest
from llmload.report.grid import Grid, grid
from llmload.report.model import Report
from llmload.report.text import printable

_MOST_ROWS = 24
_TEXT_WIDTH = 36
_GAP = 2
_STYLES = {"passed": "green", "info": "cyan", "warning": "yellow", "stopped": "yellow", "compared": "cyan"}


def show(report: Report, folder: Path, file: TextIO | None = None) -> None:
    draw(digest(report), f"Full report: {folder / 'report.html'}", file)


def draw(page: Digest, pointer: str, file: TextIO | None = None) -> None:
    console = Console(file=file, markup=False, emoji=False, highlight=False)
    console.width = min(max(console.width, 80), 160)
    with console.capture() as captured:
        console.print()
        console.print(Text(printable(page.title), "bold") + Text(printable(f"  {', '.join(page.facts)}"), "dim"))
        for table in (*page.tables, *page.headline):
            _print_grid(console, grid(table, _MOST_ROWS))
        if page.remarks:
            lines = Table.grid(padding=(0, _GAP))
            lines.add_column(no_wrap=True)
            lines.add_column(overflow="fold")
            for remark in abridged(reversed(page.remarks)):
                where = f"[{remark.where}] " if remark.where else ""
                lines.add_row(Text(remark.level, _STYLES.get(remark.level, "red")), printable(where + remark.text))
            console.print()
            console.print(lines)
        console.print()
        if pointer:
            console.print(printable(pointer), soft_wrap=True)
        if page.simulated:
            console.print(SIMULATED, style="yellow")
        word = page.status.upper() + (" (simulated)" if page.simulated else "")
        answer = Text.assemble((f"{word}: ", _STYLES.get(page.status, "red")), printable(page.verdict), style="bold")
        console.print(answer)
    text = "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())
    console.file.write(text.encode(console.encoding, "replace").decode(console.encoding))
    console.file.flush()


def _print_grid(console: Console, table: Grid) -> None:
    widths = [_width(table, n) for n in range(len(table.heads))]
    console.print()
    console.print(table.title, style="bold")
    for block in _blocks(widths, console.width):
        drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), header_style="")
        spare = console.width - sum(widths[n] + _GAP for n in block) + _GAP
        for n in block:
            wanted = max(cell_len(text) for text in (table.heads[n], *(row[n] for row in table.rows)))
            extra = max(0, min(spare, wanted - widths[n]))
            spare -= extra
            drawn.add_column(
                table.heads[n],
                width=widths[n] + extra,
                justify="right" if table.numeric[n] else "left",
                overflow="fold",
            )
        for row in table.rows:
            drawn.add_row(*(row[n] for n in block))
        console.print(drawn)
    if table.note:
        console.print(table.note, style="dim")


def _width(table: Grid, column: int) -> int:
    """The least that shows every figure whole. Heads, and long names, may wrap."""
    body = max((cell_len(row[column]) for row in table.rows), default=1)
    head = max(map(cell_len, table.heads[column].split()), default=1)
    return min(max(body, head), _TEXT_WIDTH)


def _blocks(widths: list[int], room: int) -> Iterator[list[int]]:
    """A table that is too wide goes on below, with its first column again."""
    block = [0]
    for n in range(1, len(widths)):
        if len(block) > 1 and sum(widths[k] + _GAP for k in block) + widths[n] > room:
            yield block
            block = [0]
        block.append(n)
    yield block
