"""The bundled soak, with two workers and the web UI open, during which three things go wrong."""

import json
import signal
import socket
import subprocess
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import psutil
import requests

import llmload
from benchmarks import product, rig, soak_browser, soak_checks, soak_server
from benchmarks.soak_checks import SAMPLER, Fault, Life
from benchmarks.table import Row, target

_USERS, _WORKERS = 40, 2
_LEAST_MINUTES = 3
_RESTART_AT, _NO_METRICS_AT, _KILL_AT = 0.3, 0.55, 0.8  # as shares of the run
_DOWN_S, _NO_METRICS_S = 15, 30
_PATIENCE_S = 300  # for the run to start, and to end once it is due to
_HELPERS = {"Samplers": SAMPLER, "Analyst": "analyst", "Archive": "archive"}  # by the last word of the command

_stopped = threading.Event()


def with_faults(folder: Path, minutes: float) -> Iterator[Row]:
    if minutes < _LEAST_MINUTES:
        raise rig.Failed(f"the faults need --minutes {_LEAST_MINUTES} or more")
    for number in signal.SIGINT, signal.SIGTERM:  # an exception from a handler would leave Playwright hanging
        signal.signal(number, lambda *_: _stopped.set())
    folder.mkdir(parents=True)
    length_s = round(minutes * 60)
    with (
        soak_browser.chromium() as browser,
        soak_server.running(folder) as server,
        _llmload(folder, server.url, length_s) as (master, url),
    ):
        soak = _Soak(master, url, browser, folder, length_s)
        soak.begin()
        soak.watch_until(0.1)
        page_at_first = browser.size()
        faults = list(soak.make_faults(server))
        soak.watch_until(1 - 2 / length_s)
        page_at_last = browser.size()
        browser.photograph(folder / "live.png")
        soak.end()
    _write_readings(folder / "memory.csv", soak.lives)
    yield from soak_checks.memory(list(soak.lives.values()), soak.readings)
    yield from _naming(soak.run_folder, faults)
    for name, first in page_at_first.items():
        yield {"Live page": name, "After the first tenth": first, "At the end": page_at_last.get(name, "")}
    errors = list(browser.errors)
    yield {"Live page": "errors", "At the end": "; ".join(errors[:3]) or "none", **target(not errors)}


