"""report.md: the answer, in a form that fits a comment on a pull request."""

import html
import re
from collections.abc import Iterable

from llmload.report.summary import Remark, ReportSummary, abridged, shown_and_others
from llmload.report.text import TextTable, as_text, printable

_MOST_ROWS = 40
_MOST_CHARACTERS = 60_000  # GitHub refuses a comment of more than 65,536
# Markup, and what GitHub makes a link of by itself. An underscore inside a word is safe.
_ACTIVE = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def render(page: ReportSummary) -> str:
    blocks = [
        f"## llmload: {_escape(page.title)}{page.suffix}",
        " · ".join(_escape(text) for text in (page.note, *map(": ".join, page.labels.items())) if text),
        f"**{page.status.capitalize()}.** {_escape(page.verdict)}",
        f"> {_escape(page.notice)}" if page.notice else "",
        f"{_escape(confirm.text)}:\n\n    {printable(confirm.command)}" if (confirm := page.confirmation) else "",
        _list(abridged(page.remarks)),
    ]
    for table in (as_text(table, _MOST_ROWS, page.is_stored) for table in page.headline):
        blocks.append(f"### {_escape(table.title)}\n\n{_table(table)}")
    for table in (as_text(table, _MOST_ROWS, page.is_stored) for table in (page.checks, *page.tables) if table):
        blocks.append(f"<details><summary>{html.escape(table.title)}</summary>\n\n{_table(table)}\n\n</details>")
    blocks.append(f"<sub>{_escape(', '.join(page.facts))}</sub>")
    if others := [remark for group in page.remarks for remark in shown_and_others(group)[1]]:
        blocks.append(f"<details><summary>The other findings in full</summary>\n\n{_list(others)}\n\n</details>")
    text = ""
    for block in filter(None, blocks):
        if len(text) + len(block) > _MOST_CHARACTERS:
            return f"{text}The rest is too long for a comment: see the HTML report.\n"
        text += f"{block}\n\n"
    return text[:-1]


def _list(remarks: Iterable[Remark]) -> str:
    return "\n".join(
        f"- **{remark.level}**{f' ({_escape(remark.where)})' if remark.where else ''}: {_escape(remark.text)}"
        + (f" ({_escape(remark.tag)})" if remark.tag else "")
        for remark in remarks
    )


def _table(table: TextTable) -> str:
    rule = ["--:" if numeric else ":--" for numeric in table.numeric]
    rows = [map(_escape, table.heads), rule, *(map(_escape, row) for row in table.rows)]
    lines = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"{lines}\n\n<sub>{_escape(table.note)}</sub>" if table.note else lines


def _escape(text: str) -> str:
    escaped = html.escape(_ACTIVE.sub(r"\\\g<0>", printable(text)), quote=False)
    return escaped.replace("@", "@&#8203;")  # or it would notify whoever has that name
