"""The scenarios that ship with llmload."""

from importlib.resources import files
from pathlib import Path

_FOLDER = Path(str(files("llmload.scenarios")))


def names() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.yaml"))


def path(name: str) -> Path:
    return _FOLDER / f"{name}.yaml"


def describe(name: str) -> str:
    """The comment on its first line."""
    return path(name).read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
