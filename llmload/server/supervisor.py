"""A process between llmload and its server. It writes the log, and stops the server even if llmload was killed.

It reads the arguments of `supervise` on stdin, prints the server's process id on stdout and its redacted output on
stderr, and ends with its exit code, or with 128 plus the signal that killed it.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable

from llmload.secrets import expand, redact, remember_settings

POLL_S = 0.02
SHORTEST_INHERITED_SECRET = 8  # USE_AUTH=1 must not blank out every 1 in the log


def signal_group(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):  # the latter on macOS, for a group of zombies
        os.killpg(group, number)


def supervise(command: list[str], env: dict[str, str], parent: int, grace_s: float) -> int:
    stops: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: stops.append(received))
    inherited = {name: value for name, value in os.environ.items() if len(value) >= SHORTEST_INHERITED_SECRET}
    remember_settings({"command": command, "env": inherited | env})
    try:
        server = subprocess.Popen(
            [expand(argument) for argument in command],
            env={"PYTHONUNBUFFERED": "1", **os.environ, **{name: expand(value) for name, value in env.items()}},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        _log([f"error: can't run {command[0]}: {error.strerror}\n"])
        return 127
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), b"%d\n" % server.pid)
    copier = threading.Thread(target=_log, args=(server.stdout,), daemon=True)
    copier.start()

    # Watching the parent's id, unlike watching a pipe, holds even if the parent has forked.
    while server.poll() is None and not stops and os.getppid() == parent:
        time.sleep(POLL_S)
    signal_group(server.pid, signal.SIGTERM)
    deadline = time.monotonic() + grace_s
    while (server.poll() is None or copier.is_alive()) and time.monotonic() < deadline:
        time.sleep(POLL_S)  # the output stays open for as long as any of the server's children lives
    signal_group(server.pid, signal.SIGKILL)
    code = server.wait()
    copier.join(grace_s)
    return code if code >= 0 else 128 - code


def _log(lines: Iterable[str]) -> None:
    for line in lines:
        with contextlib.suppress(OSError):  # a full disk must not block the server on its output
            os.write(sys.stderr.fileno(), redact(line).encode())


if __name__ == "__main__":
    os._exit(supervise(**json.loads(sys.stdin.readline())))
