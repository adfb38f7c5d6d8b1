"""The server's side of a cell: tables, timelines, and what makes its figures doubtful."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from llmload.hooks import CellData, Chart, Column, Columns, Finding, Metric, Section, Series, Slice, Table, quantity

from .figures import COUNTERS, LATENCIES, LEVELS, RATES, STEP_S, by_step, losses
from .sampler import AFRESH, BALANCER, RESET
from .settings import PrometheusSettings

_TRAFFIC = ("foreign_traffic", "missing_traffic")
FINDINGS = ("no_server_metrics", "metrics_gap", "server_reset", "metrics_balancer", *_TRAFFIC)

_EXACT_SLACK = 0.02
_POINTS = 300
_TIMELINES = {
    "Server's output throughput": (Column("Throughput", "tok/s"), ["output_tok_s"]),
    "Server's prompt throughput": (Column("Throughput", "tok/s"), ["prompt_tok_s"]),
    "Requests in the server": (Column("Requests"), ["running", "waiting", "deferred"]),
    "KV cache": (Column("Share", "share"), ["kv_use", "prefix_hit_rate"]),
    "Speculation": (Column("Share", "share"), ["spec_acceptance"]),
    "Preemptions": (Column("Preemptions", "/s"), ["preemptions_per_s"]),
    "Server's time to the first token": (Column("Mean", "s"), ["ttft_s", "queue_s", "prefill_s"]),
    "Server's time a request": (Column("Mean", "s"), ["e2e_s", "decode_s"]),
    "Server's time a token": (Column("Mean", "s"), ["tpot_s", "itl_s"]),
}


def build(cell: CellData, prometheus: PrometheusSettings | None) -> Section | None:
    if not len(cell.samples):
        return Section("Server", unchecked=dict.fromkeys(FINDINGS, "the server's metrics were not sampled"))
    findings, unchecked = list(_losses(cell.samples)), _unchecked(cell)
    if BALANCER in losses(cell.samples):
        return Section("Server", findings=findings, unchecked=unchecked)
    if slack := _slack(cell.measured, cell.metrics, prometheus.interval if prometheus else 0):
        findings += _traffic(cell.measured, cell.metrics, slack)
    else:
        why = "it takes the server's token counters over all of a window that is 10 s long, or idle at both ends"
        unchecked = dict.fromkeys(_TRAFFIC, why) | unchecked
    return Section("Server", list(_tables(cell, prometheus)), list(_timelines(cell.samples)), findings, unchecked)


def _unchecked(cell: CellData) -> dict[str, str]:
    """A restart shows only in a good reading after it, and only in a counter or a start time."""
    good = np.isfinite(cell.samples["span_s"])
    if not good.any() or BALANCER in losses(cell.samples):
        why = "the server's metrics could not be read; set target.metrics_urls"
        return dict.fromkeys(("metrics_gap", "server_reset", "metrics_balancer", *_TRAFFIC), why)
    if not (good[0] and good[-1]) or np.isfinite(cell.samples[AFRESH][1:]).any():
        return {"server_reset": "the server's metrics were not read from the cell's start to its end"}
    if all(np.isnan(cell.samples[name]).all() for name in COUNTERS):
        return {"server_reset": "the server's metrics have no counters"}
    return {}


def _tables(cell: CellData, prometheus: PrometheusSettings | None) -> Iterator[Table]:
    note = f"A rate's maximum is over {STEP_S:g} s. With several engines, KV use is the fullest one's."
    if prometheus:
        note += (
            f" Read through Prometheus, which scrapes every {prometheus.interval:g} s: shorter peaks are missed, and"
            " totals at a boundary under load can be off by that much traffic."
        )
    rows = [
        [metric.label, *(quantity(cell.metrics[f"{metric.name}.{stat}"], metric.unit) for stat in metric.stats)]
        for metric in (*LEVELS, *RATES)
        if cell.metrics.get(f"{metric.name}.mean") is not None
    ]
    if rows:
        yield Table("The server's own figures", [Column("Figure"), Column("Mean"), Column("Maximum")], rows, note)
    if shown := [metric for metric in LATENCIES if cell.metrics.get(f"{metric.name}.mean") is not None]:
        titles = ("Mean", f"Highest {STEP_S:g} s mean", "p50 at most", "p90 at most", "p99 at most")
        yield Table(
            "The server's own latencies",
            [Column("Figure"), *(Column(title, "s") for title in titles)],
            [[_label(one), *(cell.metrics.get(f"{one.name}.{stat}") for stat in one.stats)] for one in shown],
            "Of the requests that got that far within the window, so a growing queue shows later here than at the"
            " client. Means are exact; a percentile is the upper bound of the server's coarse bucket.",
            detail=True,
        )


def _label(metric: Metric) -> str:
    label = metric.label.removeprefix("Server's ")
    return label[0].upper() + label[1:]


def _timelines(samples: Columns) -> Iterator[Chart]:
    labels = {one.name.removeprefix("server."): _label(one) for one in (*LEVELS, *RATES, *LATENCIES)}
    times = samples["t_s"]
    step_s = max(1.0, np.ptp(times) / _POINTS)
    occupied, steps = np.unique((times - times.min()) // step_s, return_inverse=True)
    x = (np.bincount(steps, weights=times) / np.bincount(steps)).round(2).tolist()
    for title, (axis, names) in _TIMELINES.items():
        series = []
        for name in names:
            y = by_step(samples, name, steps)
            if np.nansum(y) or (name == "waiting" and np.isfinite(y).any()):
                series.append(Series(labels[name], x, [None if np.isnan(one) else float(f"{one:.4g}") for one in y]))
        if series and len(occupied) > 1:
            yield Chart(title, "line", Column("Time", "s"), axis, series, timeline=True)


def _losses(samples: Columns) -> Iterator[Finding]:
    causes = Counter(losses(samples))
    if BALANCER in causes:
        text = (
            "/metrics reached a different server process from one reading to the next, so its figures are left out."
            " List each replica's own address in target.metrics_urls."
        )
        yield Finding("metrics_balancer", "warning", text)
        return
    if resets := causes.pop(RESET, 0):
        text = (
            f"The server's counters started again {'once' if resets == 1 else f'{resets} times'}: it restarted, or its"
            " replicas changed. Totals across that moment are unknown; rates leave it out."
        )
        yield Finding("server_reset", "warning", text)
    if failed := causes.total():
        cause = causes.most_common(1)[0][0]
        if failed == len(samples):
            text = (
                f"The server's metrics could not be read ({cause}), so there are no queue, KV or cache-tier figures."
                " Set target.metrics_urls, or plugins.server_metrics.prometheus."
            )
        else:
            text = f"{failed:,} of {len(samples):,} readings of the server's metrics failed ({cause})."
        yield Finding("no_server_metrics", "info", text)


def _slack(data: Slice, metrics: Mapping[str, float | None], interval_s: float) -> float | None:
    """By what share the server's counts may differ from ours. None if they can't be compared."""
    requests = data.requests
    if not len(requests) or requests["tokens_estimated"].any() or metrics.get("server.counted.output_tokens") is None:
        return None
    ended = all(samples["edge"][-1] == "end" for samples in data.samples)
    if ended and data.idle_edges and (requests["status"] == "ok").all():
        return _EXACT_SLACK
    # Some servers count a reply only at its end, and readings at a busy boundary are not on time.
    return 0.1 + (requests["elapsed_s"].mean() + interval_s + 1) / data.window_s if data.window_s >= 10 else None


def _traffic(data: Slice, metrics: Mapping[str, float | None], slack: float) -> Iterator[Finding]:
    exact = slack == _EXACT_SLACK
    for kind, our_path in [("output", "output_tok_s"), ("prompt", "input_tok_s")][: 2 if exact else 1]:
        rate, our_rate = metrics.get(f"server.{kind}_tok_s.mean"), metrics.get(our_path)
        if rate is None or not our_rate:
            continue
        counted = f"The server counted {rate * data.window_s:,.0f} {kind} tokens"
        counted += f" and our requests had {our_rate * data.window_s:,.0f}"
        if rate > our_rate * (1 + slack):
            text = f"{counted}: it had other traffic, which is in its figures and cache tiers and may have slowed ours."
            yield Finding("foreign_traffic", "warning", text)
            return
        # llama.cpp leaves cached prompt tokens out, so fewer of those prove nothing.
        if kind == "output" and rate < our_rate * (1 - slack):
            text = f"{counted}, so its figures cover only part of the test. List every replica in target.metrics_urls."
            yield Finding("missing_traffic", "invalid", text, ("server",))
            return
