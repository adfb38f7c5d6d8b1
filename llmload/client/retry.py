"""Tries a small request again when it fails for a reason that may pass. The load itself is never sent twice."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_PAUSES_S = (0.1, 0.3, 0.9)
_MOST_TIMEOUTS = 2  # each has already taken long


def status_may_pass(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def with_retries(attempt: Callable[[], T], may_pass: Callable[[T], bool] = lambda _: False) -> T:
    """The first result that is not a passing failure, or else the last result or OSError."""
    import ssl  # see address.py

    timeouts = 0
    for pause_s in _PAUSES_S:
        try:
            if not may_pass(result := attempt()):
                return result
        except TimeoutError:
            if (timeouts := timeouts + 1) == _MOST_TIMEOUTS:
                raise
        except (ConnectionError, ssl.SSLEOFError):
            pass
        time.sleep(pause_s)
    return attempt()
