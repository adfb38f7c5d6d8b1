"""A long cell over time: its figures by window, whether they drift, and when the server was out."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmload.hooks import (
    CellData,
    Chart,
    Column,
    Columns,
    Declaration,
    Finding,
    Mark,
    Section,
    Series,
    Slice,
    Span,
    Table,
    counted,
    hookimpl,
    quantity,
)

_COLUMNS = {
    "output_tok_s": Column("Output throughput", "tok/s"),
    "requests_per_s": Column("Request rate", "req/s"),
    "concurrency": Column("In flight", "requests"),
    "error_rate": Column("Error rate", "share"),
    "ttft_s.p50": Column("TTFT p50", "s"),
    "ttft_s.p99": Column("TTFT p99", "s"),
    "tpot_s.p50": Column("TPOT p50", "s"),
    "e2e_s.p50": Column("E2E p50", "s"),
    "input_tokens.mean": Column("Input mean", "tokens"),
}
# Which way is worse, and the least change that matters, besides a factor of _DRIFT.
_WATCHED = {
    "ttft_s.p50": (1, 0.005),
    "ttft_s.p99": (1, 0.05),
    "tpot_s.p50": (1, 0.0005),
    "e2e_s.p50": (1, 0.01),
    "output_tok_s": (-1, 0),
    "error_rate": (1, 0.005),
}
_DRIFT = 1.15
_LEAST_WINDOWS = 8
_SILENCE_S = 5.0
_LISTED = 10


@hookimpl
def declare() -> Declaration:
    reads = ("ttft_s", "tpot_s", "e2e_s", "input_tokens")
    return Declaration(reads=reads, findings=("drift", "outage"), tab="Tokens")


@hookimpl
def analyse_cell(cell: CellData) -> Section | None:
    windows = [part for scope, part in cell.parts.items() if scope.startswith("window.")]
    outages = _outages(cell)
    findings = [*_drift(_steady(windows, outages)), *_outage(outages, cell)]
    tables, charts = [], []
    if outages:
        columns = [Column("Start", "s"), Column("End", "s"), Column("Length", "s")]
        tables.append(Table("Outages", columns, [[start, end, end - start] for start, end in outages], detail=True))
    if len(windows) >= _LEAST_WINDOWS or (windows[1:] and cell.measured.settings.get("load", {}).get("window")):
        edges = [(window.spans[0].start_s, window.spans[-1].end_s) for window in windows]
        rows = [
            [*edge, len(window.requests), *(window.metrics[path] for path in _COLUMNS)]
            for edge, window in zip(edges, windows, strict=True)
        ]
        columns = [Column("From", "s"), Column("To", "s"), Column("Requests"), *_COLUMNS.values()]
        tables.append(Table("By time window", columns, rows, detail=True, export="windows"))
        marks = [Mark("Outage", *outage) for outage in outages[:_LISTED]]
        for path in ("tpot_s.p50", "error_rate"):
            if any(values := [window.metrics[path] for window in windows]):
                y = _COLUMNS[path]
                series = [Series(y.title, [(start + end) / 2 for start, end in edges], values)]
                charts.append(
                    Chart(f"{y.title} by window", "line", Column("Time", "s"), y, series, marks, timeline=True)
                )
    return Section("Over time", tables, charts, findings) if tables or findings else None


def _steady(windows: Sequence[Slice], outages: Sequence[Span]) -> list[Slice]:
    """Those in which we asked for the same load, and the server was there."""
    if not windows:
        return []
    settings = windows[0].settings
    load = settings.get("load", {})
    if settings.get("workload") and not (load.get("users") or load.get("rate")):
        return []  # a trace sets its own load
    ramp_s = load.get("ramp") or (load.get("users") or 0) / float(load.get("spawn_rate") or "inf")
    warmup_s = load.get("warmup") if isinstance(load.get("warmup"), int | float) else 0
    steady = [
        window
        for window in windows
        if len(window.requests)
        and window.spans[0].start_s >= windows[0].spans[0].start_s + ramp_s - warmup_s
        and not any(start < window.spans[-1].end_s and end > window.spans[0].start_s for start, end in outages)
    ]
    if settings.get("workload"):
        return steady
    # A locustfile's users come and go as its flags, its shape or the web UI say.
    users = [sum(rows["users"].min() for _, rows in window.workers.groups("worker")) for window in steady]
    usual = max(users, key=users.count, default=0)
    return [window for window, count in zip(steady, users, strict=True) if count == usual]


def _drift(windows: Sequence[Slice]) -> Iterator[Finding]:
    def moved(path: str, worse: int, least: float) -> str | None:
        values = np.array([window.metrics[path] for window in windows], float)
        values = values[np.isfinite(values)]
        if not drifts(values, worse, least):
            return None
        (early, late), column = _ends(values), _COLUMNS[path]
        verb = "rose" if worse > 0 else "fell"
        return f"{column.title} {verb} from {quantity(early, column.unit)} to {quantity(late, column.unit)}"

    if changes := [change for path, rule in _WATCHED.items() if (change := moved(path, *rule))]:
        length = quantity(windows[-1].spans[-1].end_s - windows[0].spans[0].start_s, "s")
        text = f"Over {length}, beyond what varies from window to window: {'; '.join(changes)}."
        if grew := moved("input_tokens.mean", 1, 0):
            text += f" The prompts grew too, which may be the cause ({grew}); load.start: steady evens that out."
        yield Finding("drift", "warning", text)


def drifts(values: NDArray[np.float64], worse: int, least: float = 0) -> bool:
    """Whether a figure, window by window, gets worse by enough to matter and by more than noise would make it."""
    if len(values) < _LEAST_WINDOWS:
        return False
    better, worst = _ends(values)[::worse]
    matters = worst >= better * _DRIFT and worst - better > least
    return matters and (_climbs(values * worse) or _steps_up(values * worse))


def _climbs(values: NDArray[np.float64]) -> bool:
    """A t-test on a line through the ranks, which one wild window can't tilt."""
    count, ordered = len(values), np.sort(values)
    ranks = (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right") - count) / 2
    time = np.arange(count) - (count - 1) / 2
    slope = time @ ranks / (time @ time)
    rest = ranks - slope * time
    # Slow spells outlast a window, so windows are worth less than independent ones. A short series understates that.
    alike = np.clip(rest[1:] @ rest[:-1] / (rest @ rest or 1) + 4 / count, 0, 0.9)
    error = np.sqrt(rest @ rest / (count - 2) / (time @ time) * (1 + alike) / (1 - alike))
    return bool(slope > error * (3.5 + 12 / count))


def _steps_up(values: NDArray[np.float64]) -> bool:
    """It moves at some point to a level well clear of all that came before, and stays there."""
    count = len(values)
    for split in np.unique(np.linspace(max(3, count // 5), count - max(3, count // 5), 50).astype(int)):
        before, after = values[:split], values[split:]
        if after.min() - before.max() > (before.std() + after.std()) * (1 + 16 / count):
            return True
    return False


def _ends(values: NDArray[np.float64]) -> tuple[float, float]:
    part = max(3, len(values) // 5)
    return float(np.median(values[:part])), float(np.median(values[-part:]))


def _outages(cell: CellData) -> list[Span]:
    requests = cell.requests.where(cell.requests["phase"] != "build")
    if not len(requests):
        return []
    merged: list[Span] = []
    for span in sorted([*_failing(requests), *_silent(cell.traffic, requests)]):
        if merged and span.start_s <= merged[-1].end_s + 1:
            span = Span(merged[-1].start_s, max(merged.pop().end_s, span.end_s))
        merged.append(span)
    return merged


def _failing(requests: Columns) -> Iterator[Span]:
    """From a failure to the next request that got through, where more failed in between than chance explains."""
    start_s, ends_s = requests["start_s"], requests["start_s"] + requests["elapsed_s"]
    alive = (requests["status"] == "ok") | np.isfinite(requests["ttft_s"])
    kinds, codes = requests.codes("error_kind")
    # A server that refuses a request is there to refuse it.
    refused = np.isin(codes, [code for code, kind in enumerate(kinds) if kind in ("http_400", "http_413", "http_429")])
    failed_s = np.sort(ends_s[(requests["status"] == "error") & ~refused])
    sent_s, busy_until_s = start_s[alive], np.maximum.accumulate(np.append(0, ends_s[alive]))
    after = np.searchsorted(sent_s, failed_s)
    idle = failed_s >= busy_until_s[after]
    spells, firsts, sizes = np.unique(after[idle], return_index=True, return_counts=True)
    chance = (len(spells) - 1) / (len(spells) + len(sent_s) or 1)
    for spell, first_s, size in zip(spells, failed_s[idle][firsts], sizes, strict=True):
        end_s = sent_s[spell] if spell < len(sent_s) else failed_s[-1]
        if size >= 3 and end_s - first_s >= 1 and len(spells) * chance ** (size - 1) < 0.001:
            yield Span(float(first_s), float(end_s))


def _silent(traffic: Columns, requests: Columns) -> Iterator[Span]:
    """No token for seconds on end, while a reply was under way or until a request failed. A long prefill is neither."""
    heard = traffic.where(traffic["tokens"] > 0)
    start_s, ends_s = requests["start_s"], requests["start_s"] + requests["elapsed_s"]
    if not len(heard):
        return
    order = np.argsort(heard["t_s"])
    lasts_s = heard["t_s"][order]
    nexts_s = np.append(lasts_s[1:] - heard["span_s"][order][1:], ends_s.max())
    usual_s = 3 * _median(requests["ttft_s"])
    long = nexts_s - lasts_s >= max(_SILENCE_S, usual_s)
    first_s = np.where(requests["status"] == "error", start_s, start_s + requests["ttft_s"])
    for last_s, next_s in zip(lasts_s[long], nexts_s[long], strict=True):
        waited = (np.minimum(ends_s, next_s) - np.maximum(first_s, last_s)) >= _SILENCE_S
        if waited.any():
            yield Span(float(max(last_s, first_s[waited].min())), float(min(next_s, ends_s[waited].max())))


def _median(values: NDArray[Any]) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else 0


def _outage(outages: Sequence[Span], cell: CellData) -> Iterator[Finding]:
    if outages:
        listed = [f"from {start:,.1f} s to {end:,.1f} s" for start, end in outages[:_LISTED]]
        listed += [f"and {len(outages) - _LISTED:,} more"] * (len(outages) > _LISTED)
        total = quantity(sum(end - start for start, end in outages), "s")
        text = (
            f"{counted(len(outages), 'outage')}, {total} in all, with nothing served: {', '.join(listed)} of the run."
        )
        ends_s = (cell.requests["start_s"] + cell.requests["elapsed_s"])[cell.requests["status"] == "ok"]
        back = (ends_s >= outages[-1].end_s).any()
        yield Finding("outage", "warning", text + ("" if back else " No request succeeded after that."))
