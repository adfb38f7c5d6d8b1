"""The web UI: its routes over plain HTTP."""

import gzip
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from product import ROOT, SESSIONS, free_port, wait_for
from scripted_server import ScriptedServer, stream
from web_ui import folders, open_ui, start, status, stopped

FIXED = {"kind": "fixed", "input_tokens": 40, "output_tokens": 4}
ROUTES = [
    *(("GET", route) for route in ("", "?tab=stats", "locust", "llmload", "llmload/app.js", "llmload/plotly.js")),
    *(("GET", f"llmload/{name}") for name in ("live", "status", "runs", "run", "charts", "report", "compare")),
    ("GET", "llmload/download/summary.json"),
    *(("POST", route) for route in ("swarm", "stop", "llmload/plan", "llmload/check", "llmload/skip-drain")),
]
LOGIN = f"""
from locust import events
exec(open({str(SESSIONS)!r}).read())

@events.init.add_listener
def refuse_everyone(environment, **_):
    environment.web_ui.app.config["SECRET_KEY"] = "for the test"
    environment.web_ui.login_manager.user_loader(lambda name: None)
"""
SHAPED = """
from locust import LoadTestShape, events, task
from llmload import LLMUser

@events.init_command_line_parser.add_listener
def add_options(parser):
    parser.add_argument("--reply", type=int, default=5)

class Asker(LLMUser):
    @task
    def ask(self):
        self.conversation().say("Hello", max_output_tokens=self.environment.parsed_options.reply)

class OneUser(LoadTestShape):
    def tick(self):
        return 1, 1
"""


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_start_stop_and_start_again(product, workers):
    scenario = product.scenario(workload=FIXED, load={"users": 2, "duration": "2m"})
    port = free_port()
    processes = ("--processes", workers, "--master-port", port, "--master-bind-port", port) if workers else ()
    with ScriptedServer(stream(ttft_s=0.05)) as server:
        process, url = open_ui(product, "--scenario", scenario, "--host", server.url, *processes, base="/team")
        wait_for(lambda: requests.get(f"{url}/worker-count").json()["worker_count"] == workers)
        assert start(url, user_count="as in the scenario", host=server.url)["success"]
        wait_for(lambda: "user 1" in requests.get(f"{url}/llmload/live?tab=llmload-users").text)
        assert "stop it first" in start(url)["message"]
        assert "stop it first" in requests.post(f"{url}/llmload/check").json()["message"]
        now = status(url)
        assert (now["busy"], now["host"], now["left_s"] <= 120, 0 < now["done"] < 1) == (True, server.url, True, True)
        requests.post(f"{url}/stop")
        wait_for(lambda: stopped(url))
        assert requests.get(f"{url}/llmload/download/summary.json").json()["complete"] is False
        assert status(url)["where"] == "stopped"
        assert start(url, user_count="3", changes="load.requests=9")["success"]
        wait_for(lambda: status(url)["where"] == "finished")
    first, second = folders(product)
    assert {record["user"] for record in first.records()} == {0, 1}
    assert (len(second.records()), {record["user"] for record in second.records()}) == (9, {0, 1, 2})
    earlier = requests.get(f"{url}/llmload/download/report.html", params={"run": first.path.name})
    assert earlier.content == (first.path / "report.html").read_bytes()
    assert f"{first.path.name}-report.html" in earlier.headers["Content-Disposition"]
    assert server.url in requests.get(f"{url}/locust").text
    process.signal(signal.SIGINT, whole_group=True)
    process.ends_with(130)
    product.leaves_nothing()


def test_a_search_that_is_stopped_before_any_reply_is_stopped_and_has_not_failed(product):
    search = {"search": {"setting": "load.users", "from": 1, "to": 4}, "thresholds": ["ttft_s.p99 < 1"]}
    scenario = product.scenario(workload=FIXED, load={"duration": "1h", "drain": "1h"}, **search)
    with ScriptedServer(stream(ttft_s=3600)) as server, ThreadPoolExecutor() as pool:
        _, url = open_ui(product, "--scenario", scenario, "--host", server.url)
        assert start(url)["success"]
        wait_for(lambda: "0 done" in status(url)["figures"] and server.completions)
        pool.submit(requests.post, f"{url}/stop")  # it answers once the run has ended
        wait_for(lambda: requests.post(f"{url}/llmload/skip-drain").json()["success"])
        wait_for(lambda: status(url)["where"] == "stopped")
    (listed,) = requests.get(f"{url}/llmload/runs").json()["runs"]
    assert listed["status"] == requests.get(f"{url}/llmload/run").json()["run"]["status"] == "stopped"


