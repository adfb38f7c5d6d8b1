"""A file as text, however it was compressed or encoded."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from llmload.errors import UsageError


@contextmanager
def open_decoded(path: Path, errors: str) -> Iterator[TextIO]:
    """UTF-8, UTF-16 or UTF-32, gzipped or not. `errors` is as for `open`. A failure to read is a UsageError."""
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a file; name a data file that can be read more than once")
        with path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            encoding = json.detect_encoding(stream.read(4))
            stream.seek(0)
            yield io.TextIOWrapper(stream, encoding, errors)
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"{path} can't be read: {cause}; check the path, and that the file is whole") from None
