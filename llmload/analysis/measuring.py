"""Has every plugin measure every slice of a cell, and keeps what each metric was computed from."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from llmload.analysis.plugin_runner import PluginRunner
from llmload.analysis.slicer import Slicer
from llmload.model import paths
from llmload.model.columns import Columns, same_rows
from llmload.model.core import EVERYTHING, GAPS, LOAD, METRICS, SAMPLES
from llmload.model.data import Figures, Slice, changed
from llmload.model.metric_index import ANY_COLUMN
from llmload.model.scope import Scope
from llmload.registry import EnabledPlugin

_TIMED = ("start_s", "ttft_s", "answer_s", "tpot_s", "e2e_s", "elapsed_s", "queue_s", GAPS)
_SOURCE_OF_FIELD = {"gaps": GAPS, "watched_gaps": GAPS, "samples": SAMPLES}


class Measurer:
    def __init__(self, plugins: PluginRunner, slicer: Slicer) -> None:
        self.slices = slicer.slices()
        self._plugins, self._slicer = plugins, slicer
        self._given: dict[str, set[str]] = {}  # the paths that each plugin has returned
        self._sources = defaultdict(set, {name: {LOAD} for name in _TIMED})
        self._sources |= {metric.name: set(metric.sources or ()) for metric in METRICS}
        for plugin in plugins.enabled:
            for metric in plugin.declaration.metrics:
                sources = (LOAD, ANY_COLUMN) if metric.sources is None else metric.sources
                self._sources[metric.name] |= _qualified(sources, plugin.name)
            if plugin.has("measure"):
                with plugins.guard(plugin.name):
                    self._measure(plugin)
        self._paths = {path for part in self.slices.values() for path in part.metrics}

    def resting_on(self, names: Iterable[str], plugin: str = "") -> list[str]:
        """The paths of those metrics, and of all that are computed from one of these sources, however indirectly."""
        reached = newest = _qualified(names, plugin)
        if EVERYTHING in reached:
            return paths.covered(self._sources, self._paths)
        every_source = set().union(*self._sources.values())
        while newest:
            doubted = set(paths.covered(newest, every_source))
            newest = {name for name, sources in self._sources.items() if sources & doubted} - reached
            reached = reached | newest
        return paths.covered(reached, self._paths) if reached else []

    def again(self, scope: Scope, requests: Columns, wanted: Collection[str]) -> Mapping[str, float | None]:
        """The slice's `wanted` figures, had the cell's requests been these. One that can't be computed is None."""
        part = self.slices[scope]
        altered = changed(
            part, requests=same_rows(part.requests, requests), overlapping=same_rows(part.overlapping, requests)
        )
        if len(part.cell_requests):
            altered = changed(altered, cell_requests=requests)
        altered = self._slicer.measure(altered)
        figures = Figures({**part.metrics, **altered.metrics})
        for plugin in self._plugins.enabled:
            if not (given := self._given.get(plugin.name, set())).isdisjoint(wanted):
                figures |= dict.fromkeys(given)
                data = self._slicer.with_samples(changed(altered, metrics=figures), plugin.name)
                with suppress(Exception):  # the values are only supposed, and may be extreme, so it is not blamed
                    figures |= _figures(plugin, data)
        return figures

    def _measure(self, plugin: EnabledPlugin) -> None:
        metrics, read = plugin.declaration.metrics, set(plugin.declaration.reads)
        own = {path for metric in metrics for path in paths.of(metric)}
        others = [metric.name for metric in self._plugins.declared if metric not in metrics]
        given: set[str] = set()
        measured = {}
        for scope, part in self.slices.items():
            data = self._slicer.with_samples(changed(part, metrics=TrackedFigures(part.metrics, read)), plugin.name)
            figures = _figures(plugin, _TrackedSlice(**vars(data), read=read))
            for path in figures.keys() - own - given:
                if path in part.metrics or path.partition(".")[0] in paths.SCOPES or paths.covers(others, path):
                    raise ValueError(f"it returned {path}, which is not its own metric; rename that")
            given.update(figures)
            measured[scope] = figures
        for scope, part in self.slices.items():
            self.slices[scope] = changed(part, metrics=Figures({**part.metrics, **measured[scope]}))
        self._given[plugin.name] = given
        with_sources = [metric.name for metric in metrics if metric.sources is not None]
        for path in given:
            if not paths.covers(with_sources, path):
                self._sources[path] |= _qualified([LOAD, ANY_COLUMN, *read], plugin.name)


def _qualified(sources: Iterable[str], plugin: str) -> set[str]:
    """A plugin's samples are its own, and the core's stand for everyone's."""
    return {f"{SAMPLES}.{plugin}" if name == SAMPLES and plugin else name for name in sources}


def _figures(plugin: EnabledPlugin, data: Slice) -> dict[str, float | None]:
    return {
        str(path): None if value is None or not math.isfinite(value) else float(value)
        for path, value in (plugin.call("measure", data=data) or {}).items()
    }


@dataclass(frozen=True, kw_only=True)
class _TrackedSlice(Slice):
    """It notes in `read` what is taken from it, for the metrics that do not declare that."""

    read: set[str]

    def __getattribute__(self, name: str) -> Any:
        if name in _SOURCE_OF_FIELD:
            self.read.add(_SOURCE_OF_FIELD[name])
        return super().__getattribute__(name)


class TrackedFigures(Figures):
    """They note in `read` which paths are asked for."""

    def __init__(self, figures: Mapping[str, float | None], read: set[str]) -> None:
        super().__init__(figures)
        self._read = read

    def __getitem__(self, path: str) -> float | None:
        self._read.add(path)
        return super().__getitem__(path)

    def get(self, path: str, default: Any = None) -> Any:
        self._read.add(path)
        return super().get(path, default)
