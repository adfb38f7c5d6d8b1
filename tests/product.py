"""Runs llmload and locust as real processes, as a user would, and reads what they store."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import yaml

from llmload.store.folder import stored_path, unpacked

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
SESSIONS = ROOT / "locustfiles" / "sessions.py"
PATIENCE_S = 120


def wait_for(condition, timeout_s=PATIENCE_S):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Folder:
    def __init__(self, path):
        self.path = Path(path)

    def rows(self, name, **equal):
        path = stored_path(self.path / name)
        read = (lambda: b"".join(unpacked(path))) if path.suffix == ".gz" else path.read_bytes
        lines = read().split(b"\n")[:-1] if path.exists() else []
        return [row for row in map(json.loads, lines) if all(row.get(key) == equal[key] for key in equal)]

    def records(self, **equal):
        return sorted(self.rows("requests.jsonl", **equal), key=lambda record: record["start_s"])

    def kept_records(self, **equal):
        """Those of each cell's last attempt. In a run of several cells, a busy machine may make it repeat any."""
        last = {start["cell"]: start["attempt"] for start in self.events("cell_started")}
        return [record for record in self.records(**equal) if record["attempt"] == last[record["cell"]]]

    def attempts(self):
        """Each one's cell, number and count of setbacks, without the repeats that a busy machine may cause."""
        return [
            (start["cell"], start["attempt"], len(start["setbacks"]))
            for start in self.events("cell_started")
            if not start["setbacks"] or start["setbacks"][-1]["kind"] == "outage"
        ]

    def events(self, event, **equal):
        return self.rows("events.jsonl", event=event, **equal)

    @property
    def summary(self):
        return json.loads((self.path / "summary.json").read_text())

    @property
    def metrics(self):
        return self.summary["cells"][0]["metrics"]

    @property
    def findings(self):
        """The text of each kind, over the run and all its cells."""
        places = [self.summary, *self.summary["cells"]]
        return {finding["kind"]: finding["text"] for place in places for finding in place["findings"]}


class Process:
    def __init__(self, command, cwd, env):
        self._log = cwd / f"output-{uuid.uuid4().hex[:6]}.txt"
        with self._log.open("w") as log:
            self.popen = subprocess.Popen(
                [str(word) for word in command],
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    def ends_with(self, code, patience_s=PATIENCE_S):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(patience_s)
        assert self.popen.returncode == code, self.output[-3000:]
        assert "Traceback" not in self.output, self.output[-3000:]
        return self

    def until(self, condition):
        def holds():
            ended, result = self.popen.poll() is not None, condition()
            assert result or not ended, self.output[-3000:]
            return result

        return wait_for(holds)

    def signal(self, number, whole_group=False):
        (os.killpg if whole_group else os.kill)(self.popen.pid, number)


class Product:
    """Everything that it starts carries a mark in its environment, so that leftovers can be found."""

    def __init__(self, cwd):
        self.cwd = cwd
        self.folder = Folder(cwd / "run")
        self._mark = uuid.uuid4().hex

    def start(self, *command, env=None):
        own = {name: value for name, value in os.environ.items() if name != "OPENAI_API_KEY"}
        own["SPT_NOENV"] = "1"  # vLLM's children rename themselves, which would otherwise overwrite the mark
        return Process(command, self.cwd, own | {"LLMLOAD_TEST_MARK": self._mark} | (env or {}))

    def llmload(self, *arguments, env=None):
        return self.start(BIN / "llmload", *arguments, env=env)

    def locust(self, *arguments, env=None):
        return self.start(BIN / "locust", *arguments, env=env)

    def scenario(self, **settings):
        path = self.cwd / "scenario.yaml"
        path.write_text(yaml.safe_dump(settings))
        return path

    def run(self, *flags, env=None, **settings):
        return self.llmload("run", self.scenario(**settings), "--results", self.folder.path, *flags, env=env)

    def alive(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("LLMLOAD_TEST_MARK") == self._mark:
                    found.append(process)
        return found

    def leaves_nothing(self):
        wait_for(lambda: not self.alive(), 30)

    def close(self):
        for process in self.alive():
            with contextlib.suppress(psutil.Error):
                process.kill()
