"""Standard streams that never raise, so that a closed pipe, terminal or full disk costs only the text."""

import errno
import io
import os
import select
import sys
from typing import Any, TextIO

_READER_LEFT = (errno.EPIPE, errno.EIO, errno.EBADF)
_failures: dict[int, OSError] = {}  # by file descriptor


class _Output(io.FileIO):
    """After the first failure, everything goes to the null device."""

    def write(self, data: Any, /) -> int:
        try:
            while (written := super().write(data)) is None:  # another program has made it non-blocking
                select.select([], [self], [])
            return written
        except OSError as error:
            _failures[self.fileno()] = error
            null = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null, self.fileno())
            os.close(null)
            return len(data)


def protect() -> None:
    """Streams that the program around us has replaced are left alone."""
    while (number := os.open(os.devnull, os.O_RDWR)) <= 2:  # or the next file to be opened would be taken for one
        os.set_inheritable(number, True)
    os.close(number)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8", errors="replace"))  # noqa: PTH123, SIM115
        elif mode == "w" and stream is getattr(sys, f"__{name}__"):
            setattr(sys, name, _protected(stream))


def lost_output() -> str | None:
    """Why text that somebody wanted did not reach stdout. A reader that left, as `head` does, wanted no more."""
    sys.stdout.flush()
    failure = _failures.get(1)
    return failure.strerror if failure and failure.errno not in _READER_LEFT else None


def stderr_is_ready() -> bool:
    """False if a write would block, as behind a pager or after Ctrl-S."""
    try:
        return bool(select.select([], [sys.stderr], [], 0)[1])
    except (OSError, ValueError):  # Windows, or a stream that is not a file
        return True


def remark(line: str) -> None:
    """For a running test, which must not wait for its reader: the line is dropped instead."""
    if stderr_is_ready():
        print(line, file=sys.stderr, flush=True)


def _protected(stream: io.TextIOWrapper) -> TextIO:
    stream.flush()
    if sys.platform == "win32":  # its console is not a plain file
        stream.reconfigure(errors="backslashreplace")
        return stream
    output = _Output(stream.fileno(), "w", closefd=False)
    by_line = stream.line_buffering or stream.write_through
    return io.TextIOWrapper(io.BufferedWriter(output), stream.encoding, "backslashreplace", line_buffering=by_line)
