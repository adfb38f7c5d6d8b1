import json
import os
import re
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest
from simulated_server import wait_until

from llmload.model.settings import ManagedServer, Scenario, Target
from llmload.server import process
from llmload.server.launcher import Launcher, ServerFailed

STAND_IN = (sys.executable, str(Path(__file__).with_name("stand_in.py")), "{port}")


@pytest.fixture
def launcher(tmp_path):
    launcher = Launcher(tmp_path)
    yield launcher
    launcher.stop()


def managed(*behaviours, host=None, **server):
    return Scenario(
        name="test", target=Target(host=host), server=ManagedServer(command=STAND_IN + behaviours, **server)
    )


def simulated(server=None, **settings):
    return Scenario(name="test", target=Target(host="sim"), simulator=settings, server=server)


def get(url):
    with urllib.request.urlopen(url) as response:
        return json.load(response)


def pids(log):
    found = wait_until(lambda: log.exists() and re.search(r"^pids (\d+) (\d+)$", log.read_text(), re.MULTILINE))
    return [int(pid) for pid in found.groups()]


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def logs(folder):
    return sorted(path.name for path in folder.glob("*.log"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_a_plain_host_is_handed_back(launcher, tmp_path):
    assert launcher.serve(Scenario(name="test", target=Target(host="localhost:1"))) == ("localhost:1", [])
    assert (launcher.failure(), logs(tmp_path)) == (None, [])


def test_the_simulator_stands_in_for_a_server_and_takes_its_flags(launcher, tmp_path):
    server = ManagedServer(command=("never-run",), flags={"max-model-len": 512})
    served = launcher.serve(simulated(server, step_time=1e-5, reply_tokens={"uniform": [1, 5]}))
    assert get(f"{served.host}/v1/models")["data"][0]["max_model_len"] == 512
    assert (served.command[:2], logs(tmp_path)) == (["llmload", "sim"], [])
    launcher.stop()
    with pytest.raises(OSError, match="refused"):
        get(f"{served.host}/version")


def test_flags_that_are_impossible_on_the_simulator_fail_with_the_cause(launcher):
    with pytest.raises(ServerFailed, match=r"max_model_len \(4,096\) does not fit"):
        launcher.serve(simulated(ManagedServer(model="m", flags={"max-model-len": 4096}), kv_cache_tokens=1024))


def test_a_server_restarts_only_when_its_command_flags_or_env_change(launcher, tmp_path):
    first = launcher.serve(managed(flags={"seats": 1}))
    assert launcher.serve(managed(flags={"seats": 1}, start_timeout=99)) == first
    assert logs(tmp_path) == ["server-1.log"]
    assert get(launcher.serve(managed(flags={"seats": 2})).host)["arguments"] == ["--seats", "2"]
    host = launcher.serve(managed(flags={"seats": 2}, env={"SETTING": "{port}"})).host
    assert host == f"http://127.0.0.1:{get(host)['setting']}"
    assert [all(map(gone, pids(tmp_path / name))) for name in logs(tmp_path)] == [True, True, False]


def test_a_fixed_port_is_used_again_after_a_restart(launcher):
    port = free_port()
    assert launcher.serve(managed(port=port)).host == f"http://127.0.0.1:{port}"
    assert launcher.serve(managed("no-health", host=f"localhost:{port}/v1")).host == f"localhost:{port}/v1"


def test_a_failed_start_gives_its_cause_and_is_not_tried_again(launcher, tmp_path):
    for _ in range(2):
        with pytest.raises(ServerFailed, match=r"exit code 1: MemoryError: no room for the cache \(see server-1.log\)"):
            launcher.serve(managed("crash"))
    assert logs(tmp_path) == ["server-1.log"]
    assert all(map(gone, pids(tmp_path / "server-1.log")))
    assert launcher.serve(managed()).host


def test_a_server_that_never_gets_healthy_is_stopped(launcher, tmp_path):
    with pytest.raises(ServerFailed, match=r"start_timeout \(1 s\)"):
        launcher.serve(managed("loading", start_timeout=1))
    assert not [child for child in psutil.Process().children(recursive=True) if "loading" in child.cmdline()]


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ({"model": "m"}, "the `vllm` extra"),
        ({"command": ("no-such-program", "{port}")}, "can't run no-such-program"),
        ({"command": ("echo no shell", "{port}")}, "can't run echo no shell"),
        ({"command": ("run",)}, "server.port"),
        ({"command": ("run", "{port}", "${LLMLOAD_UNSET}")}, "LLMLOAD_UNSET"),
    ],
    ids=str,
)
def test_what_can_not_be_started(launcher, monkeypatch, server, words):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    with pytest.raises(ServerFailed, match=words):
        launcher.serve(Scenario(name="test", server=ManagedServer(**server)))


