"""The `server.*` metrics, declared."""

from typing import Literal

from llmload.hooks import Metric, ServerMetrics

QUANTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}
_BOTH = ("mean", "max")


def _sampled(
    name: str, unit: str, better: Literal["lower", "higher"] | None, label: str, stats: tuple[str, ...] = ()
) -> Metric:
    """One that holds only if its time was sampled throughout."""
    return Metric(f"server.{name}", unit, better, label, stats, sources=("load", "samples"))


LEVELS_AND_RATES = (
    _sampled("running", "", None, "Requests running", _BOTH),
    _sampled("waiting", "", "lower", "Requests waiting", _BOTH),
    _sampled("deferred", "", "lower", "Of those, deferred", _BOTH),
    _sampled("kv_use", "share", None, "KV cache in use", _BOTH),
    _sampled("prompt_tok_s", "tok/s", "higher", "Prompt throughput", _BOTH),
    _sampled("output_tok_s", "tok/s", "higher", "Output throughput", _BOTH),
    _sampled("total_tok_s", "tok/s", "higher", "Total throughput", _BOTH),
    _sampled("preemptions_per_s", "/s", "lower", "Preemptions", _BOTH),
    _sampled("prefix_hit_rate", "share", "higher", "GPU prefix hit rate", _BOTH),
    _sampled("spec_acceptance", "share", "higher", "Speculative acceptance", _BOTH),
)
LATENCY_NAMES = {
    "queue_s": "queue time",
    "prefill_s": "prefill",
    "decode_s": "decode",
    "ttft_s": "TTFT",
    "tpot_s": "TPOT",
    "itl_s": "token gap",
    "e2e_s": "E2E",
}
LATENCY_STATS = ("mean", "peak", *QUANTILES)
METRICS = (
    *LEVELS_AND_RATES,
    *(_sampled(name, "s", "lower", f"Server's {label}", LATENCY_STATS) for name, label in LATENCY_NAMES.items()),
    Metric("server.preemptions", "", "lower", "Preemptions", sources=("server.counted",)),
    Metric("server.kv_capacity_tokens", "tokens", None, "KV cache size", sources=("samples",)),
    _sampled("queued.samples", "", None, "Samples with a queue"),
    _sampled("queued.share", "share", "lower", "Time with a queue"),
    _sampled("queued.waiting", "", "lower", "Waiting, when any are"),
    _sampled("queued.running", "", None, "Running, while others wait"),
    _sampled("queued.kv_use", "share", None, "KV cache in use, while requests wait"),
    _sampled("queued.flat_share", "share", None, "Queue time with running at its highest"),
    _sampled("queued.no_room_share", "share", "lower", "Queue time with no KV room"),
    # Totals are given only where the counters ran on from edge to edge, so a hole between the edges does no harm.
    Metric("server.counted", "", None, "Server's counters", ServerMetrics.COUNTERS, sources=("load",)),
)
