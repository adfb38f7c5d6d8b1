"""The scenarios that ship with llmload."""

from importlib.resources import files
from pathlib import Path

_FOLDER = Path(str(files("llmload.scenarios")))


def names() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.yaml"))


def path(name: str) -> Path:
    return _FOLDER / f"{name}.yaml"
