"""A sweep over the flags of a real vLLM that llmload starts itself."""

import os

import pytest
from product import ROOT, free_port

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(not os.environ.get("LLMLOAD_TEST_LAUNCH_VLLM"), reason="LLMLOAD_TEST_LAUNCH_VLLM is not set"),
]


def test_two_sequence_caps_and_an_impossible_one(product):
    server = {"command": [str(ROOT / "tests" / "vllm-cpu" / "serve")], "env": {"PORT": "{port}"}, "port": free_port()}
    product.run(
        "--allow-server",
        server=server,
        workload={"kind": "fixed", "input_tokens": 64, "output_tokens": 48},
        load={"users": 4, "requests": 8},
        sweep={"server.flags.max-num-seqs": [1, 0, 4]},
    ).ends_with(3, patience_s=1200)
    one, impossible, four = product.folder.summary["cells"]
    assert [cell["metrics"]["server"]["running"]["max"] for cell in (one, four)] == [1, 4]
    assert [finding["kind"] for finding in one["findings"]].count("sequence_cap") == 1
    assert "sequence_cap" not in [finding["kind"] for finding in four["findings"]]
    assert impossible["requests"] == {"ok": 0, "error": 0, "cut": 0}
    assert "max_num_seqs" in product.folder.events("cell_ended", outcome="failed")[0]["reason"].replace("-", "_")
    product.leaves_nothing()
