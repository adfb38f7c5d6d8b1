"""What `llmload run` says before, during and after a run."""

import json
import shlex
import sys
import threading

import pytest
from product import SESSIONS
from scripted_server import DONE, END, ScriptedServer, delta, head

FIXED = {"kind": "fixed", "input_tokens": 20, "output_tokens": 1}
NARROW = {"COLUMNS": "80"}


def test_the_help_has_our_options_and_points_to_locusts(product):
    ours = product.llmload("run", "--help", env=NARROW).ends_with(0).output
    assert len(ours.splitlines()) <= 45
    assert all(flag in ours for flag in ("--host", "--set", "--details", "--allow-server", "--web", "--help-locust"))
    assert "--master-bind-port" not in ours


def test_with_no_command_they_are_listed(product):
    output = product.llmload().ends_with(2).output
    assert "compare" in output
    assert "llmload run quickstart" in output


def test_a_list_of_users_is_a_sweep(product):
    assert (
        "users=1\n   1  users=2\n   2  users=4"
        in product.llmload("run", "-u", "1,2,4", "--dry-run").ends_with(0).output
    )


@pytest.mark.slow
def test_locusts_own_command_line_is_still_there_and_points_to_sweeps(product):
    assert "--master-bind-port" in product.llmload("run", "--help-locust").ends_with(0).output
    assert "sweep.load.users=[1,2]" in product.locust("-f", SESSIONS, "-u", "1,2").ends_with(2).output


@pytest.mark.slow
def test_the_quickstart_fits_one_screen_and_ends_on_its_answer(product):
    lines = product.llmload("run", "quickstart", env=NARROW).ends_with(0).output.splitlines()
    report = [line for line in lines if not line.startswith("[")]  # a busy machine has more lines of progress
    assert len(report) <= 39 and max(map(len, lines)) <= 80
    assert "\n".join(lines).rpartition("\n\n")[2].startswith("PASSED (simulated): ")


@pytest.mark.slow
def test_a_note_and_labels_are_taken_as_typed(product):
    scenario = product.scenario(workload=FIXED, load={"users": 1, "requests": 1})
    flags = shlex.split("""--note 'no: "1,000" #2' --label tp=010 --label 'gpu=H100 [80 GB]' --results run""")
    output = product.llmload("predict", scenario, *flags).ends_with(0).output
    stored = json.loads((product.folder.path / "run.json").read_text())["scenario"]
    assert (stored["note"], stored["labels"]) == ('no: "1,000" #2', {"tp": "010", "gpu": "H100 [80 GB]"})
    assert 'tp=010, gpu=H100 [80 GB]\nno: "1,000" #2\n' in output


@pytest.mark.slow
def test_a_log_shows_a_server_that_is_starting(product):
    server = {"command": [sys.executable, "-c", "import time; time.sleep(600)", "{port}"]}
    process = product.run("--allow-server", workload=FIXED, load={"users": 1, "requests": 1}, server=server)
    process.until(lambda: "starting the server (its log: " in process.output)
    process.signal(2)
    process.ends_with(130)
    product.leaves_nothing()


@pytest.mark.slow
def test_a_log_shows_a_stall_and_the_setting_that_would_end_it(product):
    admitted = threading.Event()
    with ScriptedServer(lambda request: [head(), admitted, delta("length", content="a"), DONE, END]) as server:
        process = product.run("--host", server.url, workload=FIXED, load={"users": 2, "requests": 2})
        process.until(lambda: "The server has sent no token for" in process.output)
        admitted.set()
        assert "target.timeouts.first_token" in process.ends_with(0).output
