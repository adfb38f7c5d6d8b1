"""An open loop's arrival that is due in the measured window is sent as a measured request, or stored as unsent."""

import json
import os
import signal
import time

import pytest
from product import wait_for
from scripted_server import HANG, ScriptedServer, head, steps

FIXED = {"kind": "fixed", "input_tokens": 40, "output_tokens": 2}
EVEN = {"rate": 20, "arrivals": "constant"}
slow = pytest.mark.slow


def unsent(folder):
    return [record for record in folder.records(status="cut") if record["request_id"].endswith("unsent")]


def measured_arrivals(folder):
    return sorted(record["user"] for record in folder.records(phase="measure"))


def window(folder):
    return [event["t_s"] for event in folder.events("boundary", phase="measure")]


def ended(process):
    process.popen.wait(120)
    assert "Traceback" not in process.output


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        pytest.param((), {}, id="one process"),
        pytest.param((), {"load": EVEN | {"max_in_flight": 6}}, id="a cap that was not the cause", marks=slow),
        pytest.param(("--processes", "2"), {}, id="two workers", marks=slow),
        pytest.param(
            (), {"workload": {"kind": "replay", "dataset": "trace.jsonl"}, "load": {}}, id="trace", marks=slow
        ),
    ],
)
def test_a_client_that_stands_still_past_the_end_stores_what_it_missed(product, flags, settings):
    rows = [{"timestamp": 50 * n, "input_length": 40, "output_length": 2} for n in range(200)]
    (product.cwd / "trace.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = {"workload": FIXED, "load": EVEN} | settings
    settings["load"] = settings["load"] | {"duration": "1.98s"}
    with ScriptedServer() as server:
        process = product.run("--host", server.url, *flags, **settings)
        process.until(lambda: server.completions)
        process.signal(signal.SIGSTOP, whole_group=True)
        wait_for(lambda: time.monotonic() > server.completions[0].arrived + 2.3)
        os.killpg(process.popen.pid, signal.SIGCONT)
        ended(process)
    assert measured_arrivals(product.folder) == list(range(40))
    assert unsent(product.folder)
    for record in unsent(product.folder):
        assert (record["phase"], record["elapsed_s"], record["held_s"]) == ("measure", 0, 0)
        assert record["lag_s"] == pytest.approx(1.98 - record["user"] / 20, abs=1e-4)


@pytest.mark.parametrize("end", [{"requests": 1000}, pytest.param({"duration": "1h"}, marks=slow)], ids=str)
def test_a_stop_stores_what_the_cap_had_held_back(product, end):
    load = EVEN | end | {"max_in_flight": 2, "drain": 0}
    with ScriptedServer(steps(head(), HANG)) as server:
        process = product.run("--host", server.url, workload=FIXED, load=load)
        process.until(lambda: any(row["held"] > 10 for row in product.folder.rows("workers.jsonl")))
        process.signal(signal.SIGINT)
        ended(process)
    stopped_s = unsent(product.folder)[0]["start_s"] - window(product.folder)[0]
    assert measured_arrivals(product.folder) == list(range(int(stopped_s * 20) + 1))
    assert len(unsent(product.folder)) == len(measured_arrivals(product.folder)) - 2 > 10
    assert unsent(product.folder)[0]["held_s"] > 0


@slow
@pytest.mark.parametrize("cap", [{}, {"max_in_flight": 8}], ids=str)
def test_an_arrival_in_the_last_instant_is_sent_and_measured(product, cap):
    with ScriptedServer() as server:
        ended(product.run("--host", server.url, workload=FIXED, load=EVEN | cap | {"duration": 1.00001}))
    assert measured_arrivals(product.folder) == list(range(21))
    assert not unsent(product.folder)


@slow
def test_a_huge_backlog_is_stored_only_in_part_and_says_so(product):
    load = {"rate": 100_000, "arrivals": "constant", "duration": "3s", "max_in_flight": 1, "drain": 0}
    with ScriptedServer(steps(head(), HANG)) as server:
        ended(product.run("--host", server.url, workload=FIXED, load=load))
    assert len(unsent(product.folder)) == pytest.approx(100_000, abs=2)
    assert "100,000 arrivals" in product.folder.findings["backlog"]


@slow
def test_a_trace_that_is_sped_up_into_a_flood_is_refused(product):
    (product.cwd / "trace.csv").write_text("Timestamp,Request tokens,Response tokens\n" + "1,40,2\n" * 100_001)
    with ScriptedServer() as server:
        process = product.run("--host", server.url, workload={"kind": "replay", "dataset": "trace.csv", "speedup": 1e9})
        process.ends_with(3)
    assert "over 100,000 conversations" in product.folder.events("cell_ended")[0]["reason"]
    assert not server.completions