def test_the_form_changes_only_what_is_harmless(product):
    other = product.scenario(workload=FIXED, load={"users": 1, "requests": 1})
    with ScriptedServer() as home, ScriptedServer() as elsewhere:
        host = home.url.replace("//", "//me:hunter22@")
        _, url = open_ui(product, "--host", host, env={"OPENAI_API_KEY": "sk-secret"})
        refusals = [
            ({"host": elsewhere.url}, "only to the host"),
            ({"host": f"{home.url}/${{HOME}}"}, "environment variable"),
            ({"host": ""}, "host"),
            ({"scenario": str(other)}, "Pick one of"),
            ({"changes": f"target.tokenize_url={elsewhere.url}"}, "can't set"),
            ({"user_count": "many"}, "whole number"),
            ({"changes": "load.user=3"}, "users"),
            ({"changes": "workload.history_tokens=8,000"}, "comma"),
            ({"set.target.host": elsewhere.url}, "only to the host"),
            ({"set.target.tokenize_url": elsewhere.url}, "can't set"),
            ({"set.workload.kind": "replay"}, "can't set"),
            ({"scenario": "conversations", "set.workload.dataset": str(other)}, "can't set"),
            ({"scenario": "ci-smoke", "set.target.model": "${HOME}"}, "can't set"),
        ]
        for route in ("swarm", "llmload/check"):
            for form, message in refusals:
                answer = requests.post(f"{url}/{route}", data=form).json()
                assert (answer["success"], message in answer["message"]) == (False, True), answer
        for method, route in ROUTES:
            assert requests.request(method, f"{url}/{route}", headers={"Origin": elsewhere.url}).status_code == 403
        page = requests.get(f"{url}/locust").text + requests.post(f"{url}/llmload/plan").text
    assert not elsewhere.requests
    assert "hunter22" not in page
    assert "sk-secret" not in page


def test_web_login_guards_our_routes(product):
    (product.cwd / "guarded.py").write_text(LOGIN)
    _, url = open_ui(product, "--web-login", file="guarded.py")
    for method, route in ROUTES:
        assert requests.request(method, f"{url}/{route}", allow_redirects=False).status_code == 302, route


def test_nothing_outside_the_results_folder_is_served(product):
    results, outside = product.cwd / "results", product.cwd / "outside"
    for folder in (outside, results / "sound", results / "leaky"):
        shutil.copytree(ROOT / "tests" / "format-1", folder)
    (outside / "report.md").write_text("private")
    (results / "leaky" / "report.md").symlink_to(outside / "report.md")
    (results / "linked").symlink_to(outside)
    (results / "torn").mkdir()
    (results / "torn" / "run.json").write_text("{")
    _, url = open_ui(product)
    listed = requests.get(f"{url}/llmload/runs").json()["runs"]
    assert {run["id"]: run["status"] for run in listed} == {"sound": "unfinished", "torn": "damaged"}
    for run in ("leaky", "linked", "../outside", str(outside), "..", ".", ""):
        for route in ("run", "charts", "report", "compare", "download/report.md", "download/requests.jsonl"):
            assert requests.get(f"{url}/llmload/{route}", params={"run": [run, "sound"]}).status_code == 404
    records = requests.get(f"{url}/llmload/download/requests.jsonl?run=sound").content
    assert records == (results / "sound" / "requests.jsonl").read_bytes()
    subprocess.run(["gzip", results / "sound" / "requests.jsonl"], check=True)
    assert requests.get(f"{url}/llmload/download/requests.jsonl?run=sound").content == records
    assert gzip.decompress(requests.get(f"{url}/llmload/download/requests.jsonl.gz?run=sound").content) == records
    assert requests.get(f"{url}/llmload/download/events.jsonl?run=sound").status_code == 404
    assert "damaged" in requests.get(f"{url}/llmload/run?run=torn").text


