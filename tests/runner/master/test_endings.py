"""Every way in which a run is refused or cut short."""

import json
import shutil
import signal
import subprocess
import threading

import psutil
import pytest
from product import BIN, SESSIONS, free_port
from scripted_server import HANG, ScriptedServer, head, stream, whole

FIXED = {"kind": "fixed", "input_tokens": 40, "output_tokens": 4}
LONG = {"users": 2, "duration": "2m"}
LOOSE = "ttft_s.max < 1m"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["ci-smoke"], "there is no host"),
        (["--host", ""], "host"),
        (["--set", "load.user=3", "--processes", "2"], "users"),
        (["--set", "thresholds=[ttft.p99 < 1]"], "ttft_s"),
        (["--set", "simulator.max_model_len=2048"], "the server's is 2048"),
        (["--host", "127.0.0.1:{port}"], "refused"),
        (["kv-offload"], "--allow-server"),
    ],
)
def test_a_refused_run_says_why_and_leaves_nothing(product, flags, message):
    process = product.llmload("run", *(flag.format(port=free_port()) for flag in flags), env={"MODEL": "some/model"})
    assert message in process.ends_with(2).output
    assert not (product.cwd / "results").exists()
    product.leaves_nothing()


def test_a_stored_run_is_never_overwritten(product):
    product.folder.path.mkdir()
    (product.folder.path / "run.json").write_text("{}")
    assert "never overwritten" in product.llmload("run", "--results", product.folder.path).ends_with(2).output
    assert (product.folder.path / "run.json").read_text() == "{}"


@pytest.mark.parametrize(
    ("number", "flags"), [(signal.SIGTERM, ()), (signal.SIGINT, ("--processes", "2"))], ids=["SIGTERM", "Ctrl-C"]
)
def test_a_signal_drains_and_reports(product, number, flags):
    answer = threading.Event()
    with ScriptedServer(lambda request: [answer, *stream()(request)]) as server:
        process = product.run("--host", server.url, *flags, workload=FIXED, load=LONG)
        process.until(lambda: len(server.completions) == 2)
        process.signal(number, whole_group=True)
        process.until(lambda: product.folder.events("boundary", phase="drain"))
        answer.set()
        process.ends_with(128 + number)
    assert product.folder.summary["cells"][0]["requests"] == {"ok": 2, "error": 0, "cut": 0}
    assert not product.folder.summary["complete"]
    product.leaves_nothing()


def test_a_second_signal_skips_the_drain(product):
    with ScriptedServer(lambda request: stream()(request) if len(server.completions) < 3 else [head(), HANG]) as server:
        process = product.run("--host", server.url, workload=FIXED, load=LONG | {"drain": "1h"})
        process.until(lambda: len(server.completions) == 4)
        process.signal(signal.SIGINT)
        process.until(lambda: "Draining" in process.output)
        process.signal(signal.SIGINT)
        process.ends_with(130)
    assert product.folder.summary["cells"][0]["requests"]["cut"] == 2


