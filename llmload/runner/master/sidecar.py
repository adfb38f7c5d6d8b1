"""A plain Python process beside the run, for work that would disturb its timing."""

import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import gevent
from gevent import subprocess
from gevent.lock import Semaphore

from llmload.errors import UsageError
from llmload.runner import pauses

P = ParamSpec("P")
T = TypeVar("T")
Tasks = TypeVar("Tasks")


class SidecarError(Exception):
    pass


class SidecarEnded(SidecarError):
    pass


class SidecarTimeout(SidecarError):
    pass


_ERRORS = {"usage": UsageError, "error": SidecarError, "ended": SidecarEnded, "timeout": SidecarTimeout}


class Sidecar(Generic[Tasks]):
    """Calls the methods of a class in sidecar_tasks.py there. It ends with its input, and so with this process."""

    def __init__(self, tasks: type[Tasks], plugins: Sequence[str], niceness: int = 0) -> None:
        self._greeting = tasks, plugins, niceness
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = Semaphore()

    def start(self) -> "subprocess.Popen[bytes]":
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-c", "from llmload.runner.master.sidecar_tasks import serve; serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                process_group=0,  # spared the terminal's Ctrl-C; a session of its own would void its niceness
            )
            _write(self._process, self._greeting)
        return self._process

    def call(self, method: Callable[Concatenate[Tasks, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return self.call_within(None, method, *args, **kwargs)

    def call_within(
        self, seconds: float | None, method: Callable[Concatenate[Tasks, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """A process that has ended or takes too long is replaced by a new one at the next call."""
        # In a greenlet of its own, so that killing the caller leaves no half-read answer in the pipe.
        outcome, value = gevent.spawn(self._exchange, (method, args, kwargs), seconds).get()
        if outcome != "ok":
            raise _ERRORS[outcome](value)
        result: T = value
        return result

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()
            with suppress(OSError):
                process.stdin.close()

    def _exchange(self, call: object, seconds: float | None) -> tuple[str, Any]:
        with self._lock:
            try:
                ask = partial(_ask, self.start(), call)
                if answer := pauses.run_within(seconds, ask) if seconds else ask():
                    return answer
                answer = "timeout", f"its process gave no answer in {seconds:g} s"
            except (OSError, EOFError, ValueError, pickle.UnpicklingError):
                answer = "ended", "its process ended"
            self.stop()
            return answer


def _write(process: "subprocess.Popen[bytes]", message: object) -> None:
    pickle.dump(message, process.stdin)
    process.stdin.flush()


def _ask(process: "subprocess.Popen[bytes]", call: object) -> tuple[str, Any]:
    _write(process, call)
    answer: tuple[str, Any] = pickle.load(process.stdout)
    return answer
