"""A data file as text, however it was compressed or encoded."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from llmload.errors import UsageError

_NOT_TEXT = {
    b"PAR1": "is Parquet; export it as JSON Lines",
    b"PK\x03\x04": "is a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"\xfd7zXZ": "is compressed with xz; unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd; unpack it, or use gzip",
    b"BZh91AY": "is compressed with bzip2; unpack it, or use gzip",
    b"%PDF-": "is a PDF; extract its text",
    b"version https://git-lfs": "is a Git LFS pointer; fetch the data with `git lfs pull`",
}
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Bytes that are not UTF-8 come as lone surrogates, so that one bad row need not spoil the file."""
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a file; name a data file that can be read more than once")
        with path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            head = stream.read(1024)
            stream.seek(0)
            encoding = _encoding(path, head)
            yield io.TextIOWrapper(stream, encoding, "surrogateescape" if encoding == "utf-8-sig" else "strict")
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"{path} can't be read: {cause}; check the path, and that the file is whole") from None


def _encoding(path: Path, head: bytes) -> str:
    for mark, encoding in _ENCODINGS.items():
        if head.startswith(mark):
            return encoding
    for magic, advice in _NOT_TEXT.items():
        if head.startswith(magic):
            raise UsageError(f"{path} {advice}")
    if b"\0" in head:
        raise UsageError(f"{path} is not text; save it as UTF-8")
    return "utf-8-sig"
