"""A master and three workers, each in a network namespace of its own."""

import json
import os
import shutil
import signal
import subprocess
import sys
import uuid

import pytest
from product import BIN, ROOT, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        sys.platform != "linux" or os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2"
    ),
]

MASTER = "10.213.0.1"  # exists only inside the namespaces that the test makes
HOST = f"http://{MASTER}:8000"
CONNECTED = "Connected to locust master"
FOLLOWUP = {"kind": "followup", "history_tokens": 200, "output_tokens": 4}

# Notes when each request arrived. A request whose name is in the file "hold" is answered only once that is gone.
SERVER = f"""
import json, pathlib, sys, time
sys.path.insert(0, {str(ROOT / "tests")!r})
import scripted_server as scripted

def script(request):
    with open("arrivals.jsonl", "a") as log:
        log.write(json.dumps({{"id": request.headers["x-request-id"], "at": request.arrived}}) + "\\n")
    name = ("build" if len(request.json["messages"]) == 1 else "round") + request.headers["x-user"]
    steps = iter(scripted.stream()(request))
    yield from (next(steps) for _ in range(3))
    while (hold := pathlib.Path("hold")).exists() and name in hold.read_text().split():
        pathlib.Path("holding").touch()
        time.sleep(0.02)
    yield from steps

server = scripted.ScriptedServer(script, host={MASTER!r}, port=8000)
print("up", flush=True)
time.sleep(300)
"""


class Machines:
    def __init__(self, product):
        self.product = product
        self.names = [f"llmload-{uuid.uuid4().hex[:6]}-{number}" for number in range(5)]

    def connect(self):
        hub = self.names[0]
        commands = [f"netns add {name}" for name in self.names] + [f"-n {name} link set lo up" for name in self.names]
        commands += [f"-n {hub} link add hub type bridge", f"-n {hub} addr add {MASTER}/24 dev hub"]
        commands += [f"-n {hub} link set hub up"]
        for number, name in enumerate(self.names[1:], 2):
            commands += [
                f"-n {hub} link add port{number} type veth peer name eth0 netns {name}",
                f"-n {hub} link set port{number} master hub up",
                f"-n {name} addr add 10.213.0.{number}/24 dev eth0",
                f"-n {name} link set eth0 up",
            ]
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        server = self.start(0, sys.executable, "-c", SERVER)
        server.until(lambda: "up" in server.output)

    def start(self, machine, *command):
        return self.product.start("ip", "netns", "exec", self.names[machine], *command)

    def worker(self, machine, *wrapper):
        flags = "--worker", "--master-host", MASTER, "--loglevel", "DEBUG"
        return self.start(machine, *wrapper, BIN / "llmload", "run", *flags)

    def master(self, **settings):
        target = {"host": HOST, "headers": {"X-User": "{user}"}}
        scenario = self.product.scenario(target=target, **{"workload": FOLLOWUP, "load": {"users": 6}} | settings)
        flags = "--master", "--master-bind-host", MASTER, "--expect-workers", "3", "--results", self.product.folder.path
        return self.start(0, BIN / "llmload", "run", scenario, *flags)

    def hold(self, names):
        (self.product.cwd / "hold").write_text(names)

    def holding(self):
        return (self.product.cwd / "holding").exists()

    def arrivals(self):
        return [json.loads(line) for line in (self.product.cwd / "arrivals.jsonl").read_text().splitlines()]

    def only_the_server_is_left(self):
        wait_for(lambda: len(self.product.alive()) == 1, 30)


@pytest.fixture
def machines(product):
    machines = Machines(product)
    try:
        machines.connect()
        yield machines
    finally:
        product.close()
        for name in machines.names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def test_each_request_is_recorded_once_and_clocks_do_not_matter(machines, product):
    master = machines.master()
    machines.worker(1)
    machines.worker(2, "unshare", "--time", "--monotonic", "1000", "--fork")
    machines.worker(3, *(("faketime", "-f", "+0.5") if shutil.which("faketime") else ()))
    master.ends_with(0)
    records, arrived = product.folder.records(), {row["id"]: row["at"] for row in machines.arrivals()}
    assert len(records) == len(machines.arrivals()) == 18
    assert {record["request_id"] for record in records} == set(arrived)
    assert sorted(record["worker"] for record in records) == [0] * 6 + [1] * 6 + [2] * 6
    # An offset that was not allowed for would show as half a second or more between the two clocks' accounts.
    offsets = [arrived[record["request_id"]] - record["start_s"] for record in records]
    assert max(offsets) - min(offsets) < 0.25
    assert all(0 < record["ttft_s"] < 0.25 for record in records)
    for number in (1, 2):
        due = sorted(record["start_s"] - record["lag_s"] for record in product.folder.records(round=number))
        assert [moment - due[0] for moment in due] == pytest.approx([0.003 * place for place in range(6)], abs=1e-4)
    machines.only_the_server_is_left()


@pytest.mark.parametrize(
    "held", ["build2", "round0", "round0 round1 round2"], ids=["in the build phase", "at the barrier", "in mid-stream"]
)
def test_a_killed_worker_is_exit_3(machines, product, held):
    machines.hold(held)
    master = machines.master()
    workers = []
    for machine in (1, 2, 3):  # one by one, so that the last is the one that plays users 2 and 5
        workers.append(worker := machines.worker(machine))
        worker.until(lambda worker=worker: CONNECTED in worker.output)
    master.until(machines.holding)
    if held == "round0":
        master.until(lambda: len(product.folder.records(round=1)) == 5)
    workers[-1].signal(signal.SIGKILL)
    master.ends_with(3)
    assert "worker_lost" in product.folder.findings
    assert not product.folder.summary["complete"]
    machines.only_the_server_is_left()


def test_a_late_worker_disturbs_nothing(machines, product):
    machines.hold("round0")
    master = machines.master()
    for machine in (1, 2, 3):
        machines.worker(machine)
    master.until(machines.holding)
    late = machines.worker(4)
    late.until(lambda: CONNECTED in late.output)
    machines.hold("")
    master.ends_with(0)
    assert [record["status"] for record in product.folder.records()] == ["ok"] * 18
    machines.only_the_server_is_left()


def test_workers_exit_when_the_master_is_gone(machines):
    machines.hold("round0")
    master = machines.master()
    for machine in (1, 2, 3):
        machines.worker(machine)
    master.until(machines.holding)
    master.signal(signal.SIGKILL)
    machines.only_the_server_is_left()


def test_a_worker_with_other_data_is_refused(machines, product):
    for name in ("rows", "other"):
        (product.cwd / f"{name}.txt").write_text(f"A question from {name}\n")
    master = machines.master(workload={"kind": "chat", "dataset": "rows.txt"}, load={"users": 3, "requests": 3})
    machines.worker(1)
    machines.worker(2)
    machines.worker(3, "sh", "-c", 'mount --bind other.txt rows.txt && exec "$@"', "sh")
    assert "differs from the master's" in master.ends_with(2).output
    assert not product.folder.path.exists()
    machines.only_the_server_is_left()