def test_a_port_that_is_held_is_refused(launcher, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(ServerFailed, match="already listens"):
        launcher.serve(managed(port=other.getsockname()[1]))
    assert logs(tmp_path) == []


def test_a_death_is_noticed_and_the_next_cell_gets_a_new_server(launcher, tmp_path):
    launcher.serve(managed())
    assert launcher.failure() is None
    server, child = pids(tmp_path / "server-1.log")
    os.kill(server, signal.SIGKILL)
    assert "SIGKILL" in wait_until(launcher.failure)
    assert gone(child)
    assert get(launcher.serve(managed()).host)


def test_a_server_that_ignores_sigterm_is_killed_with_its_children(launcher, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "GRACE_S", 0.2)
    launcher.serve(managed("ignore-sigterm"))
    launcher.stop()
    wait_until(lambda: all(map(gone, pids(tmp_path / "server-1.log"))))


def test_a_server_whose_supervisor_was_killed_is_still_stopped(launcher, tmp_path):
    launcher.serve(managed())
    server, child = pids(tmp_path / "server-1.log")
    psutil.Process(server).parent().kill()
    wait_until(launcher.failure)
    launcher.stop()
    wait_until(lambda: gone(server) and gone(child))


def test_secrets_reach_the_server_but_not_the_log_or_the_stored_command(launcher, tmp_path, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", "expanded-value-1")
    monkeypatch.setenv("HF_TOKEN", "inherited-value-2")
    served = launcher.serve(managed(flags={"api-key": "literal-value-3"}, env={"SETTING": "${TEAM_KEY}"}))
    assert get(served.host) == {"arguments": ["--api-key", "literal-value-3"], "setting": "expanded-value-1"}
    launcher.stop()
    written = (tmp_path / "server-1.log").read_text() + " ".join(served.command)
    assert ("arguments" in written, "-value-" in written) == (True, False)


RUN = """
import sys
from gevent import monkey; monkey.patch_all()
import gevent
from pathlib import Path
from llmload.model.settings import ManagedServer, Scenario
from llmload.server.launcher import Launcher

launcher = Launcher(Path(sys.argv[1]))
start = gevent.spawn(launcher.serve, Scenario(name="test", server=ManagedServer(command=tuple(sys.argv[2:]))))
start.link_value(lambda _: print("over", flush=True))
gevent.signal_handler(1, start.kill)
gevent.sleep(120)
"""


@pytest.mark.parametrize(
    ("behaviour", "number"),
    [
        pytest.param("healthy", signal.SIGKILL, id="the run is killed"),
        pytest.param("loading", signal.SIGKILL, id="the run is killed during the start"),
        pytest.param("loading", signal.SIGHUP, id="the starting greenlet is killed"),
    ],
)
def test_the_server_ends_with_a_gevent_run(tmp_path, behaviour, number):
    with subprocess.Popen([sys.executable, "-c", RUN, tmp_path, *STAND_IN, behaviour], stdout=subprocess.PIPE) as run:
        try:
            assert behaviour == "loading" or run.stdout.readline() == b"over\n"
            processes = pids(tmp_path / "server-1.log")
            processes.append(psutil.Process(processes[0]).ppid())
            run.send_signal(number)
            wait_until(lambda: all(map(gone, processes)))
            assert number == signal.SIGKILL or run.stdout.readline() == b"over\n"
        finally:
            run.kill()
