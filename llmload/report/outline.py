"""What the web UI shows around a run's report: its heading, the findings so far, and the tabs that have content."""

from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from llmload.model import core
from llmload.model.report import Report
from llmload.registry import Registry
from llmload.report.run_list import RunEntry, describe
from llmload.report.summary import result, summarise

_CELLS = "Cells"
_MOST_FINDINGS = 5


class Outline(Struct, kw_only=True):
    run: RunEntry
    findings: list[tuple[str, str]]  # the level and text of the worst of each kind
    window_s: float | None  # set when the running cell's findings are only those of its last seconds
    cells: list[tuple[str, str]]  # the name of each, and how it ended
    results: dict[int, str]  # of each cell's checks
    tabs: dict[str, str]  # the title of each key


def outline(run_id: str, report: Report, registry: Registry) -> Outline:
    summary = summarise(report)
    worst = [group[0] for group in summary.remarks if group[0].level != "info"][:_MOST_FINDINGS]
    parts = [report.sections, *(cell.sections for cell in report.cells)]
    filled = {name for sections in parts for name, section in sections.items() if section.tables or section.charts}
    titles = [title for title, plugins in _plugins_by_tab(registry).items() if filled.intersection(plugins)]
    return Outline(
        run=replace(describe(run_id, report.run), status=summary.status, verdict=summary.verdict),
        findings=[(each.level, f"{each.where}: {each.text}" if each.where else each.text) for each in worst],
        window_s=report.live_window_s,
        cells=[(report.title_of(cell), cell.outcome) for cell in report.cells],
        results={cell.index: result([cell], report) for cell in report.cells},
        tabs={_key(title): title for title in titles if title != _CELLS or len(report.cells) > 1},
    )


def plugins_of(tab: str | None, registry: Registry) -> list[str] | None:
    """None for the whole report."""
    return next((plugins for title, plugins in _plugins_by_tab(registry).items() if _key(title) == tab), None)


def _plugins_by_tab(registry: Registry) -> dict[str, list[str]]:
    tabs: dict[str, list[str]] = {}
    for plugin in registry.plugins.values():
        if plugin.declaration.tab:
            tabs.setdefault(plugin.declaration.tab, []).append(plugin.name)
    tabs[_CELLS] = [core.SECTION, *tabs.pop(_CELLS, [])]
    return tabs


def _key(title: str) -> str:
    return f"llmload-{quote(title.lower(), safe='')}"
