"""Only for tests/virtual_run.py. Delete it once that calls `scrapes.reading`."""

from importlib import import_module

from .names import Names

_NAMES = Names(import_module("llmload_plugins.servers").declare().servers)
parse, reduce = _NAMES.parse, _NAMES.reading