def test_ctrl_c_in_a_searchs_cooldown_is_130(product):
    search = {"setting": "load.users", "from": 1, "to": 4}
    with ScriptedServer() as server:
        load = {"requests": 4, "cooldown": "1h"}
        process = product.run("--host", server.url, workload=FIXED, load=load, search=search, thresholds=[LOOSE])
        process.until(lambda: product.folder.events("cell_ended"))
        process.signal(signal.SIGINT, whole_group=True)
        process.ends_with(130)
    assert len(product.folder.summary["cells"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("plan", [{}, {"search": {"setting": "seed", "from": 1, "to": 4}, "thresholds": [LOOSE]}])
def test_ctrl_c_while_the_server_starts_is_130(product, plan):
    server = {"command": ["sh", "-c", "echo loading on {port}; exec sleep 600"]}
    process = product.run("--allow-server", server=server, workload=FIXED, load=LONG, **plan)
    process.until(lambda: any(child.name() == "sleep" for child in product.alive()))
    process.signal(signal.SIGINT, whole_group=True)
    assert "before its first cell" in process.ends_with(130).output
    product.leaves_nothing()


@pytest.mark.slow
def test_ctrl_c_in_preflight_is_130(product):
    with ScriptedServer(trial=lambda request: [HANG]) as server:
        process = product.run("--host", server.url, workload=FIXED, load=LONG)
        process.until(lambda: any(request.method == "POST" for request in server.requests))
        process.signal(signal.SIGINT, whole_group=True)
        process.ends_with(130)
    product.leaves_nothing()


@pytest.mark.slow
def test_a_killed_sweep_can_be_reported_and_resumed(product):
    sweep = {"load.requests": [3, 40, 5]}
    with ScriptedServer(stream(ttft_s=0.05)) as server:
        settings = {"target": {"host": server.url}, "workload": FIXED, "load": {"users": 1}, "sweep": sweep}
        process = product.run(**settings)
        process.until(lambda: product.folder.records(cell=1))
        process.signal(signal.SIGKILL)
        product.leaves_nothing()
        product.llmload("report", product.folder.path).ends_with(3)
        assert [cell["requests"]["ok"] > 0 for cell in product.folder.summary["cells"]] == [True, True]
        assert "--resume needs the same" in product.run("--resume", seed=2, **settings).ends_with(2).output
        product.run("--resume", **settings).ends_with(0)
    assert product.folder.attempts() == [(0, 1, 0), (1, 1, 0), (1, 2, 0), (2, 1, 0)]
    assert [cell["requests"]["ok"] for cell in product.folder.summary["cells"]] == [3, 40, 5]
    assert product.folder.summary["complete"]


def test_max_errors_aborts_the_run(product):
    with ScriptedServer(lambda request: [whole(500, {"error": "no"})]) as server:
        load = LONG | {"max_errors": 3}
        product.run("--host", server.url, workload=FIXED, load=load, sweep={"seed": [1, 2]}).ends_with(1)
    assert [event["outcome"] for event in product.folder.events("cell_ended")] == ["aborted"]


@pytest.mark.slow
def test_a_lost_worker_is_exit_3(product):
    with ScriptedServer(stream(ttft_s=0.02)) as server:
        process = product.run("--host", server.url, "--processes", "2", workload=FIXED, load=LONG)
        process.until(lambda: product.folder.records(worker=0) and product.folder.records(worker=1))
        master = psutil.Process(process.popen.pid)
        next(child for child in master.children() if child.cmdline() == master.cmdline()).kill()
        process.ends_with(3)
    assert "worker_lost" in product.folder.findings
    product.leaves_nothing()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_managed_server_is_stopped_after_a_signal(product, number):
    server = {"command": [str(BIN / "llmload"), "sim", "--port", "{port}"]}
    process = product.run("--allow-server", server=server, workload=FIXED, load=LONG)
    process.until(product.folder.records)
    process.signal(number, whole_group=True)
    process.ends_with(128 + number)
    assert not product.alive()
    assert product.folder.summary["simulated"]


@pytest.mark.slow
def test_a_managed_server_that_dies_is_launched_again_and_its_cell_repeated(product):
    # Only the first launch is slow, so that it is still at work when it is killed.
    line = f"test -e launched && preset=--set=preset=fast; touch launched; exec {BIN / 'llmload'} sim --port {{port}}"
    settings = {"workload": FIXED, "load": {"users": 1}, "sweep": {"load.requests": [40, 2]}}
    process = product.run("--allow-server", server={"command": ["sh", "-c", f"{line} $preset"]}, **settings)
    process.until(product.folder.records)
    next(child for child in product.alive() if "sim" in child.cmdline()).kill()
    process.ends_with(0)
    assert product.folder.attempts() == [(0, 1, 0), (0, 2, 1), (1, 1, 0)]
    assert len(product.folder.events("cell_ended")) == len(product.folder.events("cell_started"))
    assert [cell["requests"]["ok"] for cell in product.folder.summary["cells"]] == [40, 2]
    assert "lost" not in product.folder.rows("samples-server_metrics.jsonl", attempt=2)[-1]["values"]


def test_a_workload_that_raises_ends_the_run(product):
    (product.cwd / "faulty.py").write_text(
        "from llmload.hooks import *\n"
        "class Faulty(Workload):\n"
        "    kind = 'faulty'\n"
        "    def conversation(self, author):\n"
        "        yield Turn(messages=[{'role': 'user', 'content': 'Hi'}], output_tokens=2)\n"
        "        raise KeyError('shelf')\n"
        "@hookimpl\n"
        "def declare():\n"
        "    return Declaration(workloads=[Faulty])\n"
    )
    with ScriptedServer() as server:
        process = product.run("--host", server.url, "--plugin", "faulty.py", workload={"kind": "faulty"}, load=LONG)
        assert "KeyError: 'shelf'" in " ".join(process.ends_with(3).output.split())


def test_secrets_reach_no_output(product):
    secrets = {"OPENAI_API_KEY": "sk-first-secret", "TEAM": "second-secret"}
    with ScriptedServer(
        lambda request: [whole(400, {"error": json.dumps(request.headers) + request.target})]
    ) as server:
        target = {"headers": {"X-Team": "${TEAM}", "X-Api-Key": "third-secret"}}
        scenario = product.scenario(target=target, workload=FIXED, load={"users": 1, "requests": 1})
        flags = (
            "--scenario",
            scenario,
            "--host",
            f"{server.url}?key=fourth-secret",
            "--html",
            "own.html",
            "--csv",
            "own",
        )
        product.locust("-f", SESSIONS, "--headless", *flags, env=secrets).ends_with(1)
    assert server.completions[0].headers["authorization"] == "Bearer sk-first-secret"
    scenario.unlink()
    for path in filter(lambda path: path.is_file(), product.cwd.rglob("*")):
        for word in ("first", "second", "third", "fourth"):
            assert f"{word}-secret" not in path.read_text(), path


@pytest.mark.slow
def test_a_full_disk_is_exit_3_with_what_was_stored_intact(product):
    disk = product.cwd / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128k", "tmpfs", disk], check=True)
    try:
        with ScriptedServer() as server:
            scenario = product.scenario(workload=FIXED, load=LONG)
            process = product.start(BIN / "llmload", "run", scenario, "--host", server.url, "--results", disk / "run")
            assert "No space left" in process.ends_with(3).output
        shutil.copytree(disk / "run", product.folder.path)
    finally:
        product.close()
        subprocess.run(["umount", "--lazy", disk], check=True)
    assert (product.folder.path / "requests.jsonl").read_bytes().endswith(b"\n")
    product.llmload("report", product.folder.path).ends_with(3)
    assert product.folder.summary["cells"][0]["requests"]["ok"] == len(product.folder.records()) > 0
