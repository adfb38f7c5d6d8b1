"""A cell that an outage spoils is played again, once the server is back."""

import signal

import pytest
from product import BIN, ROOT
from scripted_server import HANG, RESET, ROUTES, ScriptedServer, stream

FIXED = {"kind": "fixed", "input_tokens": 40, "output_tokens": 4}
SWEEP = {"workload": FIXED, "load": {"users": 2, "requests": 12}, "sweep": {"seed": [1, 2]}}
WAITING = "for the server to answer"

slow = pytest.mark.slow


def dying_server(after, **options):
    """It stops listening when that many of the load's requests have come."""

    def script(request):
        if len(server.completions) >= after:
            server.stop()
        return stream()(request)

    server = ScriptedServer(script, **options)
    return server


@slow
def test_a_sweep_waits_for_its_server_and_repeats_the_cell(product):
    with dying_server(after=4) as first:
        process = product.run("--host", first.url, **SWEEP)
        process.until(lambda: WAITING in process.output)
    with ScriptedServer(port=first.port) as second:
        process.ends_with(0)
    assert product.folder.attempts() == [(0, 1, 0), (0, 2, 1), (1, 1, 0)]
    assert [cell["requests"] for cell in product.folder.summary["cells"]] == [{"ok": 12, "error": 0, "cut": 0}] * 2
    sent = [*first.completions, *second.completions]
    assert len({request.body for request in sent}) == len({request.headers["x-request-id"] for request in sent})
    assert len({request.body for request in sent}) == len(sent)
    assert {event["rows"]["requests.jsonl"] for event in product.folder.events("cell_ended")} == {12}


@slow
def test_a_server_that_stays_away_ends_the_run_and_resume_goes_on(product):
    with dying_server(after=4) as first:
        process = product.run("--host", first.url, "--set", "target.timeouts.recovery=1s", **SWEEP).ends_with(3)
    (ended,) = product.folder.events("run_ended", outcome="failed")
    for words in ("did not come back within 1 s", "target.timeouts.recovery", "--resume"):
        assert words in ended["reason"]
        assert words in " ".join(process.output.split())
    assert product.folder.attempts() == [(0, 1, 0)]
    with ScriptedServer(port=first.port):
        product.run("--host", first.url, "--resume", "--set", "target.timeouts.recovery=5m", **SWEEP).ends_with(0)
    assert product.folder.attempts() == [(0, 1, 0), (0, 2, 1), (1, 1, 0)]


@slow
def test_a_server_that_takes_trial_requests_and_never_answers_is_not_back(product):
    with dying_server(after=4) as first:
        process = product.run("--host", first.url, "--set", "target.timeouts.recovery=5s", **SWEEP)
        process.until(lambda: WAITING in process.output)
    with ScriptedServer(trial=lambda request: [HANG], port=first.port) as second:
        process.ends_with(3)
    assert not second.completions


@slow
def test_ctrl_c_ends_the_wait(product):
    with dying_server(after=4) as server:
        process = product.run("--host", server.url, "--set", "target.timeouts.recovery=1h", **SWEEP)
        process.until(lambda: WAITING in process.output)
    process.signal(signal.SIGINT, whole_group=True)
    process.ends_with(3)  # the spoiled cell outranks the signal
    assert product.folder.events("run_ended")[0]["outcome"] == "stopped"


@slow
def test_a_server_that_is_down_between_cells_is_waited_for(product):
    def models(request):
        if first.completions:
            first.stop()
        return ROUTES["/v1/models"](request)

    with ScriptedServer(routes={"/v1/models": models}) as first:
        process = product.run("--host", first.url, **SWEEP)
        process.until(lambda: WAITING in process.output)
    with ScriptedServer(port=first.port):
        process.ends_with(0)
    assert product.folder.attempts() == [(0, 1, 0), (1, 1, 0)]


@slow
def test_a_search_gives_the_same_answer_when_its_server_restarts(product):
    settings = {
        "workload": FIXED,
        "load": {"users": 2, "requests": 12},
        "search": {"setting": "workload.output_tokens", "from": 2, "to": 8},
        "thresholds": ["output_tokens.max <= 5"],
    }
    with dying_server(after=4) as first:
        process = product.run("--host", first.url, **settings)
        process.until(lambda: WAITING in process.output)
    with ScriptedServer(port=first.port):
        process.ends_with(0)
    assert "output_tokens at 5 keeps" in product.folder.findings["capacity"]


@slow
def test_a_load_that_brings_the_server_down_every_time_is_given_up_on(product):
    def script(request):
        return [RESET] if request.json["max_tokens"] == 8 else stream()(request)

    with ScriptedServer(script) as server:
        settings = SWEEP | {"sweep": {"workload.output_tokens": [8, 4]}}
        process = product.run("--host", server.url, **settings).ends_with(3)
    assert product.folder.attempts() == [(0, 1, 0), (0, 2, 1), (0, 3, 2), (1, 1, 0)]
    assert "the load itself" in " ".join(process.output.split())


@slow
def test_a_managed_server_that_hangs_is_launched_again(product):
    server = {"command": [str(BIN / "llmload"), "sim", "--port", "{port}", "--set", "preset=fast"]}
    settings = SWEEP | {"load": {"users": 1, "requests": 2, "cooldown": 3}, "target": {"timeouts": {"recovery": 1}}}
    process = product.run("--allow-server", server=server, **settings)
    process.until(lambda: product.folder.events("cell_ended"))
    next(child for child in product.alive() if "sim" in child.cmdline()).suspend()
    process.ends_with(0)
    assert (product.folder.path / "server-2.log").exists()
    product.leaves_nothing()


@slow
def test_a_workload_that_raises_is_no_outage_of_a_launched_server(product):
    source = (ROOT / "examples/revise.py").read_text()
    (product.cwd / "broken.py").write_text(source.replace("history.add_reply(reply, output)", "raise KeyError('x')"))
    workload = {"kind": "revise", "prompt_tokens": 40, "output_tokens": 2}
    process = product.run("--host", "sim", "--plugin", "broken.py", **SWEEP | {"workload": workload}).ends_with(3)
    assert "a workload failed: KeyError" in " ".join(process.output.split())
    assert "outage" not in process.output
