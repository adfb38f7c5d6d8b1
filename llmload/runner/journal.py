"""The master's pen: it writes events and workers' rows to the run folder, and has the plugins sampled."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import gevent
import msgspec
from gevent.lock import Semaphore

from llmload.hooks import Moment
from llmload.model.rows import Boundary, CellEnded, Event, Note, Phase, Sample, Severity
from llmload.model.settings import Target
from llmload.runner.sampling import Gap, Sampling
from llmload.runner.sidecar import Sidecar
from llmload.secrets import redact
from llmload.store.writer import Writer

Outcome = Literal["finished", "stopped", "aborted", "failed"]

_MOST_NOTES = 100  # in a cell


class Span(NamedTuple):
    phase: Phase
    round: int | None = None


class Journal:
    def __init__(self, writer: Writer, origin: float, samplers: Sidecar, on_failure: Callable[[str], None]) -> None:
        self.writer, self.origin = writer, origin
        self.cell: int | None = None
        self.attempt = 1
        self.span: Span | None = None
        self.tallies: Counter[tuple[str, str]] = Counter()
        self.failure: str | None = None
        self._samplers, self._on_failure = samplers, on_failure
        self._target = Target()
        self._sampling: Sampling | None = None
        self._rows: Counter[str] = Counter()  # of this attempt, by file
        self._notes: set[tuple[str, str]] = set()
        self._sample_lock = Semaphore()
        self._ticker = gevent.spawn(self._sample_each_second)

    def now_s(self) -> float:
        return round(time.monotonic() - self.origin, 6)

    def append(self, name: str, lines: bytes) -> None:
        try:
            self.writer.append(name, lines)
            self._rows[name] += lines.count(b"\n")
        except OSError as error:
            if not self.failure:
                self.failure = f"{self.writer.folder / name} could not be written: {error.strerror}"
                self._on_failure(self.failure)

    def event(self, event: Event) -> None:
        self.append("events.jsonl", msgspec.json.encode(event) + b"\n")

    def note(self, kind: str, text: str, severity: Severity = "warning") -> None:
        if (kind, text) not in self._notes and len(self._notes) < _MOST_NOTES:
            self._notes.add((kind, text))
            cell, attempt = self.cell, self.attempt
            self.event(
                Note(t_s=self.now_s(), cell=cell, attempt=attempt, kind=kind, severity=severity, text=redact(text))
            )

    def note_on_run(self, kind: str, text: str, severity: Severity) -> None:
        self.event(Note(t_s=self.now_s(), kind=kind, severity=severity, text=redact(text)))

    def enter_cell(self, cell: int, attempt: int) -> None:
        self.cell, self.attempt = cell, attempt
        self._notes.clear()
        self._rows.clear()

    def leave_cell(self, outcome: Outcome, reason: str | None) -> None:
        assert self.cell is not None
        for (kind, text), times in self.tallies.items():
            self.note(kind, f"{text.removesuffix('.')} ({'once' if times == 1 else f'{times:,} times'}).")
        self.tallies.clear()
        if self._sampling and not self._sampling.gap:
            self._sample_lock.wait()  # for a sample that is being taken
        if self._sampling and self._sampling.gap:
            self._note_gap(self._sampling.gap)
        rows = {name: count for name, count in self._rows.items() if name != "events.jsonl"}
        self.event(
            CellEnded(t_s=self.now_s(), cell=self.cell, attempt=self.attempt, outcome=outcome, reason=reason, rows=rows)
        )
        self.cell, self.span, self._sampling = None, None, None

    def start_sampling(self, target: Target, plugins: dict[str, Any]) -> None:
        self._target = target
        self._sampling = Sampling(self._samplers, plugins, self.now_s(), self._blame)
        with self._sample_lock:
            # Samplers know cells but not attempts, and between two of those the server may have restarted or moved.
            self._sampling.start(afresh=self.attempt > 1)

    def open(self, span: Span, t_s: float, idle: bool = True) -> None:
        """An idle span's first sample is taken beforehand, by `sample`."""
        self.span = span
        self._boundary(span, "start", t_s, idle)
        if not idle:
            self.sample(span, "start", idle)

    def close(self, t_s: float, idle: bool = True) -> None:
        if span := self.span:
            self.span = None
            self._boundary(span, "end", t_s, idle)
            self.sample(span, "end", idle)

    def flow_into(self, phase: Phase, t_s: float) -> None:
        self.close(t_s, idle=False)
        self.open(Span(phase), t_s, idle=False)

    def sample(self, span: Span, edge: Literal["start", "end"] | None, idle: bool) -> None:
        if edge and self._sampling and self._sampling.gap and self._sample_lock.locked():
            return  # the test does not wait for samplers that are being started again
        # Samplers may store increments, so a sample that is taken is stored even if the caller is killed meanwhile.
        gevent.spawn(self._sample, span, edge, idle).get()

    def stop(self) -> None:
        self._ticker.kill()
        self.writer.close()

    def _sample(self, span: Span, edge: Literal["start", "end"] | None, idle: bool) -> None:
        with self._sample_lock:
            sampling = self._sampling
            if self.cell is None or sampling is None or (edge is None and span != self.span):
                return
            when: dict[str, Any] = {"t_s": self.now_s(), "cell": self.cell, "edge": edge, **span._asdict()}
            gap = sampling.gap
            samples = sampling.sample(Moment(idle=idle, target=self._target, folder=self.writer.folder, **when))
            if samples is None or sampling is not self._sampling:  # a cell's rows all come before its end
                return
            if gap:
                self._note_gap(gap)
            for plugin, values in samples.items():
                row = Sample(attempt=self.attempt, values=dict(values), **when)
                self.append(f"samples-{plugin}.jsonl", msgspec.json.encode(row) + b"\n")

    def _sample_each_second(self) -> None:
        while True:
            gevent.sleep(1 - self.now_s() % 1)
            if self.span:
                self.sample(self.span, None, idle=False)

    def _boundary(self, span: Span, edge: Literal["start", "end"], t_s: float, idle: bool) -> None:
        assert self.cell is not None
        self.event(
            Boundary(t_s=round(t_s, 6), cell=self.cell, attempt=self.attempt, edge=edge, idle=idle, **span._asdict())
        )

    def _blame(self, plugin: str, cause: str) -> None:
        self.note("plugin_failed", f"The plugin {plugin} failed while sampling: {cause}")

    def _note_gap(self, gap: Gap) -> None:
        until_s = self.now_s()
        text = f"The plugins took no samples for {until_s - gap.since_s:,.1f} s, from {gap.since_s:,.1f} s into the run"
        self.event(
            Note(
                t_s=until_s,
                cell=self.cell,
                attempt=self.attempt,
                kind="sampler_gap",
                severity="warning",
                text=redact(f"{text} (the sampler: {gap.cause})."),
                unsampled_since_s=gap.since_s,
            )
        )
