"""Appends to a run folder. Whatever happens, each file keeps only whole lines."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from llmload.errors import UsageError
from llmload.model.rows import RunInfo

_OURS = ("run.json", "*.jsonl", "summary.json", "cells.csv", "users.csv", "report.*", "junit.xml")


def refuse_if_used(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; give --results a folder")
    for pattern in _OURS:
        for path in folder.glob(pattern):
            raise UsageError(
                f"{folder} already holds {path.name}, and a stored run is never overwritten; "
                "give --results another folder, or add --resume to finish that run"
            )


class Writer:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: dict[str, int] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _lock(self._open("events.jsonl"))
            self._open("requests.jsonl")
        except BlockingIOError:
            raise UsageError(f"another run is writing to {folder}; give --results another folder") from None
        except OSError as error:
            raise UsageError(f"can't write to {folder}: {error.strerror}; give --results another folder") from None

    def describe(self, info: RunInfo) -> None:
        replace_file(self.folder / "run.json", msgspec.json.format(msgspec.json.encode(info)) + b"\n")

    def append(self, name: str, lines: bytes) -> None:
        file = self._open(name)
        try:
            while lines:
                lines = lines[os.write(file, lines) :]
        except OSError:
            with suppress(OSError):
                _drop_torn_line(file)
            raise

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])

    def _open(self, name: str) -> int:
        if name not in self._files:
            flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
            self._files[name] = os.open(self.folder / name, flags, 0o666)
            _drop_torn_line(self._files[name])  # left by a kill, when resuming
        return self._files[name]


def replace_file(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _lock(file: int) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _drop_torn_line(file: int) -> None:
    size = end = os.fstat(file).st_size
    while end:
        start = os.lseek(file, max(0, end - 65536), os.SEEK_SET)
        newline = os.read(file, end - start).rfind(b"\n")
        end = start + newline + 1
        if newline >= 0:
            break
    if end < size:
        os.ftruncate(file, end)
