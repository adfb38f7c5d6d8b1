"""Has every plugin measure every slice of a cell, and measure a slice again on other values."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from llmload.analysis.plugin_runner import PluginRunner
from llmload.analysis.slicer import Slicer
from llmload.analysis.sources import GAPS, LOAD, SAMPLES, Sources
from llmload.model import core, paths
from llmload.model.data import Columns, Figures, Slice, same_rows
from llmload.model.metric_index import ANY_COLUMN
from llmload.model.scope import Scope
from llmload.registry import EnabledPlugin

_SOURCE_OF_FIELD = {"gaps": GAPS, "watched_gaps": GAPS, "samples": SAMPLES}


class Measurer:
    def __init__(self, plugins: PluginRunner, slicer: Slicer) -> None:
        self.slices = {part.scope: part for part in slicer.slices()}
        self.sources = Sources()
        self._plugins, self._slicer = plugins, slicer
        self._samplers = {plugin.name: slicer.sampler(plugin.name) for plugin in plugins.enabled}
        self._given: dict[str, set[str]] = {}  # the paths that each plugin has returned
        for metric in core.METRICS:
            self.sources.declare(metric)
        for plugin in plugins.enabled:
            for metric in plugin.declaration.metrics:
                self.sources.declare(metric, plugin.name)
            if plugin.has("measure"):
                self._measure(plugin)

    def view(self, part: Slice, plugin: str) -> Slice:
        return replace(part, samples=self._samplers[plugin].of(part.scope))

    def samples(self, plugin: str) -> Columns:
        return self._samplers[plugin].all

    def again(self, scope: Scope, requests: Columns, wanted: Collection[str]) -> Mapping[str, float | None]:
        """The slice's `wanted` figures, had the cell's requests been these. One that can't be computed is None."""
        part = self.slices[scope]
        altered = replace(
            part, requests=same_rows(part.requests, requests), overlapping=same_rows(part.overlapping, requests)
        )
        altered = self._slicer.measure_again(altered)
        figures = Figures({**part.metrics, **altered.metrics})
        for plugin in self._plugins.enabled:
            if not (given := self._given.get(plugin.name, set())).isdisjoint(wanted):
                figures |= dict.fromkeys(given)
                figures |= self._plugins.try_measure(plugin, self.view(replace(altered, metrics=figures), plugin.name))
        return figures

    def _measure(self, plugin: EnabledPlugin) -> None:
        declaration, read = plugin.declaration, set(plugin.declaration.reads)
        declared = [metric.name for metric in declaration.metrics if metric.sources is not None]
        measured = [
            self._plugins.measure(plugin, _tracked(self.view(part, plugin.name), read)) for part in self.slices.values()
        ]
        if plugin.name in self._plugins.failures:
            return
        for part, figures in zip(list(self.slices.values()), measured, strict=True):
            self.slices[part.scope] = replace(part, metrics=Figures({**part.metrics, **figures}))
        given = self._given[plugin.name] = {path for figures in measured for path in figures}
        for path in given:
            if not paths.covers(declared, path):
                self.sources.add(path, [LOAD, ANY_COLUMN, *read], plugin.name)


def _tracked(data: Slice, read: set[str]) -> Slice:
    """The same slice, which notes in `read` what is taken from it, for the metrics that do not declare that."""
    tracked = _TrackedSlice(**vars(replace(data, metrics=TrackedFigures(data.metrics, read))))
    object.__setattr__(tracked, "_read", read)
    return tracked


class _TrackedSlice(Slice):
    _read: set[str] | None = None

    def __getattribute__(self, name: str) -> Any:
        if name in _SOURCE_OF_FIELD and self._read is not None:
            self._read.add(_SOURCE_OF_FIELD[name])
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
