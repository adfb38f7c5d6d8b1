"""Reads a run folder's files, whole or from some point on, while they grow or after a kill."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

import msgspec

from llmload.errors import UsageError
from llmload.model.rows import COMPRESSED_FORMAT, Event, RunInfo
from llmload.store import compressed
from llmload.store.lines import LINE_LIMIT_BYTES, CompressedLines, PlainLines

Row = TypeVar("Row")

_SEEK_BYTES = 16 * 1024
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _Format(msgspec.Struct):
    format: int


def read_info(folder: Path) -> RunInfo:
    path = folder / "run.json"
    try:
        with path.open("rb") as file:
            text = file.read(LINE_LIMIT_BYTES)
        stored = msgspec.json.decode(text, type=_Format).format
        if stored > COMPRESSED_FORMAT:
            raise UsageError(
                f"{path} has format {stored}, and this llmload reads up to {COMPRESSED_FORMAT}; upgrade llmload"
            )
        return msgspec.json.decode(text, type=RunInfo)
    except OSError as error:
        raise UsageError(f"{folder} is not a run folder: {error.strerror}: {path}") from error
    except UNREADABLE as error:
        raise UsageError(f"{path} is damaged: {error}") from error


def read_events(folder: Path) -> list[Event]:
    return Tail[Event](folder / "events.jsonl", Event).read()


def stored_path(path: Path) -> Path:
    """The compressed file that stands in for this one, if there is one."""
    packed = path.with_name(path.name + compressed.SUFFIX)
    return packed if packed.exists() and not path.exists() else path


def unpacked(path: Path) -> Iterator[bytes]:
    """The lines of a compressed file, a block at a time."""
    lines = CompressedLines()
    with path.open("rb") as file:
        while block := lines.next_block(file):
            yield block


def row_files(folder: Path) -> list[str]:
    """Their names as a Tail takes them, whether they are compressed or not."""
    names = {path.name.removesuffix(compressed.SUFFIX) for path in folder.glob("*.jsonl*")}
    return sorted(name for name in names if name.endswith(".jsonl"))


class Tail(Generic[Row]):
    """Follows a file of JSON lines, which need not exist yet, and may be stored compressed as `path`.gz.

    A last line with no line break is not a row yet.
    """

    def __init__(self, path: Path, row_type: type[Row] | Any) -> None:
        self.path = path
        self.damaged = 0  # whole lines that were not rows
        self._decoder: msgspec.json.Decoder[Row] = msgspec.json.Decoder(row_type)
        self._lines: PlainLines | CompressedLines | None = None

    def read(self) -> list[Row]:
        """The rows appended since the last call."""
        return [row for block in self.blocks() for row in block]

    def blocks(self) -> Iterator[list[Row]]:
        """The same, a block at a time."""
        for file, lines in self._opened():
            while block := lines.next_block(file):
                yield self._decode(block)

    def skip(self, is_old: Callable[[Row], bool]) -> None:
        """Move on, by bisection, to a little before the end of the old rows with which the file starts."""
        for file, lines in self._opened():
            high = file.seek(0, os.SEEK_END)
            while high - lines.offset > _SEEK_BYTES:
                middle = (lines.offset + high) // 2
                line, offset = lines.line_after(file, middle)
                if (row := self._row(line)) is not None and is_old(row):
                    lines.move_to(offset)
                else:
                    high = middle

    def _opened(self) -> Iterator[tuple[IO[bytes], PlainLines | CompressedLines]]:
        path = stored_path(self.path)
        try:
            with path.open("rb") as file:
                self._lines = self._lines or (PlainLines() if path == self.path else CompressedLines())
                yield file, self._lines
        except FileNotFoundError:
            return
        except OSError as error:
            raise UsageError(f"{path} can't be read: {error.strerror}") from error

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
