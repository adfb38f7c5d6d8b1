"""What the last report holds from plugins that took part in the run and are no longer installed."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from llmload.model import core
from llmload.model.metric_index import MetricIndex
from llmload.model.report import Report, Uncertainty
from llmload.model.rows import CellStarted, RunInfo
from llmload.model.sections import Finding, Metric, Section
from llmload.registry import Registry
from llmload.store.folder import UNREADABLE


class LastResults(NamedTuple):
    metrics: dict[str, float | None]
    uncertain: dict[str, Uncertainty]
    sections: dict[str, Section]


class UninstalledPlugins:
    def __init__(self, folder: Path, info: RunInfo, registry: Registry) -> None:
        self._gone = [name for name in info.plugins if name not in registry.plugins]
        self._report = _read(folder) if self._gone else None
        installed = [*core.METRICS, *(m for plugin in registry.plugins.values() for m in plugin.declaration.metrics)]
        names = {metric.name for metric in installed}
        self.declared: list[Metric] = [m for m in self._report.declared if m.name not in names] if self._report else []

    @property
    def findings(self) -> list[Finding]:
        fate = "its figures are those of the last report" if self._report else "its figures are missing"
        return [Finding("plugin_gone", "info", f"The plugin {name} is not installed; {fate}.") for name in self._gone]

    @property
    def sections(self) -> dict[str, Section]:
        return self._theirs(self._report.sections) if self._report else {}

    def of_cell(self, started: CellStarted) -> LastResults:
        if self._report:
            metric_of = MetricIndex(self._report.declared).metric
            for cell in self._report.cells:
                if (cell.index, cell.start_s) == (started.cell, started.t_s):
                    metrics = {path: value for path, value in cell.metrics.items() if metric_of(path) in self.declared}
                    uncertain = {path: each for path, each in cell.uncertain.items() if path in metrics}
                    return LastResults(metrics, uncertain, self._theirs(cell.sections))
        return LastResults({}, {}, {})

    def _theirs(self, sections: dict[str, Section]) -> dict[str, Section]:
        return {name: section for name, section in sections.items() if name in self._gone}


def _read(folder: Path) -> Report | None:
    try:
        return msgspec.json.decode((folder / "report.json").read_bytes(), type=Report)
    except (OSError, *UNREADABLE):
        return None
