"""The plugins that analyse one cell or the run. One that raises is named, and loses only its own results."""

import math
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from llmload.registry import Active, registry
from llmload.report.sections import Finding, Metric, Section
from llmload.results import core


class Panel:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.failures: dict[str, Finding] = {}
        self.members: list[Active] = []
        on = [plugin for plugin in registry().plugins.values() if plugin.is_on(settings)]
        self.declared: list[Metric] = [*core.METRICS, *(m for plugin in on for m in plugin.declaration.metrics)]
        for plugin in on:
            with self._guard(plugin.name):
                self.members.append(plugin.activate(settings))

    def measure(self, plugin: Active, **arguments: Any) -> dict[str, float | None]:
        with self._guard(plugin.name):
            figures = plugin.call("measure", **arguments) or {}
            return {str(path): finite(value) for path, value in figures.items()}
        return {}

    def section(self, plugin: Active, hook: str, **arguments: Any) -> Section | None:
        with self._guard(plugin.name):
            # The round trip checks its shape, turns numpy's values into Python's and NaN into null.
            text = msgspec.json.encode(plugin.call(hook, **arguments), enc_hook=lambda array: array.tolist())
            section: Section | None = msgspec.json.decode(text, type=Section | None)
            return section
        return None

    @property
    def silenced(self) -> set[str]:
        """The kinds of finding that a plugin might have raised, had it not failed."""
        return {kind for name in self.failures for kind in registry().plugins[name].declaration.findings}

    @contextmanager
    def _guard(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            cause = f"{type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"
            text = f"The plugin {name} failed, so its section is missing. {cause}"
            self.failures.setdefault(name, Finding("plugin_failed", "warning", text))


def finite(value: Any) -> float | None:
    return None if value is None or not math.isfinite(value) else float(value)
