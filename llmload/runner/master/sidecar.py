"""A plain Python process beside the run, for work that would disturb its timing."""

import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar, TypeVarTuple, cast

import gevent
from gevent import subprocess
from gevent.lock import Semaphore

from llmload.errors import UsageError
from llmload.runner import pauses

Args = TypeVarTuple("Args")
T = TypeVar("T")
Tasks = TypeVar("Tasks")


class SidecarError(Exception):
    pass


class SidecarEnded(SidecarError):
    pass


class SidecarTimeout(SidecarError):
    pass


_SERVE = "from llmload.runner.master.sidecar_tasks import serve; serve()"
_ERRORS = {"usage": UsageError, "error": SidecarError, "ended": SidecarEnded, "timeout": SidecarTimeout}


class Sidecar(Generic[Tasks]):
    """Calls the methods of a class in sidecar_tasks.py there. It ends with its input, and so with this process."""

    def __init__(self, tasks: type[Tasks], plugins: Sequence[str], niceness: int = 0) -> None:
        self._first_message = tasks, plugins, niceness
        self._command = [sys.executable, "-c", _SERVE, tasks.__name__]  # the name tells them apart in `ps`
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = Semaphore()

    def start(self) -> "subprocess.Popen[bytes]":
        if self._process is None:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                process_group=0,  # spared the terminal's Ctrl-C; a session of its own would void its niceness
            )
            pickle.dump(self._first_message, self._process.stdin)
            self._process.stdin.flush()
        return self._process

    def call(self, method: Callable[[Tasks, *Args], T], *args: *Args, within_s: float | None = None) -> T:
        """A process that has ended or takes too long is replaced by a new one at the next call."""
        # In a greenlet of its own, so that killing the caller leaves no half-read answer in the pipe.
        outcome, value = gevent.spawn(self._exchange, (method, args), within_s).get()
        if outcome != "ok":
            raise _ERRORS[outcome](value)
        return cast(T, value)

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()
            with suppress(OSError):
                process.stdin.close()

    def _exchange(self, call: tuple[Any, tuple[Any, ...]], seconds: float | None) -> tuple[str, Any]:
        def ask() -> tuple[str, Any]:
            pickle.dump(call, process.stdin)
            process.stdin.flush()
            return cast(tuple[str, Any], pickle.load(process.stdout))

        with self._lock:
            try:
                process = self.start()
                if answer := pauses.run_within(seconds, ask) if seconds else ask():
                    return answer
                answer = "timeout", f"its process gave no answer in {seconds:g} s"
            except (OSError, EOFError, ValueError, pickle.UnpicklingError):
                answer = "ended", "its process ended"
            self.stop()
            return answer
