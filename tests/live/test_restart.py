"""A real vLLM, which the test itself kills and starts again in the middle of a search."""

import os
import signal
import urllib.request

import pytest
from product import ROOT, free_port, wait_for

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(not os.environ.get("LLMLOAD_TEST_LAUNCH_VLLM"), reason="LLMLOAD_TEST_LAUNCH_VLLM is not set"),
]

START_S = 600

# Replies are forced to their length, so the true answer is 12 however fast the machine is. Only errors can change it.
SEARCH = {
    "workload": {"kind": "fixed", "input_tokens": 32, "output_tokens": 4},
    "load": {"users": 2, "requests": 12},
    "search": {"setting": "workload.output_tokens", "from": 4, "to": 16, "step": 4},
    "thresholds": ["output_tokens.max <= 12"],
}


def is_healthy(host):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{host}/health", timeout=5):
            return True
    except OSError:
        return False


def test_a_restart_does_not_change_a_searchs_answer(product):
    port = free_port()
    host = f"http://127.0.0.1:{port}"

    def start_vllm():
        return product.start(ROOT / "tests" / "vllm-cpu" / "serve", env={"PORT": str(port)})

    def search(*flags):
        return product.run(*flags, target={"host": host, "timeouts": {"recovery": START_S}}, **SEARCH)

    server = start_vllm()
    wait_for(lambda: server.popen.poll() is not None or is_healthy(host), START_S)
    assert is_healthy(host), server.output[-3000:]
    search("--set", "load.requests=4").ends_with(0, patience_s=START_S)  # no cell has to last until a kill
    undisturbed = product.folder.findings["capacity"]
    assert undisturbed.startswith("workload.output_tokens at 12 keeps")
    product.folder.path.rename(product.cwd / "undisturbed")

    process = search()
    process.until(lambda: product.folder.records(cell=1))
    server.signal(signal.SIGKILL, whole_group=True)
    server.popen.wait()
    start_vllm()
    process.ends_with(0, patience_s=2 * START_S)
    assert product.folder.findings["capacity"] == undisturbed
    (repeat,) = product.folder.events("cell_started", cell=1, attempt=2)
    assert [setback["kind"] for setback in repeat["setbacks"]] == ["outage"]
