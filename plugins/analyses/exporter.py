"""llmload's own live figures on a Prometheus endpoint. It follows the run folder, so it sees every worker."""

from collections.abc import Iterator
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Any

from llmload.hooks import Count, Declaration, Health, Moment, Record, Settings, Tail, Traffic, UsageError, hookimpl

_BUCKETS_S = [round(step * 10.0**power, 4) for power in range(-3, 4) for step in (1, 1.5, 2, 3, 5, 7)]
_PHASES = ("build", "warmup", "measure", "drain")
_LABELS = ("phase", "workload")
_STALE_S = 3.0  # a worker reports every second, but only what it has in flight


class ExporterSettings(Settings, frozen=True):
    port: Count = 9646
    address: str = "127.0.0.1"

    def __post_init__(self) -> None:
        if not 0 < self.port < 65536:
            raise ValueError("port must be from 1 to 65535")


@hookimpl
def declare() -> Declaration:
    return Declaration(settings=ExporterSettings, default_on=False)


@hookimpl
def start_sampler(settings: ExporterSettings) -> "Exporter":
    return Exporter(settings)


class Exporter:
    def __init__(self, settings: ExporterSettings) -> None:
        from prometheus_client import CollectorRegistry, Counter, Enum, Gauge, Histogram, metrics, start_http_server

        metrics.disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = CollectorRegistry()
        counter = partial(Counter, labelnames=_LABELS, registry=registry)
        self._requests = counter("llmload_requests", "Requests that have ended", labelnames=(*_LABELS, "status"))
        self._input_tokens = counter("llmload_input_tokens", "Prompt tokens of the requests that have ended")
        self._output_tokens = counter("llmload_output_tokens", "Tokens received")
        histogram = partial(Histogram, labelnames=_LABELS, registry=registry, buckets=_BUCKETS_S)
        self._ttft = histogram("llmload_ttft_seconds", "Time to the first token")
        self._tpot = histogram("llmload_tpot_seconds", "Time per output token")
        self._e2e = histogram("llmload_e2e_seconds", "Time to the last token")
        self._send_lag = histogram("llmload_send_lag_seconds", "Sent minus due")
        gauge = partial(Gauge, registry=registry)
        self._cell = gauge("llmload_cell", "The running cell, from 0")
        self._users = gauge("llmload_users", "Running users")
        self._in_flight = gauge("llmload_in_flight", "Requests in flight")
        self._longest_wait = gauge("llmload_longest_wait_seconds", "The longest wait for a first token among them")
        self._loop_lag = gauge("llmload_loop_lag_seconds", "The worst delay in a load generator's event loop")
        self._phase = Enum("llmload_phase", "The running phase", registry=registry, states=_PHASES)
        self._tails: dict[Path, Tail[Any]] = {}
        self._since_s: float | None = None  # its first sample
        self._last_traffic: dict[int, list[Traffic]] = {}  # each worker's last second
        self._last_health: dict[int, Health] = {}
        try:
            self._server, _ = start_http_server(settings.port, settings.address, registry)
        except OSError as error:
            raise UsageError(
                f"plugins.exporter can't listen on {settings.address}:{settings.port} ({error.strerror}); "
                "set another port or address"
            ) from error

    def sample(self, moment: Moment) -> None:
        if self._since_s is None:
            self._since_s = moment.t_s
        self._cell.set(moment.cell)
        self._phase.state(moment.phase)
        if moment.edge and not (moment.idle and moment.edge == "end"):
            return  # the test is waiting
        for record in self._new_rows(moment.folder / "requests.jsonl", Record):
            self._count(record)
        for row in self._new_rows(moment.folder / "traffic.jsonl", Traffic):
            self._output_tokens.labels(row.phase, row.workload).inc(row.tokens)
            same_second = [one for one in self._last_traffic.get(row.worker, ()) if one.t_s == row.t_s]
            self._last_traffic[row.worker] = [*same_second, row]
        self._last_health |= {row.worker: row for row in self._new_rows(moment.folder / "workers.jsonl", Health)}
        since_s = moment.t_s - _STALE_S
        health = [row for row in self._last_health.values() if row.t_s > since_s]
        traffic = [row for rows in self._last_traffic.values() for row in rows if row.t_s > since_s and not moment.idle]
        self._users.set(sum(row.users for row in health))
        self._loop_lag.set(max((row.loop_lag_s for row in health), default=0))
        self._in_flight.set(sum(row.in_flight for row in traffic))
        self._longest_wait.set(max((row.longest_wait_s for row in traffic), default=0))

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _new_rows(self, path: Path, row_type: type) -> Iterator[Any]:
        """Started again days into a run, it counts from 0, as Prometheus expects. To read it all would take minutes."""
        if path not in self._tails:
            self._tails[path] = Tail(path, row_type)
            self._tails[path].skip(self._is_old)
        for rows in self._tails[path].blocks():
            yield from filterfalse(self._is_old, rows)

    def _is_old(self, row: Record | Traffic | Health) -> bool:
        return (row.start_s + row.elapsed_s if isinstance(row, Record) else row.t_s) < (self._since_s or 0)

    def _count(self, record: Record) -> None:
        labels = record.phase, record.workload
        self._requests.labels(*labels, record.status).inc()
        self._input_tokens.labels(*labels).inc(record.input_tokens or 0)
        tpot_s = record.tpot_s if record.status == "ok" else None
        seconds = {self._ttft: record.ttft_s, self._tpot: tpot_s, self._e2e: record.e2e_s, self._send_lag: record.lag_s}
        for histogram, value in seconds.items():
            if value is not None:
                histogram.labels(*labels).observe(value)
