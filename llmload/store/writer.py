"""Appends to a run folder. Whatever happens, each file keeps only whole lines."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from llmload.errors import UsageError
from llmload.model.rows import RunInfo
from llmload.store import compressed

_EVENTS = "events.jsonl"  # small, and never compressed
_OURS = ("run.json", "*.jsonl", "*.jsonl.gz", "summary.json", "cells.csv", "users.csv", "report.*", "junit.xml")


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
    def __init__(self, folder: Path, *, compress: bool = False) -> None:
        self.folder = folder
        self._compress = compress
        self._files: dict[str, _PlainFile] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _lock(self._open(_EVENTS).descriptor)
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
            file.append(lines)
        except OSError:
            with suppress(OSError):
                file.repair()
            raise

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def _open(self, name: str) -> "_PlainFile":
        if name not in self._files:
            path = self.folder / name
            plain = not self._compress or name == _EVENTS or path.exists()  # someone may have unpacked it
            self._files[name] = _PlainFile(path) if plain else _CompressedFile(path)
        return self._files[name]


class _PlainFile:
    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0), 0o666)
        self.repair()  # after a kill, when resuming

    def append(self, lines: bytes) -> None:
        while lines:
            lines = lines[os.write(self.descriptor, lines) :]

    def repair(self) -> None:
        """Drops a torn last line."""
        size = end = os.fstat(self.descriptor).st_size
        while end:
            start = os.lseek(self.descriptor, max(0, end - 65536), os.SEEK_SET)
            newline = os.read(self.descriptor, end - start).rfind(b"\n")
            end = start + newline + 1
            if newline >= 0:
                break
        if end < size:
            os.ftruncate(self.descriptor, end)

    def close(self) -> None:
        os.close(self.descriptor)


class _CompressedFile(_PlainFile):
    def __init__(self, path: Path) -> None:
        self._compressor: compressed.Compressor | None = None  # None until the file ends in a whole member
        super().__init__(path.with_name(path.name + compressed.SUFFIX))

    def append(self, lines: bytes) -> None:
        if not self._compressor:
            self.repair()
        if self._compressor and lines:
            super().append(self._compressor.add(lines))

    def repair(self) -> None:
        self._compressor = None
        compressed.repair(self.descriptor)
        self._compressor = compressed.Compressor()

    def close(self) -> None:
        with suppress(OSError):  # every row is stored, with or without the member's end
            super().append(self._compressor.end() if self._compressor else b"")
        super().close()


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
