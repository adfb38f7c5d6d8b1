"""Has the plugins sampled, each second and at each boundary, and starts their process again if it ends or hangs."""

import time
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import gevent
import msgspec
from gevent.lock import Semaphore

from llmload.model.plugin import Moment
from llmload.model.rows import Note, Sample
from llmload.model.settings import Scenario
from llmload.runner.master.event_log import EventLog, PhaseName
from llmload.runner.master.sidecar import Sidecar, SidecarError, SidecarTimeout
from llmload.runner.master.sidecar_tasks import Samplers, Samples
from llmload.secrets import redact

LONGEST_CALL_S = 150.0  # at an idle boundary, a sampler may wait for two of Prometheus's scrapes
_FIRST_PATIENCE_S = 10.0  # under load; it doubles with each time-out, for a sampler that is only slow
_LONGEST_BACKOFF_S = 30.0

Edge = Literal["start", "end"] | None


class _Gap(NamedTuple):
    since_s: float
    cause: str


class Sampling:
    """Of one cell."""

    def __init__(self, sidecar: Sidecar[Samplers], log: EventLog, scenario: Scenario) -> None:
        self._sidecar, self._log, self._scenario = sidecar, log, scenario
        self._lock = Semaphore()
        self._ticker: gevent.Greenlet | None = None  # while the cell is being sampled
        self._gap: _Gap | None = None  # until a sample is taken again
        self._sampled_s = 0.0
        self._patience_s, self._backoff_s, self._retry_at = _FIRST_PATIENCE_S, 0.0, 0.0

    def start(self) -> None:
        self._sampled_s = self._log.clock.now_s()
        self._ticker = gevent.spawn(self._sample_each_second)
        try:
            # Samplers know cells but not attempts, and between two of those the server may have restarted or moved.
            with suppress(SidecarError):  # their process may have ended between cells, which loses nothing
                if self._log.attempt > 1:
                    self._sidecar.call_within(self._patience_s, Samplers.close)
                return self._start_samplers()
            self._start_samplers()
        except SidecarError as error:
            self._open_gap(error)

    def sample(self, name: PhaseName, edge: Edge, idle: bool) -> None:
        if edge and self._gap and self._lock.locked():
            return  # the test does not wait for samplers that are being started again
        # Samplers may store increments, so a sample that is taken is stored even if the caller is killed meanwhile.
        gevent.spawn(self._sample, name, edge, idle).get()

    def stop(self) -> None:
        if not self._gap:
            self._lock.wait()  # for a sample that is being taken
        ticker, self._ticker = self._ticker, None
        if ticker:
            ticker.kill()
        self._close_gap()

    def _sample_each_second(self) -> None:
        while True:
            gevent.sleep(1 - self._log.clock.now_s() % 1)
            if self._log.phase:
                self.sample(self._log.phase, None, idle=False)

    def _sample(self, name: PhaseName, edge: Edge, idle: bool) -> None:
        with self._lock:
            if not self._ticker or (edge is None and name != self._log.phase):
                return
            when: dict[str, Any] = self._log.stamp() | name._asdict() | {"edge": edge}
            attempt = when.pop("attempt")
            samples = self._take(
                Moment(idle=idle, target=self._scenario.target, folder=self._log.writer.folder, **when)
            )
            if samples is None or not self._ticker:  # a cell's rows all come before its end
                return
            self._close_gap()
            self._sampled_s = when["t_s"]
            for plugin, values in samples.items():
                row = Sample(attempt=attempt, values=values, **when)
                self._log.append(f"samples-{plugin}.jsonl", msgspec.json.encode(row) + b"\n")

    def _take(self, moment: Moment) -> Samples | None:
        """None if the samplers did not run."""
        if self._gap and time.monotonic() < self._retry_at:
            return None
        try:
            if self._gap:
                self._start_samplers()
            patience_s = LONGEST_CALL_S if moment.idle else self._patience_s
            samples, failures = self._sidecar.call_within(patience_s, Samplers.sample, moment)
        except SidecarError as error:
            self._open_gap(error)
            return None
        self._note_failures(failures)
        return samples

    def _start_samplers(self) -> None:
        patience_s = min(3 * self._patience_s, LONGEST_CALL_S)  # a new process has its imports to do
        self._note_failures(self._sidecar.call_within(patience_s, Samplers.start, self._scenario.plugins))

    def _note_failures(self, failures: dict[str, str]) -> None:
        for plugin, cause in failures.items():
            self._log.note("plugin_failed", f"The plugin {plugin} failed while sampling: {cause}")

    def _open_gap(self, error: SidecarError) -> None:
        self._gap = self._gap or _Gap(self._sampled_s, str(error))
        self._retry_at = time.monotonic() + self._backoff_s
        self._backoff_s = min(2 * self._backoff_s or 1.0, _LONGEST_BACKOFF_S)
        if isinstance(error, SidecarTimeout):
            self._patience_s = min(2 * self._patience_s, LONGEST_CALL_S)

    def _close_gap(self) -> None:
        gap, self._gap = self._gap, None
        if gap:
            stamp = self._log.stamp()
            text = redact(
                f"The plugins took no samples for {stamp['t_s'] - gap.since_s:,.1f} s, from {gap.since_s:,.1f} s into "
                f"the run (the sampler: {gap.cause})."
            )
            self._log.event(
                Note(**stamp, kind="sampler_gap", severity="warning", text=text, unsampled_since_s=gap.since_s)
            )
