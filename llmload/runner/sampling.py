"""Keeps the plugins' samplers going through one cell, and starts their process again if it ends or hangs."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from llmload.hooks import Moment
from llmload.runner import aside
from llmload.runner.sidecar import Sidecar, SidecarError, SidecarTimeout

LONGEST_CALL_S = 150.0  # at an idle boundary, a sampler may wait for two of Prometheus's scrapes
_FIRST_PATIENCE_S = 10.0  # under load; it doubles with each time-out, for a sampler that is only slow
_LONGEST_BACKOFF_S = 30.0

Samples = dict[str, Mapping[str, float | str]]  # by plugin


class Gap(NamedTuple):
    since_s: float
    cause: str


class Sampling:
    def __init__(
        self, sidecar: Sidecar, plugins: dict[str, Any], now_s: float, on_failure: Callable[[str, str], None]
    ) -> None:
        self.gap: Gap | None = None  # until a sample is taken again
        self._sidecar, self._plugins, self._on_failure = sidecar, plugins, on_failure
        self._sampled_s = now_s
        self._patience_s, self._backoff_s, self._retry_at = _FIRST_PATIENCE_S, 0.0, 0.0

    def start(self, afresh: bool) -> None:
        """`afresh` drops the samplers of earlier cells, with all that they remember."""
        try:
            if afresh:
                self._sidecar.call_within(self._patience_s, aside.close_samplers)
            self._start_samplers()
        except SidecarError:  # it may have ended between cells, which loses nothing
            try:
                self._start_samplers()
            except SidecarError as error:
                self._open_gap(error)

    def sample(self, moment: Moment) -> Samples | None:
        """None if the samplers did not run."""
        if self.gap and time.monotonic() < self._retry_at:
            return None
        try:
            if self.gap:
                self._start_samplers()
            patience_s = LONGEST_CALL_S if moment.idle else self._patience_s
            samples, failures = self._sidecar.call_within(patience_s, aside.sample, moment)
        except SidecarError as error:
            self._open_gap(error)
            return None
        self._report(failures)
        self.gap, self._sampled_s = None, moment.t_s
        return samples

    def _start_samplers(self) -> None:
        patience_s = min(3 * self._patience_s, LONGEST_CALL_S)  # a new process has its imports to do
        self._report(self._sidecar.call_within(patience_s, aside.start_samplers, self._plugins))

    def _report(self, failures: dict[str, str]) -> None:
        for plugin, cause in failures.items():
            self._on_failure(plugin, cause)

    def _open_gap(self, error: SidecarError) -> None:
        self.gap = self.gap or Gap(self._sampled_s, str(error))
        self._retry_at = time.monotonic() + self._backoff_s
        self._backoff_s = min(2 * self._backoff_s or 1.0, _LONGEST_BACKOFF_S)
        if isinstance(error, SidecarTimeout):
            self._patience_s = min(2 * self._patience_s, LONGEST_CALL_S)
