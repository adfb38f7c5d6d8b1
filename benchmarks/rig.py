"""The two ends of a benchmark, each on a core of its own: the paced server, and a client that is watched."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import trustme

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "llmload-benchmarks"
_CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, CLIENT_CORE = _CORES[0], _CORES[-1]
LIMIT_S = 1800
_SAMPLE_S = 0.25


class Failed(Exception):
    """A figure could not be measured."""


def compiled(name: str, *libraries: str) -> Path:
    source, program = Path(__file__).with_name(f"{name}.c"), CACHE / name
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        CACHE.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cc", "-O2", "-o", program, source, *libraries], check=True)
    return program


@contextmanager
def metronome(folder: Path, ttft_ms: float, gap_ms: float, tls: bool = False) -> Iterator[str]:
    """Yields its address. Its logs are in the folder afterwards."""
    folder.mkdir(parents=True)
    command = [str(compiled("metronome", "-lssl", "-lcrypto")), str(ttft_ms), str(gap_ms), str(LIMIT_S)]
    if tls:
        trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        command.append("server.pem")
    with subprocess.Popen(["taskset", "-c", str(SERVER_CORE), *command], cwd=folder, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            yield f"{'https' if tls else 'http'}://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


class Sample(NamedTuple):
    t_s: float  # on the monotonic clock, as the server's times are
    cpu_s: float
    memory_bytes: dict[int, int]  # resident, by process id


@dataclass
class Usage:
    """What a command and all its descendants used."""

    started_s: float
    wall_s: float = 0.0
    cpu_s: float = 0.0
    stolen_s: float = 0.0  # from its core, by a hypervisor
    exit_code: int = 0
    samples: list[Sample] = field(default_factory=list)

    def cpu_between(self, start_s: float, end_s: float) -> float:
        times_s, cpus_s = zip(*[sample[:2] for sample in self.samples], strict=True)
        return float(np.ptp(np.interp([start_s, end_s], times_s, cpus_s)))

    @property
    def stolen_share(self) -> float:
        return self.stolen_s / self.wall_s

    @property
    def peak_bytes(self) -> int:
        return max(sum(sample.memory_bytes.values()) for sample in self.samples)


def run(
    command: Sequence[object], folder: Path, env: Mapping[str, str] = {}, log: str = "client.log", cores: int = 1
) -> Usage:
    """Runs it in the folder, on the client's core. A second core is the server's, unless the machine has a third."""
    words = ["taskset", "-c", ",".join(map(str, _CORES[-cores:])), *map(str, command)]
    usage, ended, stolen_s = Usage(time.monotonic()), threading.Event(), _stolen_s()
    with (folder / log).open("w") as file:
        client = subprocess.Popen(
            words, cwd=folder, env={**os.environ, **env}, stdout=file, stderr=file, process_group=0
        )
    watcher = threading.Thread(target=_watch, args=(psutil.Process(client.pid), usage, ended))
    watcher.start()
    try:
        _, status, resources = os.wait4(client.pid, 0)
    finally:
        usage.wall_s, usage.stolen_s = time.monotonic() - usage.started_s, _stolen_s() - stolen_s
        ended.set()
        watcher.join()
        with suppress(ProcessLookupError):
            os.killpg(client.pid, signal.SIGKILL)
    usage.exit_code = client.returncode = os.waitstatus_to_exitcode(status)
    # The kernel's total is exact, but leaves out descendants that nobody waited for.
    usage.cpu_s = max([resources.ru_utime + resources.ru_stime, *(sample.cpu_s for sample in usage.samples)])
    return usage


def _stolen_s() -> float:
    return psutil.cpu_times(percpu=True)[CLIENT_CORE].steal


def _watch(root: psutil.Process, usage: Usage, ended: threading.Event) -> None:
    # Both apply to this thread alone, which must take nothing from the client and give way to the server.
    os.sched_setaffinity(0, {SERVER_CORE})
    os.nice(10)
    cpu_s: dict[int, float] = {}
    while True:
        memory_bytes = {}
        with suppress(psutil.NoSuchProcess):
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    cpu_s[process.pid] = sum(process.cpu_times()[:2])
                    memory_bytes[process.pid] = process.memory_info().rss
            if time.monotonic() > usage.started_s + LIMIT_S:
                root.kill()
        usage.samples.append(Sample(time.monotonic(), sum(cpu_s.values()), memory_bytes))
        if ended.wait(_SAMPLE_S):
            return
