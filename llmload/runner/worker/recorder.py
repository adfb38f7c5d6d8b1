"""Turns a worker's requests into the rows of the run folder, and sends them to the master in batches."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gevent
import msgspec
from msgspec.structs import replace

from llmload.errors import cause_of
from llmload.model.gaps import GapTally
from llmload.model.rows import Health, Phase, Record, Traffic
from llmload.model.turn import Reply, Timing, Turn
from llmload.runner.load.model import LoadModel
from llmload.runner.messages import Batch, Broken, Remark, Setup, Totals
from llmload.runner.pauses import Stalls
from llmload.runner.worker.backlog import Backlog
from llmload.runner.worker.host import Host
from llmload.runner.worker.prefixes import Prefixes
from llmload.runner.worker.request import Request
from llmload.secrets import redact_echo
from llmload.store.records import record_of

_PROBE_S = 0.05
_BATCH_S = 0.25
_LONGEST_DELAY_S = 0.55  # of a record. With the two above, it is what a kill can lose
_MOST_COPIED_MESSAGES = 32
_HARMLESS = ("scaled_down", "scripted_calls", "sessions_read", "data_read")  # of the notes that workloads make
_ECHOES = ("model", "error", "finish_reason", "replica", "tags", "messages")  # fields that can hold a server's text


@dataclass
class _Second:
    tokens: int = 0
    in_flight: int = 0
    longest_wait_s: float = 0.0
    gaps: GapTally = field(default_factory=GapTally)
    watched_gaps: GapTally = field(default_factory=GapTally)


class Recorder:
    """A scenario's records are made in spare time, so that their users can first send their next requests."""

    def __init__(
        self,
        setup: Setup,
        model: LoadModel,
        host: Host,
        count: Callable[[], tuple[int, int]],
        attend: Callable[[], None],
    ) -> None:
        """`count` gives the users, and the requests that are held back. `attend` is the client's."""
        self._setup, self._model, self._host, self._clock, self._count = setup, model, host, host.clock, count
        self.last_end = self._clock.origin  # of a request in its stage's own phase
        self.stalls = Stalls(self._clock)
        self._row_fields: dict[str, Any] = {"cell": setup.cell, "attempt": setup.attempt, "worker": setup.worker}
        self._in_flight: dict[Request, gevent.Greenlet] = {}  # with the user or sub-agent that sent it
        self._backlog = Backlog(self._clock, attend)
        self._prefixes = Prefixes(setup.run_id, setup.workers, setup.preflight.vocabulary.user_overhead)
        self._lines: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._encoder = msgspec.json.Encoder()
        self._seconds: defaultdict[tuple[Phase, int | None, str], _Second] = defaultdict(_Second)
        self._totals = Totals()
        self._noted: set[tuple[str, str]] = set()
        self._tallies: Counter[tuple[str, str]] = Counter()
        self._lags_s: list[float] = []
        self._ticked, self._cpu_s = self._clock.now(), host.usage().cpu_s
        self._ticker = gevent.spawn(self._tick_each_second)

    def note(self, kind: str, text: str) -> None:
        if (kind, text) not in self._noted:
            self._noted.add((kind, text))
            self._host.report(Remark(kind, "info" if kind in _HARMLESS else "warning", text))

    def tally(self, kind: str, text: str) -> None:
        self._tallies[kind, text] += 1

    def note_retry_at(self, moment: float) -> None:
        self._totals.retry_at_s = max(self._totals.retry_at_s, moment - self._clock.origin)

    def begin(self, request: Request) -> None:
        self._in_flight[request] = gevent.getcurrent()

    def end(self, request: Request) -> None:
        if request not in self._in_flight:
            return
        sender = self._in_flight.pop(request)
        call, active = request.call, request.active
        call.cut()
        reply, timing = call.reply, call.timing
        if reply.status == "cut" and call.sent is None:
            self.never_sent(request)
            return
        if active and not active.stage.requests:  # it may have left just after a boundary
            request.phase = self._model.phase(active, request.due, timing.sent)
        self._second_of(request).tokens += reply.output_tokens - request.counted_tokens
        if not self._model.scenario.workload:  # a locustfile's listeners expect the event in the user's own greenlet
            self._record(sender, request, reply)
        elif copies := _copies(request.turn, reply):
            request.turn, reply = copies
            self._backlog.add(partial(self._record_or_fail, sender, request, reply))
        else:
            self._backlog.add(partial(self._record_or_fail, sender, request, reply))
            self._backlog.catch_up()

    def never_sent(self, request: Request) -> None:
        """If it was due in the measured window, it must not vanish."""
        if not request.active or not self._model.owes(request.active, request.due):
            return
        end = request.active.owed_until
        record = Record(
            phase="measure",
            request_id=f"{request.conversation}-{request.turn_number}-unsent",
            status="cut",
            start_s=round(end - self._clock.origin, 6),
            lag_s=round(end - request.due, 6),
            held_s=round(min(request.held_s, end - request.due), 6),
            elapsed_s=0.0,
            **self._labels(request),
        )
        self._add_record(record)

    def cut_all(self) -> None:
        requests = list(self._in_flight)
        for request in requests:  # at one moment, before the slower work of recording them
            request.call.cut()
        for request in requests:
            self.end(request)
        self._backlog.catch_up()

    def flush(self) -> None:
        """Sends all that has ended."""
        self._backlog.catch_up()
        self._send_batch()

    def close(self) -> None:
        self._ticker.kill()
        self._tick()
        self.flush()
        for (kind, text), times in self._tallies.items():
            self._host.report(Remark(kind, "warning", text, times))

    def _record_or_fail(self, sender: gevent.Greenlet, request: Request, reply: Reply) -> None:
        try:
            self._record(sender, request, reply)
        except Exception as error:  # such as a tag that JSON can't hold
            self._host.report(Broken(f"a workload failed: {cause_of(error)}"))

    def _record(self, sender: gevent.Greenlet, request: Request, reply: Reply) -> None:
        timing, active = request.call.timing, request.active
        record = record_of(
            request.turn,
            reply,
            timing,
            origin=self._clock.origin,
            due=request.due,
            window=active.window if active else None,
            phase=request.phase,
            round=request.round,
            request_id=request.id,
            held_s=round(request.held_s, 6),
            prefix=self._prefix(sender, request, reply, timing),
            messages=[*request.turn.messages, reply.message] if self._model.scenario.store_text else None,
            **self._labels(request),
        )
        self._add_record(record)
        second = self._second_of(request)
        if reply.status == "error":
            self._totals.errors += 1
        else:
            second.gaps.add(timing.chunk_times, timing.merged_chunks)
            if timing.watched:
                second.watched_gaps.add(timing.chunk_times, timing.merged_chunks)
        if not active or request.phase == active.stage.phase:
            self.last_end = max(self.last_end, timing.sent + record.elapsed_s)
        self._totals.ended[request.phase] = self._totals.ended.get(request.phase, 0) + 1
        self._host.show_request(record, self._setup.preflight.server.simulated)

    def _send_batch(self) -> None:
        lines = {name: bytes(buffer) for name, buffer in self._lines.items()}
        self._lines.clear()
        self._host.report(Batch(lines, self._totals))

    def _tick(self) -> None:
        """Write the Traffic and Health rows for the time since the last call."""
        now, (cpu_s, memory_bytes) = self._clock.now(), self._host.usage()
        for request in self._in_flight:
            call = request.call
            if call.sent is not None:
                second, tokens = self._second_of(request), call.tokens
                second.in_flight += 1
                second.tokens += tokens - request.counted_tokens
                request.counted_tokens = tokens
                if not tokens:
                    second.longest_wait_s = max(second.longest_wait_s, now - call.sent)
        common: dict[str, Any] = dict(self._row_fields, t_s=self._clock.now_s(), span_s=round(now - self._ticked, 6))
        for (phase, number, workload), second in self._seconds.items():
            traffic = Traffic(
                **common,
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
        users, held = self._count()
        lags_s = self._lags_s or [0.0]
        health = Health(
            **common,
            users=users,
            held=held,
            cpu_s=round(cpu_s - self._cpu_s, 6),
            loop_lag_s=round(max(lags_s), 6),
            mean_loop_lag_s=round(sum(lags_s) / len(lags_s), 6),
            memory_bytes=memory_bytes,
        )
        self._add("workers.jsonl", health)
        seconds = self._seconds.values()
        self._totals.in_flight = sum(second.in_flight for second in seconds)
        self._totals.longest_wait_s = max((second.longest_wait_s for second in seconds), default=0.0)
        silent = self._totals.in_flight and not any(second.tokens for second in seconds)
        self._totals.silent_s = self._totals.silent_s + now - self._ticked if silent else 0.0
        self._seconds.clear()
        self._lags_s, self._ticked, self._cpu_s = [], now, cpu_s

    def _tick_each_second(self) -> None:
        flushed = self._clock.now()
        while True:
            before = self._clock.now()
            self._clock.sleep(_PROBE_S)
            now = self._clock.now()
            self.stalls.mark_running()
            self._lags_s.append(max(0.0, now - before - _PROBE_S))
            self._backlog.catch_up(added_before=now - _LONGEST_DELAY_S)
            if self._clock.now() - self._ticked >= 1 - _PROBE_S / 2:
                self._tick()
            if now - flushed >= _BATCH_S:
                flushed = now
                self._send_batch()

    def _prefix(self, sender: gevent.Greenlet, request: Request, reply: Reply, timing: Timing) -> str | None:
        if not reply.output_tokens:  # nothing says that the server computed the prompt
            return None
        # Reasoning stands between the prompt and the answer in the cache, and a later prompt leaves it out.
        reasoned = timing.answer_time and timing.chunk_times and timing.answer_time > timing.chunk_times[0]
        comes_back = reply.ok and (reply.text or reply.tool_calls) and not reasoned
        return self._prefixes.describe(sender, request.model, request.turn, reply.message if comes_back else None)

    def _add_record(self, record: Record) -> None:
        for name in _ECHOES:
            if value := getattr(record, name):
                setattr(record, name, redact_echo(value))
        self._add("requests.jsonl", record)

    def _add(self, name: str, row: Record | Traffic | Health) -> None:
        self._encoder.encode_into(row, self._lines[name], -1)
        self._lines[name] += b"\n"

    def _second_of(self, request: Request) -> _Second:
        return self._seconds[request.phase, request.round, request.workload]

    def _labels(self, request: Request) -> dict[str, Any]:
        return self._row_fields | {
            "user": request.user,
            "workload": request.workload,
            "conversation": request.conversation,
            "parent": request.parent,
            "turn": request.turn_number,
            "model": request.model,
        }


def _copies(turn: Turn, reply: Reply) -> tuple[Turn, Reply] | None:
    """A workload may change its own once it runs again. None if to copy them would take as long as to record them."""
    if turn.tools or reply.tool_calls or len(turn.messages) > _MOST_COPIED_MESSAGES:
        return None
    turn = replace(turn, messages=_copy(turn.messages), extra_body=_copy(turn.extra_body), tags=dict(turn.tags))
    return turn, replace(reply, tool_calls=[])


def _copy(value: Any) -> Any:
    """Several times faster than `deepcopy`."""
    if isinstance(value, dict):
        return {key: item if isinstance(item, str) else _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value
