"""Locustfiles and plugins that users write, and the examples that the docs show."""

import os
import signal

import pytest
from product import ROOT, free_port
from scripted_server import ScriptedServer, stream

RELEASED = ROOT / "tests" / "release-1"  # copies that are never edited
SHAPED = """
from locust import LoadTestShape, task
from llmload import LLMUser

class Asker(LLMUser):
    @task
    def ask(self):
        self.conversation().say("Hello", output_tokens=3)

class Steps(LoadTestShape):
    def tick(self):
        return None if self.get_run_time() > 4 else (1 if self.get_run_time() < 1 else 3, 10)
"""


def locust(product, file, *flags):
    return product.locust("-f", file, "--headless", "--results", product.folder.path, *flags)


@pytest.mark.parametrize(("name", "label"), [("chat", "ChatUser"), ("rag", "RagUser"), ("coding", "coding")])
@pytest.mark.slow
def test_the_bundled_locustfiles_run_with_plain_flags(product, name, label):
    flags = "--host", "sim", "--set", "simulator.speed=50", "-u", "3", "-r", "10", "-t", "2"
    locust(product, RELEASED / f"{name}.py", *flags).ends_with(0)
    assert {(record["workload"], record["user"]) for record in product.folder.records()} == {
        (label, n) for n in range(3)
    }
    assert product.folder.summary["complete"]
    assert product.folder.metrics["kv"]["recomputed_share"] > 0
    product.leaves_nothing()


@pytest.mark.slow
def test_own_users_mix_with_http_users_over_workers(product):
    port = free_port()
    ports = "--processes", "2", "--master-port", port, "--master-bind-port", port
    with ScriptedServer(stream(ttft_s=0.05, tokens=3)) as server:
        flags = "--host", server.url, "-u", "4", "-r", "10", "-t", "2", "--set", "thresholds=[ttft_s.min < 10ms]"
        locust(product, RELEASED / "own_user.py", *flags, *ports).ends_with(1)
    assert {record["user"] for record in product.folder.records()} == {0, 1, 2}
    assert {record["status"] for record in product.folder.records(phase="measure")} == {"ok"}
    assert any("python-requests" in request.headers.get("user-agent", "") for request in server.requests)
    second = next(request.json["messages"] for request in server.completions if len(request.json["messages"]) == 4)
    assert second[2] == {"role": "assistant", "content": " word word word"}


@pytest.mark.slow
def test_a_users_own_shape_is_followed(product):
    (product.cwd / "shaped.py").write_text(SHAPED)
    with ScriptedServer(stream(ttft_s=0.05)) as server:
        locust(product, "shaped.py", "--host", server.url).ends_with(0)
    records = product.folder.records()
    assert (records[1]["user"], {record["user"] for record in records}) == (0, {0, 1, 2})


def test_a_plain_run_reports_after_sigterm(product):
    with ScriptedServer(stream(ttft_s=0.05)) as server:
        process = locust(product, RELEASED / "own_user.py", "--host", server.url, "Translator", "-t", "2m")
        process.until(product.folder.records)
        process.signal(signal.SIGTERM)
        process.ends_with(143)
    assert product.folder.summary["cells"][0]["requests"]["ok"] == len(server.completions)


@pytest.mark.slow
def test_the_example_plugins_work_everywhere_and_outlive_their_files(product):
    plugins = [word for name in ("summarise", "impatience") for word in ("--plugin", RELEASED / f"{name}.py")]
    settings = {
        "workload": {"kind": "summarise", "document_tokens": "1K", "reading_time": "300ms"},
        "load": {"users": 1, "requests": 2},
        "plugins": {"impatience": {"patience": "20ms"}},
        "thresholds": ["gave_up < 0.5"],
    }
    with ScriptedServer(stream(ttft_s=0.05)) as server:
        product.run("--host", server.url, "--processes", "2", *plugins, **settings).ends_with(1)
    first, second = server.completions
    assert second.arrived - first.written[-1] >= 0.3
    product.llmload("report", product.folder.path).ends_with(1)
    assert product.folder.metrics["gave_up"] == 1
    assert "100% of the requests had no token after 0.02 s" in (product.folder.path / "report.html").read_text()


def test_an_old_copy_of_sessions_py_runs_with_plugins_from_the_environment(product):
    scenario = product.scenario(workload={"kind": "summarise", "reading_time": 0}, load={"users": 1, "requests": 2})
    plugins = os.pathsep.join(str(RELEASED / f"{name}.py") for name in ("summarise", "impatience"))
    with ScriptedServer() as server:
        flags = "--headless", "--scenario", scenario, "--host", server.url, "--results", product.folder.path
        product.locust("-f", RELEASED / "sessions.py", *flags, env={"LLMLOAD_PLUGINS": plugins}).ends_with(0)
    assert [record["turn"] for record in product.folder.records(workload="summarise", status="ok")] == [1, 2]
    assert "gave_up" in product.folder.metrics


@pytest.mark.parametrize(
    "path",
    [f"locustfiles/{name}.py" for name in ("chat", "rag", "coding")]
    + [f"examples/{name}.py" for name in ("own_user", "impatience")],
)
def test_todays_files_are_those_that_were_run_above(path):
    """One that changes needs a test of its own."""
    assert (ROOT / path).read_text() == (RELEASED / (ROOT / path).name).read_text()


@pytest.mark.parametrize("name", ["own_user", "summarise", "impatience", "load_average"])
def test_the_docs_show_the_examples_as_they_are(name):
    assert (ROOT / "examples" / f"{name}.py").read_text() in (ROOT / "docs" / "extending.md").read_text()


BUILDER = """
from llmload.hooks import Declaration, Turn, Workload, hookimpl

class Builder(Workload, frozen=True, kw_only=True):
    kind = "builder"

    def conversation(self, author):
        yield Turn(messages=[{"role": "user", "content": "Hello"}], output_tokens=2, build=True)

@hookimpl
def declare():
    return Declaration(workloads=[Builder])
"""
PLAYER = """
from locust import task
from llmload import LLMUser

class Player(LLMUser):
    @task
    def build(self):
        self.play("builder")
"""


@pytest.mark.parametrize("users", ["open loop", pytest.param("locustfile", marks=pytest.mark.slow)])
def test_a_build_turn_is_refused_where_there_is_no_build_phase(product, users):
    (product.cwd / "builder.py").write_text(BUILDER)
    (product.cwd / "player.py").write_text(PLAYER)
    with ScriptedServer() as server:
        flags = "--host", server.url, "--plugin", "builder.py"
        if users == "open loop":
            product.run(*flags, workload={"kind": "builder"}, load={"rate": 10, "requests": 4}).ends_with(3)
        else:
            locust(product, "player.py", *flags, "-u", "1", "-t", "60").ends_with(3)
    assert "builder has a turn with build=True" in product.folder.events("cell_ended")[0]["reason"]
    assert not server.completions


def test_a_plugin_that_raises_before_the_load_is_named_and_nothing_runs(product):
    source = BUILDER.replace(
        "    def conversation", "    def prepare(self, scene):\n        1 / 0\n\n    def conversation"
    )
    (product.cwd / "builder.py").write_text(source)
    with ScriptedServer() as server:
        flags = "--host", server.url, "--plugin", "builder.py"
        process = product.run(*flags, workload={"kind": "builder"}, load={"users": 1, "requests": 1}).ends_with(2)
    assert "ZeroDivisionError: division by zero (builder.py:8)" in process.output
    product.leaves_nothing()
