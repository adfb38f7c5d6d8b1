"""A plain Python process beside the run, for work that would disturb its timing."""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

import gevent
from gevent import subprocess
from gevent.lock import Semaphore

from llmload.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")


class SidecarError(Exception):
    pass


class Sidecar:
    """Calls functions of `llmload.runner.aside` there. It ends with its standard input, and so with this process."""

    def __init__(self, niceness: int = 0, timeout_s: float | None = None) -> None:
        self._niceness, self._timeout_s = niceness, timeout_s
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = Semaphore()

    def start(self) -> "subprocess.Popen[bytes]":
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-c", f"from llmload.runner.aside import serve; serve({self._niceness})"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                process_group=0,  # spared the terminal's Ctrl-C; a session of its own would void its niceness
            )
        return self._process

    def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        # In a greenlet of its own, so that killing the caller leaves no half-read answer in the pipe.
        outcome, value = gevent.spawn(self._exchange, (function, args, kwargs)).get()
        if outcome == "usage":
            raise UsageError(value)
        if outcome == "error":
            raise SidecarError(value)
        result: T = value
        return result

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()
            with suppress(OSError):
                process.stdin.close()

    def _exchange(self, call: object) -> tuple[str, Any]:
        with self._lock:
            process = self.start()
            try:
                with gevent.Timeout(self._timeout_s, TimeoutError(f"no answer in {self._timeout_s} s")):
                    pickle.dump(call, process.stdin)
                    process.stdin.flush()
                    answer: tuple[str, Any] = pickle.load(process.stdout)
                    return answer
            except (OSError, EOFError, pickle.UnpicklingError) as error:
                self.stop()
                return "error", str(error) if isinstance(error, TimeoutError) else "its process ended"
