"""The plugins that analyse one cell or the run. One that raises is named, and loses only its own results."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np

from llmload.errors import cause_of
from llmload.model import core
from llmload.model.columns import Columns
from llmload.model.data import Bounds, CellData, Doubt
from llmload.model.sections import Finding, Metric, Section
from llmload.registry import EnabledPlugin, Registry


class PluginRunner:
    def __init__(self, settings: Mapping[str, Any], registry: Registry) -> None:
        self._registry = registry
        self.failures: dict[str, Finding] = {}
        self.enabled: list[EnabledPlugin] = []
        on = [plugin for plugin in registry.plugins.values() if plugin.is_on(settings)]
        for plugin in on:
            with self.guard(plugin.name):
                self.enabled.append(plugin.activate(settings))
        own = {plugin.name: plugin.settings for plugin in self.enabled}
        self.declared = [*core.METRICS, *(_with_unit(m, own.get(p.name)) for p in on for m in p.declaration.metrics)]

    def working(self, hook: str) -> list[EnabledPlugin]:
        return [plugin for plugin in self.enabled if plugin.has(hook) and plugin.name not in self.failures]

    def doubts(self, plugin: EnabledPlugin, cell: CellData) -> list[Doubt]:
        with self.guard(plugin.name):
            doubts = list(plugin.call("doubt", cell=cell) or ())
            for doubt in doubts:
                if callable(doubt.bounds):
                    for batch in cell.requests.batches():
                        _check_bounds(doubt.bounds(batch), batch)
                else:
                    _check_bounds(doubt.bounds, cell.requests)
            return doubts
        return []

    def section(self, plugin: EnabledPlugin, hook: str, **arguments: Any) -> Section | None:
        with self.guard(plugin.name):
            # The round trip checks its shape, turns numpy's values into Python's and NaN into null.
            section: Section | None = msgspec.json.decode(encode(plugin.call(hook, **arguments)), type=Section | None)
            return section
        return None

    def unchecked(self, sections: Mapping[str, Section]) -> dict[str, str]:
        """The kinds of finding that nothing could have seen, each with the reason."""
        reasons: dict[str, str] = {}
        for plugin in self._registry.plugins.values():
            if plugin.name in self.failures:
                reasons |= dict.fromkeys(plugin.declaration.findings, f"the plugin {plugin.name} failed")
            elif all(other.name != plugin.name for other in self.enabled):
                covered = {kind for other in self.enabled for kind in other.declaration.findings}
                kinds = set(plugin.declaration.findings) - covered - set(core.FINDINGS)
                reasons |= dict.fromkeys(kinds, f"the plugin {plugin.name} is off")
        return reasons | {kind: why for section in sections.values() for kind, why in section.unchecked.items()}

    @contextmanager
    def guard(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            text = f"The plugin {name} failed, so its section is missing. {cause_of(error)}"
            self.failures.setdefault(name, Finding("plugin_failed", "warning", text))


def _check_bounds(bounds: Bounds, requests: Columns) -> None:
    for column, ends in bounds.items():
        if any(np.shape(end) != requests[column].shape for end in ends):
            raise ValueError(f"the bounds on {column} need a value for each of the cell's requests")


def _with_unit(metric: Metric, settings: object) -> Metric:
    """A unit such as {currency} stands for that setting of its plugin."""
    if not (setting := re.fullmatch(r"\{(\w+)\}", metric.unit)):
        return metric
    return msgspec.structs.replace(metric, unit=str(getattr(settings, setting[1], "")))


def encode(results: object) -> bytes:
    """As JSON, with null for NaN and infinity. The hook is for a Scope, and for numpy's scalars and arrays."""
    return msgspec.json.encode(results, enc_hook=lambda each: str(each) if isinstance(each, str) else each.tolist())
