"""The conclusions of whole runs on the simulator, where the right answer is known."""

import itertools

import pytest
from scripted_server import CLOSE, ScriptedServer, stream

pytestmark = pytest.mark.slow

SIM = {"host": "sim"}
FIXED = {"kind": "fixed", "input_tokens": 64, "output_tokens": 16}


def kinds(cell):
    return {finding["kind"] for finding in cell["findings"]}


def test_study_1_follows_from_the_model(product):
    product.run(
        target=SIM,
        workload={"kind": "followup", "history_tokens": "32K", "output_tokens": 128, "rounds": 1},
        simulator={"kv_cache_tokens": "202K", "max_num_seqs": 16, "speed": 3},
        sweep={"size": [{"load.users": 4}, {"load.users": 8}, {"load.users": 8, "simulator.ram_cache_tokens": 0}]},
    ).ends_with(0, patience_s=600)
    four, eight, no_ram = product.folder.summary["cells"]
    assert ("two_groups" in kinds(four), "two_groups" in kinds(eight)) == (False, True)
    assert no_ram["metrics"]["user_tok_s"]["min"] <= eight["metrics"]["user_tok_s"]["min"] / 2


def test_a_search_finds_how_many_histories_fit(product):
    # Each takes 1,000 tokens and a little more, so 37 fit in the cache and 38 do not.
    settings = {
        "target": SIM,
        "workload": {"kind": "followup", "history_tokens": 1000, "output_tokens": 2, "rounds": 1},
        "simulator": {"kv_cache_tokens": 37 * 1056, "ram_cache_tokens": 0, "speed": 100},
        "thresholds": ["kv.recomputed_share < 0.035"],
    }
    product.run(search={"setting": "load.users", "from": 1, "to": 256}, **settings).ends_with(0, patience_s=600)
    assert len(product.folder.summary["cells"]) <= 12
    assert product.folder.findings["capacity"].startswith("37 users")


def test_an_overloaded_rate_never_passes_a_search(product):
    # Two at a time, each for about 0.37 s: a little over five a second.
    product.run(
        target=SIM,
        workload=FIXED,
        load={"arrivals": "constant", "duration": "8s", "drain": "20s"},
        simulator={"max_num_seqs": 2},
        thresholds=["ttft_s.p99 < 60"],
        search={"setting": "load.rate", "from": 3, "to": 12, "step": 12},
    ).ends_with(0, patience_s=600)
    by_rate = {cell["settings"]["load"]["rate"]: cell for cell in product.folder.summary["cells"]}
    assert ("overloaded" in kinds(by_rate[3]), "overloaded" in kinds(by_rate[12])) == (False, True)
    assert product.folder.findings["capacity"].startswith("3 ")


def test_the_load_returns_after_an_outage(product):
    count = itertools.count()

    def script(request):
        return [CLOSE] if 20 <= next(count) < 30 else stream(ttft_s=0.05)(request)

    with ScriptedServer(script) as server:
        product.run("--host", server.url, workload=FIXED, load={"users": 2, "requests": 60}).ends_with(1)
    assert product.folder.summary["cells"][0]["requests"] == {"ok": 50, "error": 10, "cut": 0}
    assert "outage" in product.folder.findings
