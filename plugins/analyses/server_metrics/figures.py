"""The `server.*` metrics of a slice, from the stored samples, and the same figures over time."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from llmload.hooks import Columns, Metric, ServerMetrics, Slice, hookimpl

from ..common import Floats, finite
from . import capacity
from .reading import GAUGES, LATE, STORED
from .sampler import AFRESH, BALANCER, RESET
from .sources import ServerMetricsSettings

Figures = dict[str, float | None]

STEP_S = 5.0  # counters move in jumps, so a rate over one second says little
COUNTERS, HISTOGRAMS = ServerMetrics.COUNTERS, ServerMetrics.HISTOGRAMS
_QUANTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}
_BOTH = ("mean", "max")
_sampled = partial(Metric, sources=("load", "samples"))  # one that holds only if its time was sampled throughout
_BY_USE = ("samples", "input_tokens", "output_tokens")
_LEAST_INTERVALS = 10  # for a counter that is written once in each; it can then be off by a tenth

LEVELS_AND_RATES = (
    _sampled("server.running", "", None, "Requests running", _BOTH),
    _sampled("server.waiting", "", "lower", "Requests waiting", _BOTH),
    _sampled("server.deferred", "", "lower", "Of those, deferred", _BOTH),
    _sampled("server.kv_use", "share", None, "KV cache in use", _BOTH),
    _sampled("server.prompt_tok_s", "tok/s", "higher", "Prompt throughput", _BOTH),
    _sampled("server.output_tok_s", "tok/s", "higher", "Output throughput", _BOTH),
    _sampled("server.total_tok_s", "tok/s", "higher", "Total throughput", _BOTH),
    _sampled("server.preemptions_per_s", "/s", "lower", "Preemptions", _BOTH),
    _sampled("server.prefix_hit_rate", "share", "higher", "GPU prefix hit rate", _BOTH),
    _sampled("server.spec_acceptance", "share", "higher", "Speculative acceptance", _BOTH),
)
LATENCY_NAMES = {
    "server.queue_s": "queue time",
    "server.prefill_s": "prefill",
    "server.decode_s": "decode",
    "server.ttft_s": "TTFT",
    "server.tpot_s": "TPOT",
    "server.itl_s": "token gap",
    "server.e2e_s": "E2E",
}
LATENCY_STATS = ("mean", "peak", *_QUANTILES)
METRICS = (
    *LEVELS_AND_RATES,
    *(_sampled(name, "s", "lower", f"Server's {label}", LATENCY_STATS) for name, label in LATENCY_NAMES.items()),
    Metric("server.preemptions", "", "lower", "Preemptions", sources=("server.counted",)),
    Metric("server.kv_capacity_tokens", "tokens", None, "KV cache size", sources=("samples",)),
    Metric("server.kv_reported_tokens", "tokens", None, "KV cache size, as reported", sources=("samples",)),
    Metric("server.kv_estimated_tokens", "tokens", None, "KV cache size, by its use", sources=_BY_USE),
    Metric("server.engines", "", None, "Engines", sources=("samples",)),
    Metric("server.lower_tier", "", None, "Has a tier below RAM", sources=("samples",)),
    Metric("server.counter_interval_s", "s", None, "Time between a cache's reports", sources=()),
    _sampled("server.queued.samples", "", None, "Samples with a queue"),
    _sampled("server.queued.share", "share", "lower", "Time with a queue"),
    _sampled("server.queued.waiting", "", "lower", "Waiting, when any are"),
    _sampled("server.queued.running", "", None, "Running, while others wait"),
    _sampled("server.queued.kv_use", "share", None, "KV cache in use, while requests wait"),
    _sampled("server.queued.flat_share", "share", None, "Queue time with running at its highest"),
    _sampled("server.queued.no_room_share", "share", "lower", "Queue time with no KV room"),
    # Totals are given only where the counters ran on from edge to edge, so a hole between the edges does no harm.
    Metric("server.counted", "", None, "Server's counters", COUNTERS, sources=("load",)),
)

# Each is what some counters gained, over what another did.
_RATIOS = {
    "prompt_tok_s": (["prompt_tokens"], "span_s"),
    "output_tok_s": (["output_tokens"], "span_s"),
    "total_tok_s": (["prompt_tokens", "output_tokens"], "span_s"),
    "preemptions_per_s": (["preemptions"], "span_s"),
    "prefix_hit_rate": (["prefix_hits"], "prefix_queries"),
    "spec_acceptance": (["accepted_tokens"], "draft_tokens"),
}


@hookimpl
def measure(data: Slice, settings: ServerMetricsSettings) -> Figures:
    samples = _joined(data.samples)
    if not len(samples) or BALANCER in losses(samples):
        return {}
    lengths = np.array([len(part) for part in data.samples])
    span = np.repeat(np.arange(len(lengths)), lengths)
    good = np.isfinite(samples["span_s"])
    # A span's first good sample is its baseline: what that one counted came before the span.
    gains = samples.where(np.flatnonzero(good)[1:][np.diff(span[good]) == 0])
    # A failed reading in mid-span loses nothing, since the next one counts from the last good one.
    ends = lengths.cumsum()
    edges_read = lengths.min() > 1 and good[ends - lengths].all() and good[ends - 1].all()
    whole = edges_read and RESET not in losses(samples) and np.isnan(gains[AFRESH]).all()
    start_s, end_s = np.array(data.spans)[span].T
    during = good & (samples["t_s"] >= start_s) & (samples["t_s"] <= end_s)
    if data.idle_edges:
        during &= ~np.isin(samples["edge"].astype(object), ("start", "end"))  # there, the gauges are 0 by design

    known = {name for name in (*COUNTERS, *HISTOGRAMS) if not np.isnan(samples[name]).all()}
    figures: Figures = {}
    for name in GAUGES:
        if not np.isnan(levels := samples[name][during]).all():
            figures |= {f"{name}.mean": float(np.nanmean(levels)), f"{name}.max": float(np.nanmax(levels))}
    figures |= _queue(samples.where(during), _mean_running(data, gains) if whole else 0)
    figures |= _of_cache(samples)
    if whole:
        figures |= {f"counted.{name}": float(np.nansum(gains[name])) for name in COUNTERS if name in known}
        figures["preemptions"] = figures.get("counted.preemptions")
        if len(data.spans) == 1 and data.window_s >= _LEAST_INTERVALS * (figures.get("counter_interval_s") or 0):
            late = [name for name in COUNTERS if name not in known and np.isfinite(gains[LATE + name]).any()]
            figures |= {f"counted.{name}": float(np.nansum(gains[LATE + name])) for name in late}
    figures |= _rates(gains, known, _counted_s(data, gains) if whole else None)
    timely = samples.where(during & (not settings.scrape_interval_s))
    figures |= capacity.sizes(data, samples, timely, figures.get("prefix_hit_rate.mean"))
    return {f"server.{name}": value for name, value in figures.items()}


def _joined(parts: Sequence[Columns]) -> Columns:
    if len(parts) == 1:
        return parts[0]
    return Columns({name: np.concatenate([part[name] for part in parts]) for name in (parts[0].names if parts else ())})


def _of_cache(samples: Columns) -> Figures:
    """What a cache beside the engine says of itself."""
    stored, *lower = (finite(samples[name]) for name in STORED)
    intervals_s = finite(samples["interval_s"])
    figures: Figures = {"counter_interval_s": float(intervals_s.max())} if len(intervals_s) else {}
    if stored.any() and any(map(len, lower)):  # it stores to every tier, so an old reading tells this as well
        figures["lower_tier"] = float(any(sizes.any() for sizes in lower))
    return figures


def _counted_s(data: Slice, gains: Columns) -> float | None:
    """Idle boundaries are sampled a little outside the window, and nothing is counted in that margin."""
    if data.idle_edges:
        return data.window_s
    start_s, sent_s = data.spans[0].start_s, data.overlapping["start_s"]
    if data.samples[0]["edge"][0] == "start" and len(sent_s) and sent_s.min() >= start_s:
        return float(min(gains["span_s"].sum(), gains["t_s"][-1] - start_s))
    return None


def _rates(gains: Columns, known: set[str], window_s: float | None) -> Figures:
    ends_s = gains["span_s"].cumsum()
    # The last step takes the remainder, so that none is too short.
    last_step = max(0, ends_s.max(initial=0) // STEP_S - 1)
    steps = np.clip((ends_s - gains["span_s"]) // STEP_S, 0, last_step).astype(np.intp)
    figures: Figures = {}
    for name in (*_RATIOS, *HISTOGRAMS):
        counters, per = _RATIOS.get(name, ([name], None))
        above, below = (part.sum() for part in _fraction(gains, name))
        if window_s and per == "span_s":
            below = window_s
        if below and known.issuperset(counters):
            mean = figures[f"{name}.mean"] = float(above / below)
            highest = float(finite(by_step(gains, name, steps)).max(initial=max(mean, 0)))
            if name in _RATIOS:
                figures[f"{name}.max"] = highest
            else:
                figures |= {f"{name}.peak": highest, **_bounds(gains, name)}
    return figures


def losses(samples: Columns) -> list[str]:
    return [cause for cause in samples["lost"][np.isnan(samples["span_s"])] if isinstance(cause, str)]


def by_step(samples: Columns, name: str, steps: NDArray[np.intp]) -> Floats:
    """A figure in each step of time; `steps` has the step of each sample."""
    above, below = (np.bincount(steps, weights=part) for part in _fraction(samples, name))
    return np.asarray(above / np.where(below > 0, below, np.nan), dtype=np.float64)


def _fraction(samples: Columns, name: str) -> tuple[Floats, Floats]:
    """What each sample adds to a figure's numerator and denominator."""
    if name in _RATIOS:
        above, below = _RATIOS[name]
        return _added(samples, above), _added(samples, [below])
    if name in HISTOGRAMS:
        return _added(samples, [name]), _added(samples, list(_buckets(samples, name).values()))
    return _added(samples, [name]), np.isfinite(samples[name]).astype(np.float64)


