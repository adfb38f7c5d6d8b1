"""What the last report holds from plugins that took part in the run and are no longer installed."""

from contextlib import suppress
from pathlib import Path

import msgspec

from llmload.model import core
from llmload.model.data import Figures
from llmload.model.metric_index import MetricIndex
from llmload.model.report import Report, Uncertainty
from llmload.model.rows import CellStarted, RunInfo
from llmload.model.sections import Finding, Section
from llmload.registry import Registry
from llmload.store.folder import UNREADABLE


class UninstalledPlugins:
    def __init__(self, folder: Path, info: RunInfo, registry: Registry) -> None:
        self._gone = [name for name in info.plugins if name not in registry.plugins]
        report = None
        if self._gone:
            with suppress(OSError, *UNREADABLE):
                report = msgspec.json.decode((folder / "report.json").read_bytes(), type=Report)
        installed = [*core.METRICS, *(m for plugin in registry.plugins.values() for m in plugin.declaration.metrics)]
        names = {metric.name for metric in installed}
        self.declared = [metric for metric in report.declared if metric.name not in names] if report else []
        self.sections = self._theirs(report.sections) if report else {}
        fate = "is not installed; its figures are " + ("those of the last report" if report else "missing")
        self.findings = [Finding("plugin_gone", "info", f"The plugin {name} {fate}.") for name in self._gone]
        self._cells = {(cell.index, cell.start_s): cell for cell in report.cells} if report else {}
        self._metric_of = MetricIndex(report.declared if report else ()).metric

    def of_cell(self, started: CellStarted) -> tuple[Figures, dict[str, Uncertainty], dict[str, Section]]:
        """Their figures, how uncertain those were, and their sections."""
        if not (cell := self._cells.get((started.cell, started.t_s))):
            return Figures(), {}, {}
        metrics = {path: value for path, value in cell.metrics.items() if self._metric_of(path) in self.declared}
        uncertain = {path: each for path, each in cell.uncertain.items() if path in metrics}
        return Figures(metrics), uncertain, self._theirs(cell.sections)

    def _theirs(self, sections: dict[str, Section]) -> dict[str, Section]:
        return {name: section for name, section in sections.items() if name in self._gone}
