"""Output that has nowhere to go, terminals that close, and locales with no accents."""

import os
import pty
import signal
import subprocess
import sys
import threading

import pytest
from product import BIN, PATIENCE_S, ROOT, SESSIONS
from scripted_server import ScriptedServer, stream

FIXED = {"kind": "fixed", "input_tokens": 40, "output_tokens": 4}
SHORT = {"users": 1, "requests": 2}
LONG = {"users": 2, "duration": "2m"}
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

needs_full = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
slow = pytest.mark.slow


def shell(product, line, *command):
    """`line` has "$@" for the command."""
    return product.start("bash", "-c", line, "bash", *command)


def without_reader(*arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        return subprocess.run([BIN / "llmload", *arguments], stdout=pipe, stderr=subprocess.PIPE, timeout=PATIENCE_S)


@pytest.mark.parametrize("arguments", [["scenarios"], ["--help"], pytest.param(["run", "--dry-run"], marks=slow)])
def test_a_reader_that_has_left_is_no_error(arguments):
    done = without_reader(*arguments)
    assert (done.returncode, done.stderr) == (0, b"")


@needs_full
def test_a_listing_that_could_not_be_written_is_not_exit_0(product):
    process = shell(product, '"$@" >/dev/full', BIN / "llmload", "scenarios")
    assert "No space left" in process.ends_with(3).output


@needs_full
@pytest.mark.parametrize(
    ("redirection", "command"),
    [
        (">/dev/full 2>&1", ["llmload", "run"]),
        pytest.param("<&- >&- 2>&-", ["llmload", "run"], marks=slow),
        pytest.param(">&-", ["llmload", "run", "--processes", "2"], marks=slow),
        pytest.param(">/dev/full", ["locust", "-f", SESSIONS, "--headless"], marks=slow),
        pytest.param("2>/dev/full", ["locust", "-f", SESSIONS, "--headless"], marks=slow),
        pytest.param("<&- >&- 2>&-", ["locust", "-f", SESSIONS, "--headless"], marks=slow),
    ],
)
def test_a_run_keeps_its_results_and_exit_code_with_no_output(product, redirection, command):
    with ScriptedServer() as server:
        scenario = product.scenario(target={"host": server.url}, workload=FIXED, load=SHORT)
        flags = "--scenario", scenario, "--results", product.folder.path
        shell(product, f'"$@" {redirection}', BIN / command[0], *command[1:], *flags).ends_with(0)
    assert product.folder.summary["cells"][0]["requests"]["ok"] == 2


@slow
@needs_full
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_report_and_compare_keep_their_exit_code_with_no_output(product, redirection):
    with ScriptedServer() as server:
        product.run("--host", server.url, workload=FIXED, load=SHORT, thresholds=["ttft_s.max > 1h"]).ends_with(1)
    (product.folder.path / "summary.json").unlink()
    line, folder = f'"$@" {redirection}', product.folder.path
    shell(product, line, BIN / "llmload", "report", folder).ends_with(1)
    assert product.folder.summary["complete"]
    shell(product, line, BIN / "llmload", "compare", folder, folder).ends_with(0)


def test_ctrl_c_stops_a_run_whose_output_goes_through_tee(product):
    line = 'trap : INT; "$@" 2>&1 | tee log; exit "${PIPESTATUS[0]}"'
    with ScriptedServer(stream(ttft_s=0.02)) as server:
        scenario = product.scenario(target={"host": server.url}, workload=FIXED, load=LONG)
        process = shell(product, line, BIN / "llmload", "run", scenario, "--results", product.folder.path)
        process.until(product.folder.records)
        process.signal(signal.SIGINT, whole_group=True)
        process.ends_with(130)
    assert product.folder.summary["cells"][0]["requests"]["ok"]


@slow
@pytest.mark.parametrize("line", ['exec "$@" <{0} >{0} 2>&1', 'exec "$@" <{0}'], ids=["all streams", "only the input"])
@pytest.mark.parametrize("own_users", [False, True])
def test_a_run_goes_on_to_its_end_when_its_terminal_closes(product, line, own_users):
    ours, theirs = pty.openpty()
    answer = threading.Event()
    with ScriptedServer(lambda request: [answer, *stream()(request)]) as server:
        if own_users:
            command = BIN / "locust", "-f", ROOT / "locustfiles" / "chat.py", "--headless", "-t", "3"
        else:
            command = BIN / "llmload", "run", product.scenario(workload=FIXED, load=SHORT)
        # In a subshell, which leads no session and so does not become the terminal's owner: no SIGHUP is sent.
        line = f"({line.format(os.ttyname(theirs))}); exit $?"
        process = shell(product, line, *command, "--host", server.url, "--results", product.folder.path)
        process.until(lambda: server.completions)
        os.close(theirs)
        os.close(ours)
        answer.set()
        process.ends_with(0)
    assert product.folder.summary["complete"]
    product.leaves_nothing()


@slow
@pytest.mark.parametrize("flags", [(), ("--processes", "2")])
def test_sighup_drains_and_reports(product, flags):
    with ScriptedServer(stream(ttft_s=0.02)) as server:
        process = product.run("--host", server.url, *flags, workload=FIXED, load=LONG)
        process.until(product.folder.records)
        process.signal(signal.SIGHUP, whole_group=True)
        process.until(lambda: product.folder.events("run_ended"))
        process.signal(signal.SIGHUP)
        process.ends_with(129)
    assert product.folder.summary["cells"][0]["requests"]["ok"]
    product.leaves_nothing()


@slow
def test_sighup_is_ignored_under_nohup(product):
    answer = threading.Event()
    with ScriptedServer(lambda request: [answer, *stream()(request)]) as server:
        scenario = product.scenario(target={"host": server.url}, workload=FIXED, load=SHORT)
        process = product.start("nohup", BIN / "llmload", "run", scenario)
        process.until(lambda: server.completions)
        process.signal(signal.SIGHUP)
        answer.set()
        process.ends_with(0)


@slow
@pytest.mark.parametrize("command", [["llmload", "run"], ["locust", "-f", SESSIONS, "--headless"]])
@pytest.mark.parametrize("flags", [(), ("--set", "name=thé")])
def test_an_accented_name_under_an_ascii_locale(product, command, flags):
    with ScriptedServer() as server:
        scenario = product.scenario(name="café", target={"host": server.url}, workload=FIXED, load=SHORT)
        product.start(BIN / command[0], *command[1:], "--scenario", scenario, *flags, env=ASCII).ends_with(0)
    (folder,) = (product.cwd / "results").iterdir()
    product.llmload("report", folder, env=ASCII).ends_with(0)
    assert ("thé" if flags else "café") in (folder / "report.md").read_text()


@pytest.mark.parametrize(
    "env", [ASCII, pytest.param({"PYTHONIOENCODING": "ascii"}, marks=slow)], ids=["locale", "stream"]
)
def test_an_accent_can_be_printed_anywhere(product, env):
    product.llmload("scenarios", "soak", "café.yaml", env=env).ends_with(0)
    assert (product.cwd / "café.yaml").exists()