def _added(samples: Columns, names: Sequence[str]) -> Floats:
    return sum((np.nan_to_num(samples[name]) for name in names), np.zeros(len(samples)))


def _buckets(samples: Columns, name: str) -> dict[float, str]:
    return dict(sorted((float(key.split("<=")[1]), key) for key in samples.names if key.startswith(f"{name}<=")))


def _bounds(gains: Columns, name: str) -> Figures:
    """Each quantile's bucket, by its upper bound. To interpolate would turn a queue time of 1 ms into 150."""
    buckets = _buckets(gains, name)
    up_to = np.cumsum([np.nansum(gains[key]) for key in buckets.values()])
    bounds = {stat: list(buckets)[np.searchsorted(up_to, share * up_to[-1])] for stat, share in _QUANTILES.items()}
    return {f"{name}.{stat}": bound if np.isfinite(bound) else None for stat, bound in bounds.items()}


def _mean_running(data: Slice, gains: Columns) -> float:
    """By Little's law, from the times of the requests that ended. It is 0 where those do not cover the window."""
    if not (data.idle_edges and data.window_s):
        return 0
    return float(_added(gains, ["prefill_s", "decode_s"]).sum() / data.window_s)


def _queue(samples: Columns, mean_running: float) -> Figures:
    """The state of the engine with the longest queue, at the moments when it had one."""
    if np.isnan(samples["waiting"]).all():
        return {}
    queued = samples["waiting"] > 0
    figures: Figures = {"samples": int(queued.sum()), "share": float(queued.mean())}
    if queued.any():
        running, kv_use = (
            np.where(np.isnan(samples[f"busiest_{name}"]), samples[name], samples[f"busiest_{name}"])
            for name in ("running", "kv_use")
        )
        highest = running.max()
        flat = running[queued] >= 0.95 * highest
        # A long prefill leaves the gauge standing where a request has just ended, so few readings may show the highest
        # level. A mean of 1.9 under a highest of 2 still shows that it held for 90% of the time.
        is_whole_server = highest == samples["running"].max() and mean_running <= 1.02 * highest
        held_share = min(mean_running, highest) - (highest - 1) - (1 - queued.mean()) if is_whole_server else 0
        flat_share = max(flat.mean(), held_share / queued.mean() if flat.any() else 0)
        running, kv_use = running[queued], kv_use[queued]
        figures |= {
            "waiting": float(np.quantile(samples["waiting"][queued], 0.5, method="lower")),
            # The gauge is read after a step, when the requests that have just ended are gone and not yet replaced. So
            # a level that it keeps coming back to says more than its median.
            "running": float(np.quantile(running[flat] if flat_share >= 0.25 else running, 0.5, method="higher")),
            "flat_share": float(flat_share),
        }
        if not np.isnan(kv_use).any():
            # With a few long requests, the cache is full well below 90%: one more of their size would not fit.
            no_room = (kv_use >= 0.9) | ((running > 0) & (kv_use * (running + 1) > running))
            figures |= {"kv_use": float(np.median(kv_use)), "no_room_share": float(no_room.mean())}
    return {f"queued.{name}": value for name, value in figures.items()}
