"""How a command ends."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    NOT_RUN = 2
    UNTRUSTED = 3
    SIGINT = 130
    SIGTERM = 143


class UsageError(Exception):
    """A bad scenario, file, flag or server. The message names the cause and the fix, and is shown with no traceback."""
