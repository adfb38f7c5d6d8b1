"""Copies a run folder's stored rows to a new folder, under other settings. The original is only read."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from llmload.errors import UsageError
from llmload.model.rows import RunInfo
from llmload.store.folder import UNREADABLE

CellFields = Mapping[tuple[int, int], Mapping[str, Any]]  # by cell and attempt

# The last report holds the figures of plugins that are no longer installed. Other derived files would be stale.
_COPIED = ("*.jsonl", "*.jsonl.gz", "*.log", "report.json")


def copy_run(folder: Path, output: Path, info: RunInfo, started: CellFields) -> None:
    """`started` replaces fields of the cells' first events. `output` appears whole, or not at all."""
    target = output.resolve()
    draft = target.parent / f".{target.name}.{os.getpid()}"
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise UsageError(f"{output} exists, and nothing is overwritten; give --output a new or empty folder")
        draft.mkdir(parents=True)
        for path in (path for pattern in _COPIED for path in folder.glob(pattern)):
            shutil.copyfile(path, draft / path.name)
        lines = (draft / "events.jsonl").read_bytes().split(b"\n")
        (draft / "events.jsonl").write_bytes(b"\n".join(_with_fields(line, started) for line in lines))
        (draft / "run.json").write_bytes(msgspec.json.format(msgspec.json.encode(info)) + b"\n")
        draft.replace(target)
    except OSError as error:
        raise UsageError(f"can't copy {folder} to {output}: {error.strerror}; give --output another folder") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _with_fields(line: bytes, started: CellFields) -> bytes:
    """A damaged line stays, so that the copy is no more trusted than the original."""
    with suppress(*UNREADABLE, KeyError, TypeError):
        event = msgspec.json.decode(line)
        if event["event"] == "cell_started":
            return msgspec.json.encode({**event, **started[event["cell"], event.get("attempt", 1)]})
    return line