class _Soak:
    def __init__(
        self, master: psutil.Popen, url: str, browser: soak_browser.Browser, folder: Path, length_s: int
    ) -> None:
        self._master, self._url, self._browser, self._folder, self._length_s = master, url, browser, folder, length_s
        self.lives: dict[psutil.Process, Life] = {}
        self.readings = 0

    def begin(self) -> None:
        self._wait("start", lambda: self._status().get("where", "").endswith("measure"))
        self._began = time.monotonic()
        self.run_folder = self._folder / self._status()["folder"]
        self._origin = datetime.fromisoformat(json.loads((self.run_folder / "run.json").read_text())["started"])
        self._browser.open_live_view(self._url)

    def make_faults(self, server: soak_server.Server) -> Iterator[Fault]:
        span = self._fault(_RESTART_AT, server.kill, _DOWN_S, server.start)
        yield Fault("the server restarts", "outage", *span, effects=("errors", "server_reset"))
        self._watch_for(5)
        self._browser.photograph(self._folder / "live-after-restart.png")
        span = self._fault(_NO_METRICS_AT, server.hide_metrics, _NO_METRICS_S, server.show_metrics)
        yield Fault("/metrics goes away", "metrics_gap", *span)
        span = self._fault(_KILL_AT, self._kill_sampler, 0, lambda: None)
        yield Fault("the sampler is killed", "sampler_gap", *span)

    def watch_until(self, share: float) -> None:
        while time.monotonic() < self._began + share * self._length_s:
            self._sleep(self._began + self.readings + 1 - time.monotonic())
            for life, size_bytes, cpu_s in self._read():
                life.memory_bytes.append(size_bytes)
                life.cpu_s.append(cpu_s)
            self.readings += 1

    def end(self) -> None:
        def has_ended() -> bool:
            for life, size_bytes, _ in self._read():
                life.report_bytes = max(life.report_bytes, size_bytes)
            return self._status().get("busy") is False

        self._wait("end", has_ended)
        self._browser.wait_for_report()
        has_ended()
        self._browser.photograph(self._folder / "report.png")

    def _fault(self, at: float, do: Callable[[], None], for_s: float, undo: Callable[[], None]) -> tuple[float, float]:
        self.watch_until(at)
        start_s = time.time() - self._origin.timestamp()
        do()
        self._watch_for(for_s)
        undo()
        return start_s, time.time() - self._origin.timestamp()

    def _watch_for(self, seconds: float) -> None:
        self.watch_until((time.monotonic() - self._began + seconds) / self._length_s)

    def _kill_sampler(self) -> None:
        samplers = [process for process, life in self.lives.items() if life.role == SAMPLER and process.is_running()]
        if len(samplers) != 1:
            raise rig.Failed(f"llmload has {len(samplers)} samplers, and should have one")
        samplers[0].kill()

    def _read(self) -> Iterator[tuple[Life, int, float]]:
        for process in [self._master, *self._master.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                size_bytes, cpu_s = process.memory_info().rss, sum(process.cpu_times()[:2])
                # One that has only just been forked still has its parent's command and size.
                if size_bytes and (process in self.lives or time.time() - process.create_time() > 2):
                    if process not in self.lives:
                        self.lives[process] = Life(self._role(process), first=self.readings)
                    yield self.lives[process], size_bytes, cpu_s

    def _role(self, process: psutil.Process) -> str:
        command = process.cmdline()
        if process is self._master:
            return "master"
        if command == self._master.cmdline():
            return f"worker {1 + sum(life.role.startswith('worker') for life in self.lives.values())}"
        return _HELPERS.get(command[-1], process.name()) if command else process.name()

    def _status(self) -> dict[str, Any]:
        try:
            return dict(requests.get(f"{self._url}/llmload/status", timeout=10).json())
        except requests.RequestException:
            return {}

    def _wait(self, what: str, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            if time.monotonic() > deadline:
                raise rig.Failed(f"the run did not {what}; see {self._folder / 'client.log'}")
            self._sleep(0.1)

    def _sleep(self, seconds: float) -> None:
        time.sleep(max(seconds, 0))
        if _stopped.is_set():
            raise rig.Failed("it was stopped")
        if self._master.poll() is not None:
            raise rig.Failed(f"llmload ended early; see {self._folder / 'client.log'}")
        self._browser.read_events()


@contextmanager
def _llmload(folder: Path, host: str, length_s: int) -> Iterator[tuple[psutil.Popen, str]]:
    """Yields the master and the web UI's address. With --autoquit it ends even if the benchmark is killed."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    load = ["soak", "--host", host, "-u", _USERS, "-t", f"{length_s}s", "--processes", _WORKERS]
    load += ["--set", "compress=true"]  # as a run of an hour does by itself
    ui = ["--web", "--web-port", port, "--autostart", "--autoquit", _PATIENCE_S]
    with (folder / "client.log").open("w") as log:
        command = list(map(str, [product.LLMLOAD, "run", *load, *ui]))
        master = psutil.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0)
    try:
        yield master, f"http://127.0.0.1:{port}"
    finally:
        with suppress(psutil.NoSuchProcess):
            everyone = [master, *master.children(recursive=True)]
            master.terminate()
            for process in psutil.wait_procs(everyone, timeout=30)[1]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def _naming(run_folder: Path, faults: list[Fault]) -> Iterator[Row]:
    summary = json.loads((run_folder / "summary.json").read_text())
    findings = [finding for part in [summary, *summary["cells"]] for finding in part["findings"]]
    with warnings.catch_warnings(action="ignore"):  # of the outage
        records = llmload.load(run_folder).requests
    failed_s = (records["start_s"] + records["elapsed_s"])[records["status"] == "error"]
    yield from soak_checks.naming(faults, findings, failed_s.tolist())


def _write_readings(path: Path, lives: dict[psutil.Process, Life]) -> None:
    with path.open("w") as file:
        print("second,role,pid,memory_bytes", file=file)
        for process, life in lives.items():
            for second, size_bytes in enumerate(life.memory_bytes, life.first):
                print(second, life.role, process.pid, size_bytes, sep=",", file=file)
