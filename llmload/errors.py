"""How a command ends."""

import traceback
from enum import IntEnum
from pathlib import Path

_OWN_FOLDER = Path(__file__).parent


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    NOT_RUN = 2
    UNTRUSTED = 3
    SIGINT = 130


class UsageError(Exception):
    """A bad scenario, file, flag or server. The message names the cause and the fix, and is shown with no traceback."""


def cause_of(error: Exception) -> str:
    """An error that was not foreseen comes with the innermost line that is not llmload's own."""
    if isinstance(error, UsageError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((one for one in reversed(frames) if _OWN_FOLDER not in Path(one.filename).parents), frames[-1])
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"
