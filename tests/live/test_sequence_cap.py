"""Needs a real vLLM that was started with --max-num-seqs 2."""

import os

import pytest

HOST = os.environ.get("LLMLOAD_TEST_CAPPED_HOST")

pytestmark = [pytest.mark.live, pytest.mark.skipif(not HOST, reason="LLMLOAD_TEST_CAPPED_HOST is not set")]


def test_the_report_names_a_cap_that_it_was_not_told_of(product):
    workload = {"kind": "fixed", "input_tokens": 64, "output_tokens": 48}
    product.run("--host", HOST, workload=workload, load={"users": 4, "requests": 12}).ends_with(0)
    findings, server = product.folder.findings, product.folder.metrics["server"]
    assert "2 requests" in findings["sequence_cap"]
    assert "--max-num-seqs" in findings["sequence_cap"]
    assert not findings.keys() & {"kv_full", "cache_spill", "foreign_traffic", "missing_traffic"}
    assert (server["running"]["max"], server["counted"]["output_tokens"]) == (2, 12 * 48)


def test_it_does_so_for_users_who_come_and_go(product):
    workload = {"kind": "chat", "system_tokens": 32, "max_output_tokens": 16, "think_time": 1}
    product.run("--host", HOST, workload=workload, load={"users": 6, "requests": 18}).ends_with(0)
    assert "a flat 2 requests" in product.folder.findings["sequence_cap"]
