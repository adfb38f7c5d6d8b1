import contextlib
import socket

import msgspec
import pytest
from installed import registry
from llmload_plugins.analyses.exporter import Exporter, ExporterSettings
from product import free_port
from runs import Run
from simulated_server import scrape

from llmload.hooks import Health, Moment, Target, Traffic, UsageError


@pytest.fixture
def exported(tmp_path):
    port = free_port()

    def look(t_s):
        when = {"t_s": t_s, "cell": 3, "phase": "measure", "round": None, "edge": None, "idle": False}
        exporter.sample(Moment(**when, target=Target(), folder=tmp_path))
        return scrape(f"http://127.0.0.1:{port}")

    with contextlib.closing(Exporter(ExporterSettings(port=port))) as exporter:
        yield look


def append(path, rows):
    with path.open("ab") as file:
        file.write(msgspec.json.Encoder().encode_lines(rows))


def test_each_record_is_counted_once(tmp_path, exported):
    cell = Run(tmp_path).cell()
    assert exported(0)["llmload_cell"] == 3
    append(tmp_path / "requests.jsonl", [cell.request(0, ttft_s=0.25, tpot_s=0.02), cell.request(0, status="error")])
    exported(1)
    append(tmp_path / "requests.jsonl", [cell.request(1, ttft_s=0.5, tpot_s=0.04)])
    figures = exported(2)
    assert figures["llmload_requests_total/measure/ok/fixed"] == 2
    assert figures["llmload_requests_total/measure/error/fixed"] == 1
    assert figures["llmload_input_tokens_total/measure/fixed"] == 400
    assert figures["llmload_ttft_seconds_bucket/0.3/measure/fixed"] == 1
    assert figures["llmload_ttft_seconds_sum/measure/fixed"] == 0.75
    assert figures["llmload_tpot_seconds_sum/measure/fixed"] == pytest.approx(0.06)


def test_gauges_are_each_workers_last_second(tmp_path, exported):
    def traffic(t_s, worker, workload, in_flight):
        where = {"cell": 3, "worker": worker, "phase": "measure", "workload": workload}
        return Traffic(t_s=t_s, span_s=1, tokens=10, in_flight=in_flight, longest_wait_s=in_flight, **where)

    health = {"span_s": 1, "cell": 3, "cpu_s": 0, "loop_lag_s": 0, "mean_loop_lag_s": 0, "memory_bytes": 1}
    rows = [traffic(1, 0, "rag", 9), traffic(2, 0, "rag", 1), traffic(2, 0, "chat", 2), traffic(2.4, 1, "rag", 4)]
    append(tmp_path / "traffic.jsonl", rows)
    append(tmp_path / "workers.jsonl", [Health(t_s=t, worker=n, users=5, **health) for t in (1, 2) for n in (0, 1)])
    exported(0)
    figures = exported(2.5)
    assert [figures[f"llmload_{name}"] for name in ("in_flight", "longest_wait_seconds", "users")] == [7, 4, 10]
    assert figures["llmload_output_tokens_total/measure/rag"] == 30
    assert exported(60)["llmload_in_flight"] == 0


def test_an_exporter_that_is_started_again_counts_from_then_on(tmp_path, exported):
    cell = Run(tmp_path).cell()
    append(tmp_path / "requests.jsonl", [cell.request(t_s, elapsed_s=1.5) for t_s in range(1000)])
    assert exported(998)["llmload_requests_total/measure/ok/fixed"] == 3


def test_it_is_off_and_on_loopback_by_default():
    assert "exporter" not in [plugin.name for plugin in registry().enabled({})]
    assert ExporterSettings().address == "127.0.0.1"


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UsageError, match=f"127.0.0.1:{port}"):
            Exporter(ExporterSettings(port=port))


@pytest.mark.slow
def test_a_real_run_is_exported_while_it_lasts(product):
    port, workloads = free_port(), [{"kind": "fixed", "name": name, "output_tokens": 64} for name in "ab"]
    settings = {"workload": workloads, "load": {"users": 4, "duration": 100}, "plugins": {"exporter": {"port": port}}}

    def shows_everything():
        with contextlib.suppress(OSError):
            figures = scrape(f"http://127.0.0.1:{port}")
            ended = [figures.get(f"llmload_requests_total/measure/ok/{name}") for name in "ab"]
            return all(ended) and figures["llmload_in_flight"] == figures["llmload_users"] == 4

    product.run("--host", "sim", **settings).until(shows_everything)
