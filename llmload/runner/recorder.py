"""Turns a worker's requests into the rows of the run folder, and sends them to the master in batches."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import gevent
import msgspec
import psutil
from locust.env import Environment

from llmload.client.client import Call
from llmload.model.gaps import GapTally
from llmload.model.rows import Health, Phase, Record, Traffic
from llmload.model.turn import Turn
from llmload.runner.gate import Opening
from llmload.runner.locust_stats import log_request
from llmload.runner.messages import Batch, Pulse, Report, Setup
from llmload.runner.stalls import Stalls
from llmload.secrets import redact_echo
from llmload.store.records import record_of

_PROBE_S = 0.05
_BATCH_S = 0.25
_ECHOES = ("model", "error", "finish_reason", "replica", "tags", "messages")  # fields that can hold a server's text


class Labels(NamedTuple):
    workload: str
    conversation: str
    turn: int
    model: str


class Ready(NamedTuple):
    """A request that is connected and encoded."""

    call: Call
    turn: Turn
    labels: Labels
    request_id: str
    user: int


@dataclass(eq=False, slots=True)
class Flight:
    ready: Ready
    phase: Phase
    due: float
    opening: Opening | None = None
    held_s: float = 0.0
    counted_tokens: int = 0  # already in a Traffic row

    @property
    def group(self) -> tuple[Phase, int | None, str]:
        return self.phase, self.opening.stage.round if self.opening else None, self.ready.labels.workload


@dataclass
class _Second:
    tokens: int = 0
    in_flight: int = 0
    longest_wait_s: float = 0.0
    gaps: GapTally = field(default_factory=GapTally)
    watched_gaps: GapTally = field(default_factory=GapTally)


class Recorder:
    def __init__(
        self, environment: Environment, setup: Setup, report: Callable[[Report], None], origin: float, store_text: bool
    ) -> None:
        self.origin = origin
        self.last_end = origin  # of a request in its stage's own phase
        self.stalls = Stalls()
        self.census: Callable[[], tuple[int, int]] = lambda: (0, 0)  # users, and requests held back
        self._environment, self._setup, self._report, self._store_text = environment, setup, report, store_text
        self._flights: set[Flight] = set()
        self._lines: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._encoder = msgspec.json.Encoder()
        self._seconds: defaultdict[tuple[Phase, int | None, str], _Second] = defaultdict(_Second)
        self._pulse = Pulse()
        self._process = psutil.Process()
        self._lags_s: list[float] = []
        self._ticked, self._cpu_s = time.monotonic(), time.process_time()
        self._clockwork = gevent.spawn(self._keep_time)

    def begin(self, flight: Flight) -> None:
        self._flights.add(flight)

    def end(self, flight: Flight) -> None:
        if flight not in self._flights:
            return
        self._flights.remove(flight)
        call = flight.ready.call
        call.cut()
        reply, timing = call.reply, call.timing
        opening = flight.opening
        if reply.status == "cut" and call.sent is None:
            if opening:
                self.never_sent(flight.ready.labels, flight.ready.user, flight.due, opening, flight.held_s)
            return
        if opening and not opening.stage.requests:  # it may have left just after a boundary
            flight.phase = "measure" if opening.owes(flight.due) else opening.phase_at(timing.sent)
        record = self._record(flight)
        self._add_record(record)
        log_request(self._environment, record, self._setup.preflight.server.simulated)
        second = self._seconds[flight.group]
        second.tokens += reply.output_tokens - flight.counted_tokens
        if reply.status != "error":
            second.gaps.add(timing.chunk_times, timing.merged_chunks)
            if timing.watched:
                second.watched_gaps.add(timing.chunk_times, timing.merged_chunks)
        if not opening or flight.phase == opening.stage.phase:
            self.last_end = max(self.last_end, timing.sent + record.elapsed_s)
        self._pulse.ended[flight.phase] = self._pulse.ended.get(flight.phase, 0) + 1
        self._pulse.errors += reply.status == "error"

    def never_sent(self, labels: Labels, user: int, due: float, opening: Opening, held_s: float) -> None:
        """If it was due in the measured window, it must not vanish. `held_s` is what `max_in_flight` caused."""
        if not opening.owes(due):
            return
        setup, end = self._setup, opening.owed_until
        record = Record(
            cell=setup.cell,
            attempt=setup.attempt,
            phase="measure",
            worker=setup.worker,
            user=user,
            request_id=f"{labels.conversation}-{labels.turn}-unsent",
            status="cut",
            start_s=round(end - self.origin, 6),
            lag_s=round(end - due, 6),
            held_s=round(min(held_s, end - due), 6),
            elapsed_s=0.0,
            **labels._asdict(),
        )
        self._add_record(record)

    def cut_all(self) -> None:
        flights = list(self._flights)
        for flight in flights:  # at one moment, before the slower work of recording them
            flight.ready.call.cut()
        for flight in flights:
            self.end(flight)

    def flush(self) -> None:
        lines = {name: bytes(buffer) for name, buffer in self._lines.items()}
        self._lines.clear()
        self._report(Batch(lines, self._pulse))

    def close(self) -> None:
        self._clockwork.kill()
        self.tick()
        self.flush()

    def tick(self) -> None:
        """Write the Traffic and Health rows for the time since the last call."""
        now, cpu_s = time.monotonic(), time.process_time()
        for flight in self._flights:
            call = flight.ready.call
            if call.sent is not None:
                second, tokens = self._seconds[flight.group], call.tokens
                second.in_flight += 1
                second.tokens += tokens - flight.counted_tokens
                flight.counted_tokens = tokens
                if not tokens:
                    second.longest_wait_s = max(second.longest_wait_s, now - call.sent)
        setup, t_s, span_s = self._setup, round(now - self.origin, 6), round(now - self._ticked, 6)
        for (phase, number, workload), second in self._seconds.items():
            traffic = Traffic(
                t_s=t_s,
                span_s=span_s,
                cell=setup.cell,
                attempt=setup.attempt,
                worker=setup.worker,
                phase=phase,
                round=number,
                workload=workload,
                tokens=second.tokens,
                in_flight=second.in_flight,
                longest_wait_s=round(second.longest_wait_s, 6),
                gaps=second.gaps.total(),
                watched_gaps=second.watched_gaps.total(),
            )
            self._add("traffic.jsonl", traffic)
        users, held = self.census()
        lags_s = self._lags_s or [0.0]
        health = Health(
            t_s=t_s,
            span_s=span_s,
            cell=setup.cell,
            attempt=setup.attempt,
            worker=setup.worker,
            users=users,
            held=held,
            cpu_s=round(cpu_s - self._cpu_s, 6),
            loop_lag_s=round(max(lags_s), 6),
            mean_loop_lag_s=round(sum(lags_s) / len(lags_s), 6),
            memory_bytes=self._process.memory_info().rss,
        )
        self._add("workers.jsonl", health)
        seconds = self._seconds.values()
        self._pulse.tokens += sum(second.tokens for second in seconds)
        self._pulse.in_flight = sum(second.in_flight for second in seconds)
        self._pulse.longest_wait_s = max((second.longest_wait_s for second in seconds), default=0.0)
        self._seconds.clear()
        self._lags_s, self._ticked, self._cpu_s = [], now, cpu_s

    def _keep_time(self) -> None:
        flushed = time.monotonic()
        while True:
            before = time.monotonic()
            gevent.sleep(_PROBE_S)
            now = time.monotonic()
            self.stalls.beat()
            self._lags_s.append(max(0.0, now - before - _PROBE_S))
            if now - self._ticked >= 1 - _PROBE_S / 2:
                self.tick()
            if now - flushed >= _BATCH_S:
                flushed = now
                self.flush()

    def _add_record(self, record: Record) -> None:
        for name in _ECHOES:
            if value := getattr(record, name):
                setattr(record, name, redact_echo(value))
        self._add("requests.jsonl", record)

    def _add(self, name: str, row: Record | Traffic | Health) -> None:
        self._encoder.encode_into(row, self._lines[name], -1)
        self._lines[name] += b"\n"

    def _record(self, flight: Flight) -> Record:
        call, turn, labels, request_id, user = flight.ready
        return record_of(
            turn,
            call.reply,
            call.timing,
            origin=self.origin,
            due=flight.due,
            window=flight.opening.window if flight.opening else None,
            cell=self._setup.cell,
            attempt=self._setup.attempt,
            phase=flight.phase,
            round=flight.group[1],
            worker=self._setup.worker,
            user=user,
            request_id=request_id,
            held_s=round(flight.held_s, 6),
            messages=[*turn.messages, call.reply.message] if self._store_text else None,
            **labels._asdict(),
        )
