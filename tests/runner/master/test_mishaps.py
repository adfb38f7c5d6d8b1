"""What happens to llmload's own processes while a run goes on."""

import contextlib
import signal
import sys
import threading
import time
from collections import Counter

import psutil
import pytest
from product import BIN, ROOT, free_port
from scripted_server import ScriptedServer, stream

FIXED = {"kind": "fixed", "input_tokens": 40, "output_tokens": 4}
LONG = {"users": 2, "duration": "2m"}

slow = pytest.mark.slow

# Stores the id of its process, and hangs once if the file "hang" appears.
PLUGIN = """
import os, pathlib, time
from llmload.hooks import *

class Sampler:
    def sample(self, moment):
        if (hang := pathlib.Path("hang")).exists():
            hang.unlink()
            time.sleep(3600)
        if pathlib.Path("crash").exists():
            os._exit(1)
        return {"pid": os.getpid()}

    def close(self):
        pass

@hookimpl
def declare():
    return Declaration()

@hookimpl
def start_sampler(settings):
    return Sampler()
"""


def sampled_run(product, server, **settings):
    (product.cwd / "pids.py").write_text(PLUGIN)
    return product.run("--host", server.url, "--plugin", "pids.py", **{"workload": FIXED, "load": LONG} | settings)


def sampler_pids(product):
    return [int(row["values"]["pid"]) for row in product.folder.rows("samples-pids.jsonl")]


def assert_rows_are_counted(folder):
    files = [path.name for path in folder.path.glob("*.jsonl") if path.name != "events.jsonl"]
    for ended in folder.events("cell_ended"):
        rows = Counter(
            name
            for name in files
            for row in folder.rows(name, cell=ended["cell"])
            if row.get("attempt", 1) == ended["attempt"]
        )
        assert ended["rows"] == rows
        assert rows["requests.jsonl"]


@pytest.mark.parametrize("mishap", ["killed", pytest.param("hangs", marks=slow)])
def test_the_sampler_is_started_again_and_its_gap_stated(product, mishap):
    with ScriptedServer(stream(ttft_s=0.02)) as server:
        process = sampled_run(product, server)
        process.until(product.folder.records)
        first = sampler_pids(product)[0]
        if mishap == "killed":
            psutil.Process(first).kill()
        else:
            (product.cwd / "hang").touch()
        process.until(lambda: len(set(sampler_pids(product))) == 2)
        process.signal(signal.SIGINT)
        process.ends_with(130)
    (note,) = product.folder.events("note", kind="sampler_gap")
    times = [row["t_s"] for row in product.folder.rows("samples-pids.jsonl")]
    count = sampler_pids(product).count(first)
    assert note["unsampled_since_s"] == times[count - 1] < times[count] <= note["t_s"]
    assert_rows_are_counted(product.folder)
    product.leaves_nothing()


@slow
def test_a_gap_that_lasts_is_stated_at_the_end_of_its_cell(product):
    (product.cwd / "crash").touch()
    with ScriptedServer(stream(ttft_s=0.02)) as server:
        process = sampled_run(product, server, load={"users": 1, "duration": 3})
        process.until(lambda: product.folder.events("run_ended"))
    *_, note, ended, _ = product.folder.rows("events.jsonl")
    assert (note["kind"], ended["event"]) == ("sampler_gap", "cell_ended")
    assert note["unsampled_since_s"] < product.folder.records()[0]["start_s"]


@slow
def test_helpers_that_are_killed_between_cells_are_replaced(product):
    with ScriptedServer() as server:
        load = {"users": 1, "requests": 2, "cooldown": 5}
        process = sampled_run(product, server, load=load, sweep={"seed": [1, 2]})
        process.until(lambda: product.folder.events("cell_ended"))
        process.until(lambda: len(psutil.Process(process.popen.pid).children()) == 2)
        for child in psutil.Process(process.popen.pid).children():
            child.kill()
        process.ends_with(0)
    assert not product.folder.events("note", kind="sampler_gap")
    assert len(set(sampler_pids(product))) == 2


@slow
def test_a_cell_counts_its_rows_across_workers(product):
    with ScriptedServer(stream(ttft_s=0.02)) as server:
        settings = {"workload": FIXED, "load": {"users": 3, "duration": 1.5}, "sweep": {"seed": [1, 2]}}
        product.run("--host", server.url, "--processes", "2", **settings).ends_with(0)
    assert_rows_are_counted(product.folder)


