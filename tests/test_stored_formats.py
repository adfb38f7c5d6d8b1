"""Folders that were stored against vLLM 0.32 on a CPU. Never change them: every release must read them.

format-1/ is from llmload 0.1.0. format-2/ is compressed, and has prefixes and sub-agents.
"""

import gzip
import json
import shutil

import numpy as np
import pytest
from product import ROOT

import llmload
from llmload.cli import main


@pytest.fixture
def stored(product):
    shutil.copytree(ROOT / "tests" / "format-1", product.folder.path)
    return product.folder


def test_report_reads_all_of_it(stored):
    assert main(["report", str(stored.path)]) == 0
    assert (stored.summary["complete"], stored.summary["simulated"]) == (True, False)
    assert not stored.findings.keys() & {"plugin_failed", "cache_size", "curve_missed"}  # it has no prefixes
    for index, cell in enumerate(stored.summary["cells"]):
        records, metrics = stored.records(cell=index, phase="measure"), cell["metrics"]
        assert cell["requests"] == {"ok": len(records), "error": 0, "cut": 0}
        assert metrics["ttft_s"]["p90"] == pytest.approx(np.percentile([record["ttft_s"] for record in records], 90))
        assert metrics["itl_s"]["mean"] == pytest.approx(metrics["tpot_s"]["mean"], rel=0.02)
        assert metrics["client"]["cpu_share"] > 0
    followup, timed = (cell["metrics"] for cell in stored.summary["cells"])
    cached = sum(record["cached_tokens"] for record in stored.records(cell=0, phase="measure"))
    assert followup["kv"]["gpu_tokens"] + followup["kv"]["ram_tokens"] + followup["kv"]["disk_tokens"] == cached > 0
    assert timed["output_tok_s"] == pytest.approx(sum(r["window_tokens"] for r in stored.records(cell=1)) / 4)
    for name in ("cells.csv", "users.csv", "report.html", "report.md", "junit.xml"):
        assert (stored.path / name).stat().st_size


def test_report_reads_all_of_format_2(product):
    stored = product.folder
    shutil.copytree(ROOT / "tests" / "format-2", stored.path)
    records = [
        json.loads(line) for line in gzip.decompress((stored.path / "requests.jsonl.gz").read_bytes()).splitlines()
    ]
    assert main(["report", str(stored.path)]) == 0
    assert (stored.summary["complete"], stored.summary["simulated"]) == (True, False)
    assert stored.summary["cells"][0]["requests"] == {"ok": 36, "error": 0, "cut": 0}
    metrics, prompt_tokens = stored.metrics, sum(record["input_tokens"] for record in records)
    assert metrics["ttft_s"]["p90"] == pytest.approx(np.percentile([record["ttft_s"] for record in records], 90))
    assert metrics["itl_s"]["mean"] == pytest.approx(metrics["tpot_s"]["mean"], rel=0.02)
    assert metrics["client"]["cpu_share"] > 0
    assert metrics["server"]["counted"]["prompt_tokens"] == prompt_tokens
    # The server's cache could hold it all, so what it served checks the prefixes.
    served = sum(record["cached_tokens"] for record in records) / prompt_tokens
    assert metrics["kv"]["best_share"] == pytest.approx(served, abs=0.08)
    waits_s = [record["ttft_s"] for record in records if record["parent"] or record["tags"]["step"] > 1]
    assert metrics["wait_after_tool_s"]["mean"] == pytest.approx(np.mean(waits_s))
    assert sum(parent is not None for parent in llmload.load(stored.path).requests["parent"]) == 8


def test_compare_reads_it(stored, capsys):
    other = shutil.copytree(stored.path, stored.path.with_name("other"))
    assert main(["compare", str(stored.path), str(other), "--fail-on", "output_tok_s:1%"]) == 0
    assert "followup" in capsys.readouterr().out
