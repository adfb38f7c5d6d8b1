"""The real command, with a client or a server that is really held up."""

import signal
import time

import psutil
import pytest
from simulated_server import simulator

pytestmark = pytest.mark.slow

WORKLOAD = {"kind": "fixed", "input_tokens": 128, "output_tokens": 20}
FAULTS = {"client_bound", "drift", "outage"}


def start(product, host, threshold="ttft_s.p99 < 99", **settings):
    load = {"users": 8, "duration": "20s"}
    return product.run(target={"host": host}, workload=WORKLOAD, load=load, thresholds=[threshold], **settings)


@pytest.mark.parametrize(("slowdown", "found"), [(None, set()), (6, {"drift"})])
def test_a_slowing_server_drifts_and_a_steady_one_has_no_fault(product, slowdown, found):
    start(product, "sim", simulator={"slowdown_per_minute": slowdown}).ends_with(0)
    assert product.folder.findings.keys() & FAULTS == found


def test_a_client_that_is_starved_of_cpu_cannot_hold_a_limit_on_the_gaps_that_it_merged(product):
    with simulator(preset="default") as url:
        process = start(product, url, "itl_s.p99 < 99")
        process.until(lambda: product.folder.records())
        while not product.folder.events("cell_ended"):
            for number, share_s in ((signal.SIGSTOP, 0.25), (signal.SIGCONT, 0.05)):
                process.signal(number, whole_group=True)
                time.sleep(share_s)
        process.ends_with(3)
    assert "--processes" in product.folder.findings["client_bound"]


def test_a_frozen_server_is_an_outage(product):
    with simulator(preset="default") as url:
        [server] = [child for child in psutil.Process().children() if "sim" in child.cmdline()]
        process = start(product, url, fail_on=["outage"])
        process.until(lambda: product.folder.records())
        server.suspend()
        process.until(lambda: len(product.folder.rows("workers.jsonl")) >= 11)
        server.resume()
        process.ends_with(1)
    assert product.folder.findings.keys() & FAULTS == {"outage"}
