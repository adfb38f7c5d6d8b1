"""The entry points that take a registry, given that of the installed plugins and of the `install` fixture."""

import functools

from llmload.analysis import run
from llmload.compare import build
from llmload.registry import load_registry
from llmload.report import files
from llmload.scenario import loader

registry = functools.cache(load_registry)


def _with_registry(function):
    return lambda *arguments, **options: function(*arguments, **options, registry=registry())


analyse = _with_registry(run.analyse)
judge_cell = _with_registry(run.judge_cell)
compare = _with_registry(build.compare)
write_all = _with_registry(files.write_all)
load_plan = _with_registry(loader.load)
scenario_from_plain = _with_registry(loader.from_plain)
