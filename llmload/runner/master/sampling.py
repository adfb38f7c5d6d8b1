"""Has the plugins sampled, each second and at each boundary, and starts their process again if it ends or hangs."""

import time
from contextlib import suppress
from typing import Any, Literal

import gevent
import msgspec
from gevent.lock import Semaphore

from llmload.model.plugin import Moment
from llmload.model.rows import Note, Sample
from llmload.model.settings import Scenario
from llmload.runner.master.event_log import EventLog, PhaseName
from llmload.runner.master.sidecar import Sidecar, SidecarError, SidecarTimeout
from llmload.runner.master.sidecar_tasks import Samplers
from llmload.secrets import redact

LONGEST_CALL_S = 150.0  # at an idle boundary, a sampler may wait for two of Prometheus's scrapes
_FIRST_TIMEOUT_S = 10.0  # under load; it doubles with each time-out, for a sampler that is only slow
_LONGEST_BACKOFF_S = 30.0
_RECOVERED_S = 60.0  # a process that has worked for so long is started again at once, whatever came before

Edge = Literal["start", "end"] | None


class Sampling:
    """Of one cell."""

    def __init__(self, sidecar: Sidecar[Samplers], log: EventLog, scenario: Scenario, simulated: bool) -> None:
        self._sidecar, self._log, self._scenario, self._simulated = sidecar, log, scenario, simulated
        self._lock = Semaphore()
        self._ticker: gevent.Greenlet | None = None  # while the cell is being sampled
        self._gap: SidecarError | None = None  # why no sample has been taken since `_sampled_s`
        self._sampled_s = 0.0
        self._timeout_s, self._backoff_s, self._retry_at = _FIRST_TIMEOUT_S, 0.0, 0.0

    def start(self) -> None:
        self._sampled_s = self._log.clock.now_s()
        self._ticker = gevent.spawn(self._sample_each_second)
        try:
            # Samplers know cells but not attempts, and between two of those the server may have restarted or moved.
            with suppress(SidecarError):  # their process may have ended between cells, which loses nothing
                if self._log.attempt > 1:
                    self._sidecar.call(Samplers.close, within_s=self._timeout_s)
                self._start_samplers()
                return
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
            self._log.clock.sleep(1 - self._log.clock.now_s() % 1)
            if self._log.phase:
                self.sample(self._log.phase, None, idle=False)

    def _sample(self, name: PhaseName, edge: Edge, idle: bool) -> None:
        def is_due() -> bool:
            return self._ticker is not None and (edge is not None or name == self._log.phase)

        with self._lock:
            try:
                if self._gap:
                    if not is_due() or time.monotonic() < self._retry_at:
                        return
                    self._start_samplers()  # which takes seconds, so the sample's time is read after it
                if is_due():
                    self._take(name, edge, idle)
            except SidecarError as error:
                self._open_gap(error)

    def _take(self, name: PhaseName, edge: Edge, idle: bool) -> None:
        when: dict[str, Any] = self._log.stamp() | name._asdict() | {"edge": edge}
        attempt = when.pop("attempt")
        moment = Moment(
            idle=idle,
            target=self._scenario.target,
            folder=self._log.writer.folder,
            predicted=self._log.clock.virtual,
            simulated=self._simulated,
            managed=self._scenario.server is not None and not self._simulated,
            **when,
        )
        timeout_s = LONGEST_CALL_S if idle else self._timeout_s
        samples, failures = self._sidecar.call(Samplers.sample, moment, within_s=timeout_s)
        if self._ticker is None:  # a cell's rows all come before its end
            return
        self._note_failures(failures)
        self._close_gap()
        self._sampled_s = moment.t_s
        for plugin, values in samples.items():
            row = Sample(attempt=attempt, values=values, **when)
            self._log.append(f"samples-{plugin}.jsonl", msgspec.json.encode(row) + b"\n")

    def _start_samplers(self) -> None:
        timeout_s = min(3 * self._timeout_s, LONGEST_CALL_S)  # a new process has its imports to do
        self._note_failures(self._sidecar.call(Samplers.start, self._scenario.plugins, within_s=timeout_s))

    def _note_failures(self, failures: dict[str, str]) -> None:
        for plugin, cause in failures.items():
            self._log.note("plugin_failed", f"The plugin {plugin} failed while sampling: {cause}")

    def _open_gap(self, error: SidecarError) -> None:
        if time.monotonic() > self._retry_at + _RECOVERED_S and not self._gap:
            self._backoff_s = 0.0
        self._gap = self._gap or error
        self._retry_at = time.monotonic() + self._backoff_s
        self._backoff_s = min(max(2 * self._backoff_s, 1.0), _LONGEST_BACKOFF_S)
        if isinstance(error, SidecarTimeout):
            self._timeout_s = min(2 * self._timeout_s, LONGEST_CALL_S)

    def _close_gap(self) -> None:
        cause, self._gap = self._gap, None
        if cause:
            stamp, since_s = self._log.stamp(), self._sampled_s
            text = redact(
                f"The plugins took no samples for {stamp['t_s'] - since_s:,.1f} s, from {since_s:,.1f} s to "
                f"{stamp['t_s']:,.1f} s of the run (the sampler: {cause})."
            )
            self._log.event(Note(**stamp, kind="sampler_gap", severity="warning", text=text, unsampled_since_s=since_s))
