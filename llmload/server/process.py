"""A running server under its supervisor, and its log."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from llmload.server.cause import find_cause
from llmload.server.supervisor import signal_group

GRACE_S = 20.0  # between SIGTERM and SIGKILL
LOG_TAIL_BYTES = 256 * 1024
PYTHON_MODULE = (sys.executable, "-P", "-m")  # -P: a file in the user's folder must not shadow a library


class Process:
    def __init__(self, log: Path | None, shown_command: list[str]) -> None:
        self._see_log = f" (see {log.name})" if log else ""
        self._log = log.open("a+b", buffering=0) if log else tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._heading_bytes = self._log.write(f"$ {shlex.join(shown_command)}\n".encode())
        self._group: int | None = None
        self._supervisor = subprocess.Popen(
            [*PYTHON_MODULE, "llmload.server.supervisor"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C must not reach the server before the run has drained
        )

    def start(self, command: list[str], env: dict[str, str]) -> None:
        job = {"command": command, "env": env, "parent": os.getpid(), "grace_s": GRACE_S}
        assert self._supervisor.stdin and self._supervisor.stdout
        with self._supervisor.stdin, self._supervisor.stdout:
            self._supervisor.stdin.write(json.dumps(job).encode() + b"\n")
            self._supervisor.stdin.flush()
            self._group = int(self._supervisor.stdout.readline() or 0)

    def failure(self) -> str | None:
        code = self._supervisor.poll()
        if code is None:
            return None
        if code == 128 + signal.SIGKILL:
            return f"the server was killed with SIGKILL, as happens when memory runs out{self._see_log}"
        return f"the server ended with exit code {code}: {find_cause(self.log_tail())}{self._see_log}"

    def log_tail(self) -> str:
        start = max(self._heading_bytes, os.fstat(self._log.fileno()).st_size - LOG_TAIL_BYTES)
        return os.pread(self._log.fileno(), LOG_TAIL_BYTES, start).decode(errors="replace")

    def stop(self) -> None:
        self._supervisor.terminate()
        if self._supervisor.wait() < 0 and self._group:  # the supervisor itself was killed
            signal_group(self._group, signal.SIGKILL)
        self._log.close()
