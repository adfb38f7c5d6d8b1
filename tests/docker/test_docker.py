"""What can be checked of docker/ with no Docker engine.

Needs Compose (`docker-compose`, or the `docker compose` plugin), `prometheus`, and a package index for pip.
As root it also needs /usr/bin/python3 with venv, since the image's user could not reach a Python under /root.
"""

import contextlib
import json
import math
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
from simulated_server import wait_until

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"
DOCKERFILE = (DOCKER / "Dockerfile").read_text()
STACKS = ["compose.yaml", "compose.vllm.yaml", "compose.workers.yaml"]


def services(*files, **variables):
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(compose[0]) or subprocess.run([*compose, "version"], capture_output=True).returncode:
        pytest.skip("needs docker-compose or the docker compose plugin")
    command = [*compose, *(f"--file={DOCKER / file}" for file in files), "config", "--format=json"]
    return json.loads(subprocess.check_output(command, env={"PATH": os.environ["PATH"]} | variables))["services"]


@pytest.mark.parametrize("monitoring", [[], ["compose.monitoring.yaml"]], ids=["alone", "monitored"])
@pytest.mark.parametrize("stack", STACKS)
def test_ports_are_on_loopback_and_mounted_files_exist(stack, monitoring):
    found = services(stack, *monitoring).values()
    assert {port["host_ip"] for service in found for port in service.get("ports", [])} == {"127.0.0.1"}
    mounts = [mount for service in found for mount in service.get("volumes", []) if mount["type"] == "bind"]
    assert {(Path(mount["source"]).exists(), mount["read_only"]) for mount in mounts} == {(True, True)}


def test_the_master_waits_for_as_many_workers_as_there_are():
    found = services("compose.workers.yaml", WORKERS="5")
    assert found["llmload"]["command"][-2:] == ["--expect-workers", "5"]
    assert found["worker"]["deploy"]["replicas"] == 5


@pytest.fixture(scope="module")
def image():
    """Follows the Dockerfile's build stage in a folder, and yields a function that starts its entry point."""
    as_root = os.geteuid() == 0
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        top.chmod(0o755)
        for folder in ("src", "work"):
            (top / folder).mkdir()
        for kept in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
            (shutil.copytree if (ROOT / kept).is_dir() else shutil.copy)(ROOT / kept, top / "src" / kept)
        install = re.search(r"^RUN python (.+)", DOCKERFILE, re.MULTILINE)[1]
        python = "/usr/bin/python3" if as_root else sys.executable
        subprocess.run(python + " " + re.sub(r" /(opt|src)", rf" {top}/\1", install), shell=True, check=True)
        shutil.rmtree(top / "src")

        user = int(re.search(r"^USER (\d+)", DOCKERFILE, re.MULTILINE)[1])
        identity = {"user": user, "group": user, "extra_groups": []} if as_root else {}
        if as_root:
            os.chown(top / "work", user, user)
        entry_point = json.loads(re.search(r"^ENTRYPOINT (.+)", DOCKERFILE, re.MULTILINE)[1])
        environment = {"PATH": f"{top}/opt/llmload/bin:/usr/bin:/bin", "HOME": str(top / "work")}

        def start(arguments):
            return subprocess.Popen([*entry_point, *arguments], cwd=top / "work", env=environment, **identity)

        yield start, top / "work"


@contextlib.contextmanager
def running(process):
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()


def get(url, form=None):
    """None until it answers."""
    with contextlib.suppress(OSError):
        body = urllib.parse.urlencode(form).encode() if form is not None else None
        with urllib.request.urlopen(url, body, timeout=30) as reply:
            return reply.read() or b"empty"
    time.sleep(0.2)
    return None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def test_the_default_command(image):
    start, _ = image
    assert start(json.loads(re.search(r"^CMD (.+)", DOCKERFILE, re.MULTILINE)[1])).wait(60) == 0


@pytest.mark.parametrize("stack", ["compose.yaml", "compose.workers.yaml"])
def test_a_run_from_the_web_ui_fills_every_panel(image, stack, tmp_path):
    if not shutil.which("prometheus"):
        pytest.skip("needs prometheus")
    start, work = image
    shutil.rmtree(work / "results", ignore_errors=True)
    ports = {port: free_port() for port in ("8000", "8089", "9646", "5557", "9090")}

    def on_loopback(text):
        text = re.sub(r"0\.0\.0\.0|^llmload$|\b(llmload|server)(?=:\d)", "127.0.0.1", text)
        return re.sub(r"\b\d{4}\b", lambda number: ports.get(number[0], number[0]), text)

    found = services(stack)
    # A cache that the histories overflow, and a run long enough for several scrapes.
    found["server"]["command"] += ["--set=kv_cache_tokens=16K"]
    found["llmload"]["command"] += ["--set=workload.rounds=4"]
    (tmp_path / "prometheus.yaml").write_text(on_loopback((DOCKER / "prometheus.yaml").read_text()))
    web, prometheus = (f"http://127.0.0.1:{ports[port]}" for port in ("8089", "9090"))
    began = time.time()

    def targets_up():
        reply = get(f"{prometheus}/api/v1/query", {"query": "up == 1"})
        return reply and json.loads(reply)["data"]["result"]

    with contextlib.ExitStack() as processes:
        flags = ["--config.file=prometheus.yaml", f"--web.listen-address=127.0.0.1:{ports['9090']}"]
        processes.enter_context(
            running(subprocess.Popen(["prometheus", *flags, "--storage.tsdb.path=."], cwd=tmp_path))
        )
        workers = found.get("worker", {}).get("deploy", {}).get("replicas", 0)
        for name in ["server", "llmload", *["worker"] * workers]:
            processes.enter_context(running(start(map(on_loopback, found[name]["command"]))))
        wait_until(targets_up, 120)
        subprocess.run([sys.executable, *map(on_loopback, found["server"]["healthcheck"]["test"][2:])], check=True)
        wait_until(lambda: get(web), 120)
        wait_until(lambda: len(json.loads(get(f"{web}/stats/requests")).get("workers", [])) == workers, 120)

        assert json.loads(get(f"{web}/swarm", {"user_count": 8, "spawn_rate": 8}))["success"]
        (summary,) = wait_until(lambda: list(work.glob("results/*/summary.json")), 300)
        wait_until(lambda: summary.with_name("report.html").exists())
        assert json.loads(summary.read_text())["cells"][0]["requests"] == {"ok": 32, "error": 0, "cut": 0}
        assert summary.stat().st_uid != 0

        def has_data(query):
            form = {"query": query.replace("$__rate_interval", "8s"), "start": began, "end": time.time(), "step": 1}
            series = json.loads(get(f"{prometheus}/api/v1/query_range", form))["data"]["result"]
            return any(math.isfinite(float(value)) for each in series for _, value in each["values"])

        panels = json.loads((DOCKER / "grafana" / "dashboard.json").read_text())["panels"]
        queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
        assert queries
        assert [query for query in queries if not has_data(query)] == []
