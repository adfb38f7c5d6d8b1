"""Where the readings can't speak for the server: time that they do not cover, and a cache that changed its size."""

from collections.abc import Iterator

import numpy as np

from llmload.hooks import CellData, Columns, Doubt, Slice, quantity

from .reading import GAUGES

_NOTICEABLE = 0.1  # of a slice's time
_LATE_S = 2.5  # readings are due each second
_SAME_SIZE = 0.03  # a restart profiles the memory anew


def find(cell: CellData, scrape_interval_s: float) -> Iterator[Doubt]:
    if not np.isfinite(cell.samples["span_s"]).any():
        return
    parts = cell.slices
    unread_s = {scope: _unread_s(part, scrape_interval_s) for scope, part in parts.items()}
    if scopes := [scope for scope, part in parts.items() if unread_s[scope] > _NOTICEABLE * part.window_s]:
        missed = quantity(unread_s[cell.measured.scope] or max(unread_s.values()), "s")
        text = f"The server's metrics were not read for {missed} of the cell, so its figures cover only the rest."
        yield Doubt("metrics_gap", text, ["samples"], scopes=scopes, transient=True)
    for gauge in GAUGES:
        scopes = [scope for scope, part in parts.items() if _lacks(part, gauge)]
        if scopes and not np.isnan(cell.samples[gauge]).all():
            text = f"The server's metrics had no value for {gauge} in part of the cell."
            yield Doubt("metrics_gap", text, [f"server.{gauge}", "server.queued"], scopes=scopes, transient=True)
    if change := _resized(cell.samples):
        text = (
            f"The server's KV cache changed from {quantity(change[0])} to {quantity(change[1], 'tokens')} during the"
            " cell, so the figures are of two different servers."
        )
        scopes = [scope for scope, part in parts.items() if scope.kind == "cell" or any(map(_resized, part.samples))]
        yield Doubt("server_changed", text, ["load", "server.kv_capacity_tokens"], scopes=scopes)


def _resized(samples: Columns) -> tuple[float, float] | None:
    """The first size of the KV cache, and the one that differs most from it."""
    sizes = samples["kv_capacity"][np.isfinite(samples["kv_capacity"])]
    if not len(sizes) or np.ptp(sizes) <= _SAME_SIZE * sizes.max():
        return None
    return float(sizes[0]), float(sizes[np.abs(sizes - sizes[0]).argmax()])


def _lacks(data: Slice, gauge: str) -> bool:
    """Whether it is missing from readings that were otherwise good."""
    values = [samples[gauge][np.isfinite(samples["span_s"])] for samples in data.samples]
    return sum(np.isnan(each).sum() for each in values) > max(1, _NOTICEABLE * sum(map(len, values)))


def _unread_s(data: Slice, interval_s: float) -> float:
    unread_s = 0.0
    for (start_s, end_s), samples in zip(data.spans, data.samples, strict=False):
        t_s, good = samples["t_s"], np.isfinite(samples["span_s"])
        edges_s = np.concatenate([[start_s], np.clip(t_s[good], start_s, end_s), [end_s]])
        failures = np.diff(np.searchsorted(t_s[~good], edges_s))
        gaps_s = np.diff(edges_s)
        unread_s += float(gaps_s[(gaps_s > _LATE_S + 2 * interval_s) | (failures > 1)].sum())
    return unread_s
