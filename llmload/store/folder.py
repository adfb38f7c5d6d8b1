"""Reads a run folder's files, whole or from some point on, while they grow or after a kill."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

import msgspec

from llmload.errors import UsageError
from llmload.model.rows import FORMAT, Event, RunInfo

Row = TypeVar("Row")

LINE_LIMIT_BYTES = 64 * 1024 * 1024
_BLOCK_BYTES = 256 * 1024  # its rows stay in the processor's cache
_SEEK_BYTES = 16 * 1024
_TOO_LONG = b"(stands for a line past the limit)"
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _Format(msgspec.Struct):
    format: int


def read_info(folder: Path) -> RunInfo:
    path = folder / "run.json"
    try:
        with path.open("rb") as file:
            text = file.read(LINE_LIMIT_BYTES)
        stored = msgspec.json.decode(text, type=_Format).format
        if stored > FORMAT:
            raise UsageError(f"{path} has format {stored}, and this llmload reads up to {FORMAT}; upgrade llmload")
        return msgspec.json.decode(text, type=RunInfo)
    except OSError as error:
        raise UsageError(f"{folder} is not a run folder: {error.strerror}: {path}") from error
    except UNREADABLE as error:
        raise UsageError(f"{path} is damaged: {error}") from error


def read_events(folder: Path) -> list[Event]:
    return Tail[Event](folder / "events.jsonl", Event).read()


class Tail(Generic[Row]):
    """Follows a file of JSON lines, which need not exist yet. A last line with no line break is not a row yet."""

    def __init__(self, path: Path, row_type: type[Row] | Any) -> None:
        self.path = path
        self.damaged = 0  # whole lines that were not rows
        self._decoder: msgspec.json.Decoder[Row] = msgspec.json.Decoder(row_type)
        self._offset = 0

    def read(self) -> list[Row]:
        """The rows appended since the last call."""
        return [row for block in self.blocks() for row in block]

    def blocks(self) -> Iterator[list[Row]]:
        """The same, a block at a time."""
        for file in self._opened():
            file.seek(self._offset)
            while block := self._next_block(file):
                yield self._decode(block)

    def skip(self, is_old: Callable[[Row], bool]) -> None:
        """Move on, by bisection, to a little before the end of the old rows with which the file starts."""
        for file in self._opened():
            high = file.seek(0, 2)
            while high - self._offset > _SEEK_BYTES:
                middle = file.seek((self._offset + high) // 2)
                _whole_line(file)
                row = self._row(_whole_line(file) or b"")
                if row is not None and is_old(row):
                    self._offset = file.tell()
                else:
                    high = middle

    def _opened(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb") as file:
                yield file
        except FileNotFoundError:
            return
        except OSError as error:
            raise UsageError(f"{self.path} can't be read: {error.strerror}") from error

    def _next_block(self, file: IO[bytes]) -> bytes | None:
        block: bytes | None = file.read(_BLOCK_BYTES)
        if block and (end := block.rfind(b"\n") + 1):
            self._offset = file.seek(self._offset + end)
            return block[:end]
        file.seek(self._offset)
        if block := _whole_line(file):
            self._offset = file.tell()
        return block

    def _row(self, line: bytes) -> Row | None:
        try:
            return self._decoder.decode(line)
        except UNREADABLE:
            return None

    def _decode(self, block: bytes) -> list[Row]:
        with suppress(*UNREADABLE):
            return self._decoder.decode_lines(block)
        decoded = [self._row(line) for line in block.split(b"\n") if line.strip()]
        rows = [row for row in decoded if row is not None]
        self.damaged += len(decoded) - len(rows)
        return rows


def _whole_line(file: IO[bytes]) -> bytes | None:
    line = piece = file.readline(LINE_LIMIT_BYTES)
    while len(piece) == LINE_LIMIT_BYTES and not piece.endswith(b"\n"):
        line, piece = _TOO_LONG, file.readline(LINE_LIMIT_BYTES)
    return line if piece.endswith(b"\n") else None
