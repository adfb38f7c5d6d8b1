"""A reader's place among the whole lines of a file that may be growing."""

from typing import IO

from llmload.store import compressed

LINE_LIMIT_BYTES = 64 * 1024 * 1024
_BLOCK_BYTES = 256 * 1024  # its rows stay in the processor's cache
_UNREADABLE = b"(stands for a line past the limit, or a damaged member)"


class PlainLines:
    def __init__(self) -> None:
        self.offset = 0

    def move_to(self, offset: int) -> None:
        self.offset = offset

    def next_block(self, file: IO[bytes]) -> bytes:
        """Empty if there is no new line."""
        file.seek(self.offset)
        if block := _whole_lines(file.read(_BLOCK_BYTES)):
            self.offset += len(block)
            return block
        file.seek(self.offset)
        if line := _long_line(file):
            self.offset = file.tell()
        return line

    def line_after(self, file: IO[bytes], offset: int) -> tuple[bytes, int]:
        """Also returns a place after `offset` from which no later line is missed."""
        file.seek(offset)
        _long_line(file)
        return _long_line(file), file.tell()


class CompressedLines:
    def __init__(self) -> None:
        self.offset = 0  # of a member
        self._taken = 0  # of its text

    def move_to(self, offset: int) -> None:
        self.offset, self._taken = offset, 0

    def next_block(self, file: IO[bytes]) -> bytes:
        while True:
            text, end = compressed.read_member(file, self.offset)
            block = _UNREADABLE if text is None else _whole_lines(text)[self._taken :]
            if end is None:
                self._taken += len(block)
                return block
            self.move_to(end)
            if block:
                return block

    def line_after(self, file: IO[bytes], offset: int) -> tuple[bytes, int]:
        start = compressed.next_member(file, offset)
        return (compressed.read_member(file, start).text or b"").partition(b"\n")[0], start


def _whole_lines(text: bytes) -> bytes:
    return text[: text.rfind(b"\n") + 1]


def _long_line(file: IO[bytes]) -> bytes:
    line = piece = file.readline(LINE_LIMIT_BYTES)
    while len(piece) == LINE_LIMIT_BYTES and not piece.endswith(b"\n"):
        line, piece = _UNREADABLE, file.readline(LINE_LIMIT_BYTES)
    return line if piece.endswith(b"\n") else b""
