"""The scenarios that ship with llmload."""

from importlib.resources import files
from pathlib import Path


def names() -> list[str]:
    return sorted(file.stem for file in _folder().glob("*.yaml"))


def path(name: str) -> Path:
    return _folder() / f"{name}.yaml"


def describe(name: str) -> str:
    """The comment on its first line."""
    return path(name).read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def _folder() -> Path:
    return Path(str(files("llmload.scenarios")))
