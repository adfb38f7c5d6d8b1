"""Where the readings can't speak for the test: they failed, the server changed, or it had traffic that was not ours."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from llmload.hooks import CellData, Columns, Doubt, Finding, ServerMetrics, Slice, hookimpl, quantity

from ...servers import SERVERS
from ..common import Figures, finite
from . import capacity, holes
from .figures import losses
from .reading import GAUGES
from .sampler import AFRESH, BALANCER, RESET
from .sources import ServerMetricsSettings

_TRAFFIC = ("foreign_traffic", "missing_traffic")
_NEED_READINGS = ("metrics_gap", "server_reset", "metrics_balancer", "kv_capacity", "disaggregated", *_TRAFFIC)
KINDS = ("no_server_metrics", *_NEED_READINGS)

_SIZES = ("server.kv_capacity_tokens", "server.kv_reported_tokens", "server.kv_estimated_tokens")
_NOTICEABLE = 0.1  # of a slice's readings
_SAME_SIZE = 0.03  # a restart profiles the memory anew
_EXACT_SLACK = 0.02


@hookimpl
def doubt(cell: CellData, settings: ServerMetricsSettings) -> Iterator[Doubt]:
    if not np.isfinite(cell.samples["span_s"]).any():
        return
    parts = cell.slices
    if BALANCER not in losses(cell.samples):
        yield from holes.doubts(cell, settings.scrape_interval_s)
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
        yield Doubt("server_changed", text, ["load", *_SIZES], scopes=scopes)


def _resized(samples: Columns) -> tuple[float, float] | None:
    """The first size of the KV cache, and the one that differs most from it."""
    sizes = finite(samples["kv_capacity"])
    if not len(sizes) or np.ptp(sizes) <= _SAME_SIZE * sizes.max():
        return None
    return float(sizes[0]), float(sizes[np.abs(sizes - sizes[0]).argmax()])


def _lacks(data: Slice, gauge: str) -> bool:
    """Whether it is missing from readings that were otherwise good."""
    values = [samples[gauge][np.isfinite(samples["span_s"])] for samples in data.samples]
    return sum(np.isnan(each).sum() for each in values) > max(1, _NOTICEABLE * sum(map(len, values)))


def find(cell: CellData, scrape_interval_s: float) -> tuple[list[Finding], dict[str, str]]:
    """With the kinds that could not be looked for."""
    unread = dict.fromkeys(_NEED_READINGS, "the server's metrics could not be read; set target.metrics_urls")
    if BALANCER in losses(cell.samples):
        text = (
            "/metrics reached a different server process from one reading to the next, so its figures are left out."
            " List each replica's own address in target.metrics_urls."
        )
        return [Finding("metrics_balancer", "warning", text)], unread
    named = [hole for hole in holes.holes_of(cell, scrape_interval_s) if hole.warns]
    findings = [
        *_other_failures(cell, named),
        *capacity.findings(cell.measured.metrics),
        *_disaggregation(cell.samples),
    ]
    unchecked = _unseen_restart(cell.samples) if np.isfinite(cell.samples["span_s"]).any() else unread
    if told := next((hole.kind for hole in named if hole.failures), None):  # `fail_on` these must not pass
        unchecked |= dict.fromkeys(("no_server_metrics", holes.GAP), f"readings failed, which is told as {told}")
    if slack := _slack(cell.measured, cell.metrics, scrape_interval_s):
        return [*findings, *_traffic(cell.measured, cell.metrics, slack)], unchecked
    why = "it takes the server's token counters over all of a window that is 10 s long, or idle at both ends"
    return findings, dict.fromkeys(_TRAFFIC, why) | unchecked


def _unseen_restart(samples: Columns) -> dict[str, str]:
    """A restart shows only in a good reading after it, and only in a counter or a start time."""
    if np.isnan(samples["span_s"][[0, -1]]).any() or np.isfinite(samples[AFRESH][1:]).any():
        return {"server_reset": "the server's metrics were not read from the cell's start to its end"}
    if all(np.isnan(samples[name]).all() for name in ServerMetrics.COUNTERS):
        return {"server_reset": "the server's metrics have no counters"}
    return {}


def _disaggregation(samples: Columns) -> Iterator[Finding]:
    if np.nansum(samples["decoder_tokens"]):
        text = "Prefill and decode run on different engines, so what a decoder was sent is not counted as a cache hit."
        if np.isnan(samples["local_tokens"]).all() and np.isnan(samples["cached_tokens"]).all():
            text += " For cache figures, add the prefill engines to target.metrics_urls or Prometheus's selector."
        else:
            text += " Prompt and cache figures are the prefill engines', and output figures the decoders'."
        yield Finding("disaggregated", "info", text)


def _other_failures(cell: CellData, named: Sequence[holes.Hole]) -> Iterator[Finding]:
    samples, info = cell.samples, cell.measured.server
    causes = Counter(losses(samples)) - sum((hole.failures for hole in named), Counter[str]())
    del causes[RESET]
    if failed := causes.total():
        cause = causes.most_common(1)[0][0]
        if failed == len(samples):
            text = (
                f"The server's metrics could not be read ({cause}), so there are no queue, KV or cache-tier figures."
                " Set target.metrics_urls, or plugins.server_metrics.prometheus."
            )
            for server in SERVERS:
                if server.needs and info and server.name in info.software:
                    text += f" {server.name} has them only with {server.needs}."
        else:
            text = f"{failed:,} of {len(samples):,} readings of the server's metrics failed ({cause})."
        yield Finding("no_server_metrics", "info", text)


def _slack(data: Slice, metrics: Figures, interval_s: float) -> float | None:
    """By what share the server's counts may differ from ours. None if they can't be compared."""
    requests = data.requests
    if not len(requests) or requests["tokens_estimated"].any() or metrics.get("server.counted.output_tokens") is None:
        return None
    ended = all(samples["edge"][-1] == "end" for samples in data.samples)
    if ended and data.idle_edges and (requests["status"] == "ok").all():
        return _EXACT_SLACK
    # Some servers count a reply only at its end, and readings at a busy boundary are not on time.
    return 0.1 + (requests["elapsed_s"].mean() + interval_s + 1) / data.window_s if data.window_s >= 10 else None


def _traffic(data: Slice, metrics: Figures, slack: float) -> Iterator[Finding]:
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