@slow
def test_a_master_and_workers_that_are_paused_together_go_on(product):
    with ScriptedServer(stream(ttft_s=0.02)) as server:
        process = product.run("--host", server.url, "--processes", "2", workload=FIXED, load=LONG)
        process.until(lambda: product.folder.records(worker=0) and product.folder.records(worker=1))
        everyone = product.alive()
        for each in everyone:
            each.suspend()
        time.sleep(20)  # the pause itself
        for each in everyone:
            each.resume()

        def rows_since_the_pause(worker):
            rows = product.folder.rows("workers.jsonl", worker=worker)
            return next((len(rows) - n for n, row in enumerate(rows) if row["loop_lag_s"] > 15), 0)

        process.until(lambda: min(map(rows_since_the_pause, (0, 1))) > 3)
        process.signal(signal.SIGINT)
        process.until(lambda: product.folder.events("run_ended"))
    assert product.folder.events("run_ended")[0]["outcome"] == "stopped"
    assert not product.folder.events("worker_lost")
    assert not product.folder.events("note", kind="sampler_gap")


@slow
def test_workers_leave_a_master_that_is_dead(product):
    with ScriptedServer(stream(ttft_s=0.02)) as server:
        process = product.run("--host", server.url, "--processes", "2", workload=FIXED, load=LONG)
        process.until(product.folder.records)
        process.signal(signal.SIGKILL)
        product.leaves_nothing()


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs CLOCK_BOOTTIME")
def test_a_suspended_machine_is_stated(product):
    (product.cwd / "sleeper.py").write_text(
        "import os, time\n"
        "from llmload.hooks import *\n"
        "read = time.clock_gettime\n"
        "time.clock_gettime = lambda clock: read(clock) + (90 if os.path.exists('slept') else 0)\n"
        "@hookimpl\n"
        "def declare():\n"
        "    return Declaration()\n"
    )
    with ScriptedServer(stream(ttft_s=0.02)) as server:
        process = product.run("--host", server.url, "--plugin", "sleeper.py", workload=FIXED, load=LONG)
        process.until(product.folder.records)
        (product.cwd / "slept").touch()
        (note,) = process.until(lambda: product.folder.events("note", kind="client_paused"))
    assert (note["cell"], note["severity"]) == (0, "warning")
    assert "suspended for 90.0 s" in note["text"]


def with_128_files(product, *command):
    # Root may raise a hard limit, unless it gives up the right.
    drop = ["setpriv", "--bounding-set=-sys_resource"] if _can_raise_limits() else []
    return product.start(*drop, "bash", "-c", 'ulimit -n 128 && exec "$@"', "bash", *command)


def _can_raise_limits():
    with contextlib.suppress(OSError), open("/proc/self/status") as status:  # noqa: PTH123
        return bool(next(int(line.split()[1], 16) for line in status if line.startswith("CapEff")) >> 24 & 1)
    return False


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "sweep={load.users: [2, 200]}"], "cell users=200: This load needs about 240 open files"),
        pytest.param(["-u", "200", "--processes", "2"], "about 140 open files", marks=slow),
        pytest.param(["-u", "200", "--processes", "4", "--host", "sim"], "The simulator needs", marks=slow),
        pytest.param(["--set", "load={rate: inf, requests: 200}"], "about 240 open files", marks=slow),
    ],
)
def test_too_few_open_files_are_refused_before_the_start(product, flags, message):
    with ScriptedServer() as server:
        scenario = product.scenario(target={"host": server.url}, workload=FIXED, load={"requests": 400})
        assert message in with_128_files(product, BIN / "llmload", "run", scenario, *flags).ends_with(2).output
    assert not server.requests
    assert not (product.cwd / "results").exists()
    product.leaves_nothing()


@slow
def test_too_few_open_files_are_refused_for_a_locustfile(product):
    with ScriptedServer() as server:
        flags = "-f", ROOT / "locustfiles" / "chat.py", "--headless", "-u", "200", "-t", "1", "--host", server.url
        assert "open files" in with_128_files(product, BIN / "locust", *flags).ends_with(2).output


@slow
@pytest.mark.parametrize(("users", "flags"), [(88, ()), (176, ("--processes", "2"))])
def test_the_largest_load_that_is_accepted_has_enough_files(product, users, flags):
    answer = threading.Event()
    with ScriptedServer(lambda request: [answer, *stream()(request)]) as server:
        load, sweep = {"users": users, "requests": 2 * users}, {"seed": [1, 2]}
        scenario = product.scenario(target={"host": server.url}, workload=FIXED, load=load, sweep=sweep)
        process = with_128_files(product, BIN / "llmload", "run", scenario, "--results", product.folder.path, *flags)
        process.until(lambda: len(server.completions) == users)
        answer.set()
        process.until(lambda: product.folder.events("run_ended"))
    assert {record["status"] for record in product.folder.records()} == {"ok"}
    assert product.folder.events("run_ended")[0]["outcome"] == "finished"


@slow
def test_a_signal_does_not_wait_for_autoquit(product):
    flags = "--web", "--web-port", free_port(), "--autostart", "--autoquit", 3600
    with ScriptedServer(stream(ttft_s=0.02)) as server:
        process = product.run("--host", server.url, *flags, workload=FIXED, load=LONG)
        process.until(lambda: len(server.requests) > 50)
        process.signal(signal.SIGTERM)
        process.ends_with(143)
