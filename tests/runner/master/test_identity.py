"""A run measures one server: the same model, version and cache size throughout."""

import json
import signal

import pytest
from product import BIN
from scripted_server import RESET, ScriptedServer, stream, whole

from llmload.client.identity import differences
from llmload.model.server import ServerInfo

FIXED = {"kind": "fixed", "input_tokens": 40, "output_tokens": 4}
SWEEP = {"workload": FIXED, "load": {"users": 1, "requests": 2}, "sweep": {"seed": [1, 2]}}
SAME = {"model": "a", "version": "0.1", "blocks": 1000}

slow = pytest.mark.slow


def info(models=("a",), version="0.1", **cache):
    return ServerInfo(model=models[0] if models else "a", models=models, version=version, cache=cache)


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ({"num_gpu_blocks": "980", "block_size": "16", "engine": "1", "kv_cache_max_concurrency": "2.1"}, []),
        ({"num_gpu_blocks": "500", "block_size": "32"}, []),
        ({"models": (), "version": None}, []),
        ({"num_gpu_blocks": "None", "block_size": "16"}, []),
        ({"models": ("adapter", "a")}, []),
        ({"models": ("b",)}, ["its model was a and is now b"]),
        ({"version": "0.2"}, ["its version was 0.1 and is now 0.2"]),
        ({"kv_cache_size_tokens": "4000"}, ["its KV cache held 16,000 tokens and now holds 4,000"]),
        ({"kv_offloading_size": "None"}, ["its RAM cache held 8 GiB and now holds 0"]),
    ],
)
def test_what_makes_another_server(new, expected):
    old = info(num_gpu_blocks="1000", block_size="16", engine="0", kv_offloading_size="8.0")
    assert list(differences(old, info(**new))) == expected


def routes(state):
    """`state()` says what the server is at the moment."""

    def metrics(request):
        return [whole(200, b'vllm:cache_config_info{block_size="16",num_gpu_blocks="%d"} 1.0\n' % state()["blocks"])]

    return {
        "/v1/models": lambda request: [whole(200, {"data": [{"id": state()["model"], "max_model_len": 8192}]})],
        "/version": lambda request: [whole(200, {"version": state()["version"]})],
        "/metrics": metrics,
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"blocks": 250}, "its KV cache held 16,000 tokens and now holds 4,000"),
        pytest.param({"model": "b"}, "its model was a and is now b", marks=slow),
        pytest.param({"version": "0.2"}, "its version was 0.1 and is now 0.2", marks=slow),
    ],
)
def test_a_sweep_stops_when_its_server_is_swapped(product, change, message):
    with ScriptedServer(routes=routes(lambda: SAME | (change if server.completions else {}))) as server:
        product.run("--host", server.url, **SWEEP).ends_with(3)
    (note,) = product.folder.events("note", kind="server_changed")
    assert (note["cell"], note["severity"]) == (None, "invalid")
    assert message in product.folder.findings["server_changed"]
    assert len(product.folder.events("cell_started")) == 1


@slow
def test_a_swap_in_the_cooldown_is_seen_before_the_next_cell(product):
    def state():
        looked = [request for request in server.requests if request.path == "/version"]
        return SAME | ({"blocks": 250} if len(looked) > 2 else {})  # pre-flight, and the first cell's end

    with ScriptedServer(routes=routes(state)) as server:
        product.run("--host", server.url, **SWEEP).ends_with(3)
    assert "server_changed" in product.folder.findings
    assert len(product.folder.events("cell_started")) == 1


@slow
def test_a_soak_that_is_stopped_sees_a_server_that_came_back_smaller(product):
    def script(request):
        return [RESET] if len(server.completions) == 3 else stream(ttft_s=0.02)(request)

    def state():
        return SAME | ({"blocks": 250} if len(server.completions) > 3 else {})

    with ScriptedServer(script, routes=routes(state)) as server:
        process = product.run("--host", server.url, workload=FIXED, load={"users": 1, "duration": "2m"})
        process.until(lambda: len(product.folder.records()) > 5)
        process.signal(signal.SIGINT)
        process.ends_with(3)
    assert "server_changed" in product.folder.findings


@slow
def test_replicas_that_differ_and_take_turns_are_no_change(product):
    def state():
        return SAME | {"version": f"0.{sum(request.path == '/version' for request in server.requests) % 2}"}

    with ScriptedServer(routes=routes(state)) as server:
        product.run("--host", server.url, **SWEEP).ends_with(0)


@slow
def test_a_sweep_over_the_servers_own_settings_is_no_change(product):
    settings = SWEEP | {"sweep": {"simulator.kv_cache_tokens": ["64K", "16K"]}, "simulator": {"preset": "fast"}}
    product.run("--host", "sim", **settings).ends_with(0)


def stored(folder):
    return {path.name: path.read_bytes() for path in folder.path.iterdir() if path.suffix != ".log"}


def forget_the_second_cell(folder):
    for path in folder.path.glob("*.jsonl"):
        path.write_text("".join(json.dumps(row) + "\n" for row in folder.rows(path.name, cell=0)))


@slow
def test_resume_refuses_another_server_and_writes_nothing(product):
    state = dict(SAME)
    with ScriptedServer(routes=routes(lambda: state)) as server:
        product.run("--host", server.url, **SWEEP).ends_with(0)
        before = stored(product.folder)
        state["version"] = "0.2"
        assert "was 0.1 and is now 0.2" in product.run("--host", server.url, "--resume", **SWEEP).ends_with(2).output
        assert stored(product.folder) == before
        state |= {"version": "0.1", "blocks": 985}
        product.run("--host", server.url, "--resume", **SWEEP).ends_with(0)


@slow
def test_resume_refuses_a_managed_server_that_has_changed(product):
    command = ["sh", "-c", f"exec {BIN / 'llmload'} sim --port {{port}} --set preset=fast --set kv_cache_tokens=$SIZE"]
    settings = SWEEP | {"server": {"command": command}}
    product.run("--allow-server", env={"SIZE": "64K"}, **settings).ends_with(0)
    forget_the_second_cell(product.folder)
    before = stored(product.folder)
    process = product.run("--allow-server", "--resume", env={"SIZE": "16K"}, **settings)
    assert "was run on another server: its KV cache" in process.ends_with(2).output
    assert stored(product.folder) == before
    product.leaves_nothing()


@slow
def test_resume_takes_a_folder_that_was_stored_before_a_setting_existed(product):
    with ScriptedServer() as server:
        product.run("--host", server.url, **SWEEP).ends_with(0)
        forget_the_second_cell(product.folder)
        run = json.loads((product.folder.path / "run.json").read_text())
        scenario = run["scenario"]
        del scenario["target"]["timeouts"]["recovery"], scenario["load"]["cooldown"], scenario["workload"][0]["weight"]
        (product.folder.path / "run.json").write_text(json.dumps(run))
        for change in ("load.cooldown=1", "target.extra_body.top_k=1"):
            product.run("--host", server.url, "--resume", "--set", change, **SWEEP).ends_with(2)
        product.run("--host", server.url, "--resume", **SWEEP).ends_with(0)
    assert product.folder.summary["complete"]
