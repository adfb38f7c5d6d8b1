"""What runs in a sidecar process: the plugins' samplers, analysis and rendering.

The master imports this module only to name its functions, so what is slow to import is imported inside them.
"""

import dataclasses
import io
import os
import pickle
import sys
import time
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llmload import streams
from llmload.analysis.judgement import Judgement
from llmload.errors import Exit, UsageError
from llmload.hooks import Moment, Sampler
from llmload.runner.interim import registry
from llmload.secrets import redact

if TYPE_CHECKING:
    from llmload.model.report import Report

LIVE_WINDOW_S = 120.0
_LIVE_REFRESH_S = 1.5

_samplers: dict[str, tuple[object, Sampler]] = {}  # by plugin, with the settings that it was started with
_latest: dict[Path, tuple[float, "Report"]] = {}


def serve(niceness: int) -> None:
    streams.protect()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a plugin prints must not reach the pipe
    if niceness and hasattr(os, "nice"):
        os.nice(niceness)
    registry()  # while the master is busy with pre-flight
    while True:
        try:
            function, args, kwargs = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            answer = "ok", function(*args, **kwargs)
        except UsageError as error:
            answer = "usage", str(error)
        except Exception as error:
            print(redact(traceback.format_exc()), file=sys.stderr)
            answer = "error", _cause(error)
        try:
            pickle.dump(answer, answers)
            answers.flush()
        except BrokenPipeError:
            os._exit(0)


def start_samplers(plugins: dict[str, Any]) -> dict[str, str]:
    """Keeps those whose settings are the same as in the last cell. Returns the failures, by plugin."""
    wanted = {plugin.name: plugin for plugin in registry().enabled(plugins) if plugin.has("start_sampler")}
    for name, (settings, _) in list(_samplers.items()):
        if name not in wanted or wanted[name].settings != settings:
            _samplers.pop(name)[1].close()
    failures = {}
    for name in wanted.keys() - _samplers.keys():
        try:
            _samplers[name] = wanted[name].settings, wanted[name].call("start_sampler")
        except Exception as error:
            failures[name] = _cause(error)
    return failures


def sample(moment: Moment) -> tuple[dict[str, Mapping[str, float | str]], dict[str, str]]:
    """The samples and the failures, by plugin."""
    moment = dataclasses.replace(moment, servers=list(registry().servers.values()))
    samples: dict[str, Mapping[str, float | str]] = {}
    failures = {}
    for name, (_, sampler) in _samplers.items():
        try:
            if (values := sampler.sample(moment)) is not None:
                samples[name] = {
                    str(key): redact(value) if isinstance(value, str) else float(value) for key, value in values.items()
                }
        except Exception as error:
            failures[name] = _cause(error)
    return samples, failures


def close_samplers() -> None:
    while _samplers:
        _samplers.popitem()[1][1].close()


def judge_cell(folder: Path, cell: int) -> Judgement:
    from llmload.analysis import run

    return run.judge_cell(folder, cell, registry())


def conclude(folder: Path, colour: bool) -> tuple[int, str]:
    """Write the derived files. Returns the exit code and what to print."""
    from llmload.analysis.run import analyse
    from llmload.report import console, files

    report = analyse(folder, registry())
    _latest.clear()
    _latest[folder] = float("inf"), report
    text = _Terminal() if colour else io.StringIO()
    console.show(report, folder, text)
    try:
        files.write_all(report, folder, registry())
    except (OSError, UsageError) as error:
        advice = f"The reports could not be written: {error}. Make room, then run: llmload report {folder}"
        return Exit.UNTRUSTED, f"{text.getvalue()}{advice}\n"
    return report.exit_code, text.getvalue()


def page(folder: Path, only: list[str] | None) -> str:
    from llmload.analysis.run import analyse
    from llmload.report import html

    if folder not in _latest or _latest[folder][0] < time.monotonic():
        report = analyse(folder, registry(), live_s=LIVE_WINDOW_S)
        _latest.clear()
        _latest[folder] = time.monotonic() + _LIVE_REFRESH_S, report
    return html.render(_latest[folder][1], live=True, only=only)


class _Terminal(io.StringIO):
    def isatty(self) -> bool:
        return True


def _cause(error: Exception) -> str:
    return redact(str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}")
