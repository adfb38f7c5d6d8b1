"""What runs in a sidecar process: the plugins' samplers, or analysis and rendering.

The master imports this module only to name its methods, so what is slow to import is imported inside them.
"""

import dataclasses
import io
import os
import pickle
import sys
import time
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llmload import streams
from llmload.analysis.judgement import Judgement
from llmload.errors import Exit, UsageError, cause_of
from llmload.model.plugin import Moment, Sampler
from llmload.model.report import Report
from llmload.registry import Registry, load_registry
from llmload.secrets import redact

if TYPE_CHECKING:
    from llmload.report.live_charts import LiveCharts
    from llmload.report.outline import Outline
    from llmload.report.run_list import RunEntry

_REPORTS_KEPT = 3
_LIVE_WINDOW_S = 120.0
_LIVE_REFRESH_S = 1.5

Samples = dict[str, dict[str, float | str]]  # by plugin


def serve() -> None:
    """Reads which class to serve, and then calls of its methods."""
    streams.protect()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a plugin prints must not reach the pipe
    try:
        tasks_type, plugins, niceness = pickle.load(sys.stdin.buffer)
        if niceness and hasattr(os, "nice"):
            os.nice(niceness)
        tasks = tasks_type(load_registry(plugins))
        while True:
            pickle.dump(answer(tasks, *pickle.load(sys.stdin.buffer)), answers)
            answers.flush()
    except BrokenPipeError:
        os._exit(0)
    except EOFError:
        pass


def answer(tasks: object, method: Any, args: tuple[Any, ...]) -> tuple[str, Any]:
    try:
        return "ok", method(tasks, *args)
    except UsageError as error:
        return "usage", str(error)
    except Exception as error:
        print(redact(traceback.format_exc()), file=sys.stderr)
        return "error", redact(cause_of(error))


class Samplers:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._running: dict[str, tuple[object, Sampler]] = {}  # by plugin, with the settings that it was started with

    def start(self, plugins: dict[str, Any]) -> dict[str, str]:
        """Keeps those whose settings are the same as in the last cell. Returns the failures, by plugin."""
        wanted = {plugin.name: plugin for plugin in self._registry.enabled(plugins) if plugin.has("start_sampler")}
        for name, (settings, _) in list(self._running.items()):
            if name not in wanted or wanted[name].settings != settings:
                self._running.pop(name)[1].close()
        failures = {}
        for name in wanted.keys() - self._running.keys():
            try:
                self._running[name] = wanted[name].settings, wanted[name].call("start_sampler")
            except Exception as error:
                failures[name] = redact(cause_of(error))
        return failures

    def sample(self, moment: Moment) -> tuple[Samples, dict[str, str]]:
        """Also returns the failures, by plugin."""
        moment = dataclasses.replace(moment, servers=list(self._registry.servers.values()))
        samples: Samples = {}
        failures = {}
        for name, (_, sampler) in self._running.items():
            try:
                if (values := sampler.sample(moment)) is not None:
                    samples[name] = {str(key): _storable(value) for key, value in values.items()}
            except Exception as error:
                failures[name] = redact(cause_of(error))
        return samples, failures

    def close(self) -> None:
        while self._running:
            _, (_, sampler) = self._running.popitem()
            sampler.close()


class Analyst:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._live: dict[Path, tuple[float, Report]] = {}  # of one folder, with when it goes stale
        self._whole: dict[tuple[Path, tuple[int, ...]], Report] = {}  # a few, by folder and the state of its files
        self._charts: LiveCharts | None = None

    def judge_cell(self, folder: Path, cell: int) -> Judgement:
        from llmload.analysis.run import judge_cell

        return judge_cell(folder, cell, self._registry)

    def conclude(self, folder: Path, colour: bool, details: bool) -> tuple[int, str]:
        """Write the derived files. Returns the exit code and what to print."""
        from llmload.report import console, files

        report = self._report(folder, running=False)
        text = _Terminal() if colour else io.StringIO()
        console.show(report, folder, text, details=details)
        try:
            files.write_all(report, folder, self._registry)
        except (OSError, UsageError) as error:
            advice = f"The reports could not be written: {error}. Make room, then run: llmload report {folder}"
            return Exit.UNTRUSTED, f"{text.getvalue()}{advice}\n"
        return report.exit_code, text.getvalue()

    def page(self, folder: Path, tab: str | None, running: bool, refreshing: bool) -> str:
        from llmload.report import html, outline

        only = outline.plugins_of(tab, self._registry)
        return html.render(self._report(folder, running), live=refreshing, only=only)

    def outline(self, folder: Path, running: bool) -> "Outline":
        from llmload.report.outline import outline

        return outline(folder.name, self._report(folder, running), self._registry)

    def charts(self, folder: Path) -> dict[str, Any]:
        from llmload.report.live_charts import LiveCharts

        if not self._charts or self._charts.folder != folder:
            self._charts = LiveCharts(folder)
        return self._charts.update()

    def _report(self, folder: Path, running: bool) -> Report:
        from llmload.analysis.run import analyse

        if running:
            if folder not in self._live or self._live[folder][0] < time.monotonic():
                report = analyse(folder, self._registry, live_s=_LIVE_WINDOW_S)
                self._live = {folder: (time.monotonic() + _LIVE_REFRESH_S, report)}
            return self._live[folder][1]
        files = [folder / "run.json", *sorted(folder.glob("*.jsonl*"))]
        key = folder, tuple(path.stat().st_mtime_ns for path in files)
        if key not in self._whole:
            self._whole = dict(list(self._whole.items())[1 - _REPORTS_KEPT :]) | {key: analyse(folder, self._registry)}
        return self._whole[key]


class Archive(Analyst):
    """Of the runs that are stored in the results folder."""

    def runs(self, root: Path) -> "list[RunEntry]":
        from llmload.report.run_list import runs_in

        return runs_in(root)

    def compare(self, folders: list[Path], allow_simulated: bool) -> str:
        from llmload.compare.build import compare
        from llmload.report import html

        runs = {folder.resolve().name: self._report(folder, running=False) for folder in folders}
        result = compare(runs, [], registry=self._registry, allow_simulated=allow_simulated)
        return html.page(result.summary, html.Part("runs", result.sections), [])


class _Terminal(io.StringIO):
    def isatty(self) -> bool:
        return True


def _storable(value: float | str) -> float | str:
    return redact(value) if isinstance(value, str) else float(value)
