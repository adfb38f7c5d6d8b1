"""The times that have no readings, each named once, by its cause: a restart, or metrics that were out of reach."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from llmload.hooks import CellData, Doubt, Slice, Span, quantity

from .sampler import AFRESH, RESET

RESTART, GAP = "server_reset", "metrics_gap"
_UNSAMPLED = "sampler_gap"  # which the core names

_NOTICEABLE = 0.1  # of a slice's time
_LATE_S = 2.5  # readings are due each second
_LONG_S = 10.0  # worth a warning, however long the cell is
_LISTED = 5


class Hole(NamedTuple):
    """From one good reading to the next."""

    span: Span
    kind: str
    failures: Counter[str]  # of the readings in it, by cause
    resets: int
    warns: bool


def holes_of(cell: CellData, interval_s: float) -> list[Hole]:
    samples, spans = cell.samples, cell.measured.spans
    t_s, good = samples["t_s"], np.flatnonzero(np.isfinite(samples["span_s"]))
    if not len(good):
        return []
    lost, afresh = samples["lost"], np.isfinite(samples[AFRESH])
    first_s = min(t_s[0], spans[0].start_s if spans else np.inf)
    last_s = max(t_s[-1], spans[-1].end_s if spans else 0)
    rows, edges_s = np.concatenate([[-1], good, [len(t_s)]]), np.concatenate([[first_s], t_s[good], [last_s]])
    holes = []
    for place in np.flatnonzero((np.diff(rows) > 1) | (np.diff(edges_s) > _LATE_S + 2 * interval_s)):
        before, after = rows[place : place + 2]
        span, failures = Span(*edges_s[place : place + 2].tolist()), Counter(lost[before + 1 : after])
        resets = failures.pop(RESET, 0)
        is_new_sampler = not failures and before >= 0 and after < len(t_s) and afresh[after]
        served_s = span.end_s - span.start_s - sum(_shared_s(span, outage) for outage in cell.outages)
        kind = RESTART if resets else _UNSAMPLED if is_new_sampler else GAP
        holes.append(Hole(span, kind, failures, resets, bool(resets or (failures and served_s >= _LONG_S))))
    return holes


def doubts(cell: CellData, interval_s: float) -> Iterator[Doubt]:
    holes = holes_of(cell, interval_s)
    starts_s = [hole.span.start_s for hole in holes]
    scopes: dict[str, set[str]] = {RESTART: set(), GAP: set()}
    named = {place for place, hole in enumerate(holes) if hole.warns}
    for scope, part in cell.slices.items() if holes else ():
        unread_s = defaultdict[int, float](float)
        for start_s, end_s in _unread(part, interval_s):
            if holes[place := max(bisect_right(starts_s, (start_s + end_s) / 2) - 1, 0)].kind != _UNSAMPLED:
                unread_s[place] += end_s - start_s
        if sum(unread_s.values()) > _NOTICEABLE * part.window_s:
            for place in unread_s:
                named.add(place)
                scopes[holes[place].kind].add(scope)
    for kind, text_of in (RESTART, _restart_text), (GAP, _gap_text):
        if own := [holes[place] for place in sorted(named) if holes[place].kind == kind]:
            warns = any(hole.warns for hole in own)
            yield Doubt(kind, text_of(own), ["samples"], scopes=scopes[kind], transient=True, warns=warns)


def _unread(data: Slice, interval_s: float) -> Iterator[Span]:
    for (start_s, end_s), samples in zip(data.spans, data.samples, strict=False):
        t_s, good = samples["t_s"], np.isfinite(samples["span_s"])
        edges_s = np.concatenate([[start_s], np.clip(t_s[good], start_s, end_s), [end_s]])
        failures, gaps_s = np.diff(np.searchsorted(t_s[~good], edges_s)), np.diff(edges_s)
        for place in np.flatnonzero((gaps_s > _LATE_S + 2 * interval_s) | (failures > 1)):
            yield Span(*edges_s[place : place + 2].tolist())


def _restart_text(holes: Sequence[Hole]) -> str:
    resets = sum(hole.resets for hole in holes)
    return (
        f"The server's counters started again {'once' if resets == 1 else f'{resets} times'}: it restarted, or its"
        f" replicas changed. There are no readings {_times(holes)}. Totals across that are unknown; rates leave it out."
    )


def _gap_text(holes: Sequence[Hole]) -> str:
    missed = quantity(sum(hole.span.end_s - hole.span.start_s for hole in holes), "s")
    failures = sum((hole.failures for hole in holes), Counter[str]())
    cause = f" ({failures.most_common(1)[0][0]})" if failures else ""
    return f"The server's metrics were not read for {missed}, {_times(holes)}{cause}. Its figures cover only the rest."


def _times(holes: Sequence[Hole]) -> str:
    listed = ", ".join(f"from {hole.span.start_s:,.1f} s to {hole.span.end_s:,.1f} s" for hole in holes[:_LISTED])
    return f"{listed} of the run" + (f", and {len(holes) - _LISTED:,} more" if len(holes) > _LISTED else "")


def _shared_s(one: Span, other: Span) -> float:
    return max(0, min(one.end_s, other.end_s) - max(one.start_s, other.start_s))
