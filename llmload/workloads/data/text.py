"""A data file as text, or what to do if it is something else."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from llmload.errors import UsageError
from llmload.text_files import open_decoded

_NOT_TEXT = {
    b"PAR1": "is Parquet, which is read only as a dataset, and not inside a gzip",
    b"PK\x03\x04": "is a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"\xfd7zXZ": "is compressed with xz; unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd; unpack it, or use gzip",
    b"BZh91AY": "is compressed with bzip2; unpack it, or use gzip",
    b"%PDF-": "is a PDF; extract its text",
    b"version https://git-lfs": "is a Git LFS pointer; fetch the data with `git lfs pull`",
}


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Bytes that are not UTF-8 come as lone surrogates, so that one bad row need not spoil the file."""
    with open_decoded(path, "surrogateescape") as file:
        head = file.buffer.read(1024)
        file.seek(0)
        for magic, advice in _NOT_TEXT.items():
            if head.startswith(magic):
                raise UsageError(f"{path} {advice}")
        if b"\0" in head and file.encoding not in ("utf-16", "utf-32"):
            raise UsageError(f"{path} is not text; save it as UTF-8")
        yield file
