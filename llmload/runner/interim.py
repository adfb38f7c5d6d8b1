import functools
import os
from collections.abc import Iterable
from pathlib import Path

from llmload.registry import ENVIRONMENT_VARIABLE, load_registry

registry = functools.cache(load_registry)


def use_plugins(plugins: Iterable[str]) -> None:
    sources = [str(Path(plugin).resolve()) if plugin.endswith(".py") else plugin for plugin in plugins]
    os.environ[ENVIRONMENT_VARIABLE] = os.pathsep.join(filter(None, [os.environ.get(ENVIRONMENT_VARIABLE), *sources]))
