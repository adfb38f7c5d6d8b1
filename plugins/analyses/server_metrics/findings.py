"""Readings that failed, servers that restarted, and traffic that was not ours."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from llmload.hooks import CellData, Columns, Finding, ServerMetrics, Slice

from .figures import losses
from .sampler import AFRESH, BALANCER, RESET

_TRAFFIC = ("foreign_traffic", "missing_traffic")
KINDS = ("no_server_metrics", "metrics_gap", "server_reset", "metrics_balancer", *_TRAFFIC)

_EXACT_SLACK = 0.02


def find(cell: CellData, scrape_interval_s: float) -> tuple[list[Finding], dict[str, str]]:
    """With the kinds that could not be looked for."""
    findings, unchecked = list(_losses(cell.samples)), _unchecked(cell)
    if BALANCER in losses(cell.samples):
        return findings, unchecked
    if slack := _slack(cell.measured, cell.metrics, scrape_interval_s):
        return [*findings, *_traffic(cell.measured, cell.metrics, slack)], unchecked
    why = "it takes the server's token counters over all of a window that is 10 s long, or idle at both ends"
    return findings, dict.fromkeys(_TRAFFIC, why) | unchecked


def _unchecked(cell: CellData) -> dict[str, str]:
    """A restart shows only in a good reading after it, and only in a counter or a start time."""
    good = np.isfinite(cell.samples["span_s"])
    if not good.any() or BALANCER in losses(cell.samples):
        why = "the server's metrics could not be read; set target.metrics_urls"
        return dict.fromkeys(("metrics_gap", "server_reset", "metrics_balancer", *_TRAFFIC), why)
    if not (good[0] and good[-1]) or np.isfinite(cell.samples[AFRESH][1:]).any():
        return {"server_reset": "the server's metrics were not read from the cell's start to its end"}
    if all(np.isnan(cell.samples[name]).all() for name in ServerMetrics.COUNTERS):
        return {"server_reset": "the server's metrics have no counters"}
    return {}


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
    our_paths = {"output": "output_tok_s"}
    if slack == _EXACT_SLACK:
        our_paths["prompt"] = "input_tok_s"
    for kind, our_path in our_paths.items():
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
