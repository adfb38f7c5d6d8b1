"""Makes sure that a worker on another machine has the same data as the master."""

import hashlib
import socket
from pathlib import Path

import gevent

from llmload.errors import UsageError


def digest(path: Path) -> str:
    """Of a file, or of the names and contents below a folder. Hashed in a thread, to keep heartbeats going."""
    return str(gevent.get_hub().threadpool.apply(_digest, (path,)))


def check(digests: dict[str, str]) -> None:
    for name, expected in digests.items():
        if not Path(name).exists():
            raise UsageError(f"{name} is missing on {socket.gethostname()}; copy it there, to the same path")
        if digest(Path(name)) != expected:
            raise UsageError(f"{name} on {socket.gethostname()} differs from the master's; copy it there again")


def _digest(path: Path) -> str:
    whole = hashlib.sha256()
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.is_file():
            whole.update(file.relative_to(path).as_posix().encode())
            with file.open("rb") as stream:
                whole.update(hashlib.file_digest(stream, "sha256").digest())
    return whole.hexdigest()