def test_the_form_shows_real_values_and_each_problem_at_its_field(product):
    _, url = open_ui(product, "-u", 2, "-t", "30s")

    def plan(scenario, load_flags="false", **changes):
        form = {f"set.{key}": text for key, text in ({"target.host": "sim"} | changes).items()}
        answer = requests.post(f"{url}/llmload/plan", data=form | {"scenario": scenario, "load_flags": load_flags})
        return answer.json() | {"values": {field["key"]: field["value"] for field in answer.json()["fields"]}}

    started = plan("quickstart", "true")["values"]
    assert [started[key] for key in ("load.users", "load.duration", "workload.history_tokens")] == ["2", "30s", "3K"]
    assert plan("quickstart", "true", **{"load.users": "5"})["plan"]["cells"][0]["load"] == "5 users"
    assert plan("capacity")["plan"]["title"] == "A search over load.users, from 1 to 256"
    assert plan("capacity", "true")["plan"]["notes"][-1] == "The search over load.users is replaced by -u."
    assert plan("capacity", **{"load.users": "3"})["plan"]["notes"] == [
        "The search over load.users is replaced by a single value."
    ]
    assert plan("ci-smoke", **{"load.duration": "5s"})["plan"]["notes"] == [
        "You set load.duration to 5s, in place of load.requests."
    ]
    assert plan("soak", **{"load.duration": ""})["problems"] == {
        "load.duration": "Nothing ends the cell; set `duration` or `requests`."
    }
    swept = plan("soak", **{"load.users": "1, 2, 4", "load.duration": "10m"})["plan"]
    assert (swept["count"], swept["time"].partition(".")[0]) == (3, "This run will take about 30 min")
    for scenario, key, text, problem in [
        ("quickstart", "load.users", "0", "Must be above zero."),
        ("quickstart", "load.users", "2, x", "'x' is not a count"),
        ("quickstart", "load.users", "", "Followup has rounds, so it needs `users`"),
        ("quickstart", "workload.history_tokens", "8,000", "The comma in '8,000' is ambiguous"),
        ("quickstart", "target.host", "", "The host is empty"),
        ("quickstart", "target.host", "ftp://x", "'ftp://x' is not an HTTP address"),
        ("mixed", "workload.rag.chunks", "-1", "'-1' is not a count"),
        ("capacity", "search.from", "999", "`from` must be below `to`"),
        ("capacity", "thresholds", "ttft.p99 < 1", ""),
    ]:
        problems = plan(scenario, **{key: text})["problems"]
        assert (list(problems), problems.get(key, "").startswith(problem)) == ([key], True), problems

    # What a field shows can be typed into it.
    for scenario in ("agents", "soak", "ci-smoke", "conversations"):
        shown = plan(scenario)
        typed = {
            field["key"]: field["value"] for field in shown["fields"] if field["value"] and field["kind"] != "fixed"
        }
        again = plan(scenario, **typed)
        assert (again["problems"], again["values"], again["plan"]["cells"]) == (
            {},
            shown["values"],
            shown["plan"]["cells"],
        )


def test_a_plain_locustfile_follows_the_live_user_count(product):
    def users_at_the_worker():
        return [row["users"] for row in folder.rows("workers.jsonl")[-1:]]

    with ScriptedServer(stream(ttft_s=0.3)) as server:
        _, url = open_ui(product, "--host", server.url, "Translator", file=ROOT / "examples" / "own_user.py")
        assert "no field" in start(url, user_count="1", spawn_rate="10", results="elsewhere")["message"]
        assert list(start(url, user_count="0", spawn_rate="10")["problems"]) == ["user_count"]
        assert start(url, user_count="1", spawn_rate="10", host=server.url, run_time="1h")["success"]
        wait_for(lambda: server.completions)
        (folder,) = folders(product)
        assert 3000 < status(url)["left_s"] <= 3600
        assert start(url, user_count="6", spawn_rate="10")["success"]
        wait_for(lambda: folder.records(user=5) and users_at_the_worker() == [6])
        assert start(url, user_count="1", spawn_rate="10")["success"]
        wait_for(lambda: status(url)["users"] == 1 and users_at_the_worker() == [1])
        assert {record["status"] for record in folder.records()} == {"ok"}  # those who left were not cut off
        requests.post(f"{url}/stop")
        assert list(start(url, user_count="1", spawn_rate="1", run_time="1.5m")["problems"]) == ["run_time"]
    assert (status(url)["name"], status(url)["where"]) == ("own_user", "finished")
    assert requests.get(f"{url}/llmload/download/summary.json").json()["complete"]


@pytest.mark.slow
def test_a_locustfile_with_a_shape_offers_only_its_own_options(product):
    (product.cwd / "shaped.py").write_text(SHAPED)
    with ScriptedServer(stream(ttft_s=0.05)) as server:
        _, url = open_ui(product, "--host", server.url, file="shaped.py")
        fields = requests.post(f"{url}/llmload/plan").json()["fields"]
        assert [(field["key"], field["value"]) for field in fields] == [("reply", "5")]
        assert start(url, reply="many")["problems"] == {"reply": "Give a whole number, not 'many'."}
        assert start(url, reply="3")["success"]
        wait_for(lambda: server.completions)
        (folder,) = folders(product)
        assert wait_for(lambda: folder.records(status="ok"))[0]["output_tokens"] == 3
        assert "target_users" not in status(url)
        requests.post(f"{url}/stop")
