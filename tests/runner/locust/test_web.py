"""The web UI: its routes over plain HTTP, and the whole of it in a real browser."""

import shutil
import signal

import pytest
import requests
from playwright.sync_api import expect, sync_playwright
from product import ROOT, SESSIONS, Folder, free_port, wait_for
from scripted_server import ScriptedServer, stream

FIXED = {"kind": "fixed", "input_tokens": 40, "output_tokens": 4}
LOGIN = f"""
from locust import events
exec(open({str(SESSIONS)!r}).read())

@events.init.add_listener
def refuse_everyone(environment, **_):
    environment.web_ui.app.config["SECRET_KEY"] = "for the test"
    environment.web_ui.login_manager.user_loader(lambda name: None)
"""


def open_ui(product, *flags, file=SESSIONS, base="", env=None):
    port = free_port()
    process = product.locust("-f", file, "--web-port", port, "--web-base-path", base, *flags, env=env)
    url = f"http://127.0.0.1:{port}{base}"

    def is_up():
        try:
            return requests.get(f"{url}/login").ok
        except requests.ConnectionError:
            return False

    process.until(is_up)
    return process, url


def start(url, **form):
    return requests.post(f"{url}/swarm", data=form).json()


def stopped(url):
    return requests.get(f"{url}/stats/requests").json()["state"] == "stopped"


def folders(product):
    return [Folder(path) for path in sorted((product.cwd / "results").iterdir(), key=lambda p: p.stat().st_mtime)]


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
        requests.post(f"{url}/stop")
        wait_for(lambda: stopped(url))
        assert requests.get(f"{url}/llmload/download/summary.json").json()["complete"] is False
        assert start(url, user_count="3", changes="load.requests=9")["success"]
        wait_for(lambda: "report.html" in requests.get(f"{url}/llmload/status").json()["downloads"])
    first, second = folders(product)
    assert {record["user"] for record in first.records()} == {0, 1}
    assert (len(second.records()), {record["user"] for record in second.records()}) == (9, {0, 1, 2})
    process.signal(signal.SIGINT, whole_group=True)
    process.ends_with(130)
    product.leaves_nothing()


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
        ]
        for form, message in refusals:
            answer = start(url, **form)
            assert (answer["success"], message in answer["message"]) == (False, True), answer
        assert requests.post(f"{url}/swarm", headers={"Origin": elsewhere.url}).status_code == 403
        page = requests.get(url).text
    assert not elsewhere.requests
    assert "hunter22" not in page
    assert "sk-secret" not in page


def test_web_login_guards_our_routes(product):
    (product.cwd / "guarded.py").write_text(LOGIN)
    _, url = open_ui(product, "--web-login", file="guarded.py")
    for path in ("llmload/live", "llmload/status", "llmload/download/summary.json"):
        assert requests.get(f"{url}/{path}", allow_redirects=False).status_code == 302
    assert requests.post(f"{url}/swarm", allow_redirects=False).status_code == 302


def test_a_plain_locustfile_follows_the_live_user_count(product):
    with ScriptedServer(stream(ttft_s=0.05)) as server:
        _, url = open_ui(product, "--host", server.url, "Translator", file=ROOT / "examples" / "own_user.py")
        assert "no field" in start(url, user_count="1", spawn_rate="10", results="elsewhere")["message"]
        assert start(url, user_count="1", spawn_rate="10", host=server.url)["success"]
        wait_for(lambda: server.completions)
        (folder,) = folders(product)
        assert start(url, user_count="3", spawn_rate="10")["success"]
        wait_for(lambda: folder.records(user=2))
        requests.post(f"{url}/stop")
    assert folder.summary["complete"]


@pytest.mark.browser
@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")
def test_a_run_in_the_browser_from_start_to_report(product):
    _, url = open_ui(product)
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        errors = []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(url)
        page.locator("[name=changes]").fill("workload.round=3")
        page.get_by_role("button", name="Start").click()
        expect(page.get_by_role("alert")).to_contain_text("rounds")
        page.locator("[name=changes]").fill("workload.rounds=100")
        page.get_by_role("button", name="Start").click()

        frame = page.frame_locator("llmload-tab iframe")
        for tab, text in [
            ("Tokens", "TTFT"),
            ("Users", "user 7"),
            ("Server", "Where prompt tokens came from"),
            ("Report", "two groups"),
        ]:
            page.get_by_role("tab", name=tab, exact=True).click()
            expect(frame.locator("main")).to_contain_text(text, ignore_case=True)
            frame.locator(".chart").first.scroll_into_view_if_needed()
            expect(frame.locator(".chart.js-plotly-plot").first).to_be_visible()
        page.get_by_role("tab", name="Cells").click()
        expect(page.get_by_role("cell", name="running")).to_be_visible()
        page.get_by_role("button", name="Stop").click()
        expect(page.get_by_role("cell", name="stopped")).to_be_visible()
        with page.expect_download() as download:
            page.get_by_role("link", name="report.html").click()
        download.value.save_as(product.cwd / "report.html")
        (folder,) = folders(product)
        assert {record["user"] for record in folder.records()} == set(range(8))  # untouched fields overrode nothing

        page.context.set_offline(True)
        page.goto((product.cwd / "report.html").as_uri())
        page.locator(".chart").first.scroll_into_view_if_needed()
        expect(page.locator(".chart.js-plotly-plot").first).to_be_visible()
        assert errors == []
