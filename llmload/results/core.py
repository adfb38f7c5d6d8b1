"""What the core declares, as a plugin would."""

from llmload.report.sections import Metric

SECTION = "requests"

METRICS = (
    Metric("output_tok_s", "tok/s", "higher", "Output throughput", headline=("output_tok_s",)),
    Metric("input_tok_s", "tok/s", "higher", "Input throughput"),
    Metric("total_tok_s", "tok/s", "higher", "Total throughput"),
    Metric("requests_per_s", "req/s", "higher", "Request rate", headline=("requests_per_s",)),
    Metric("fair_share_tok_s", "tok/s", "higher", "Fair share"),
    Metric("concurrency", "requests", None, "In flight"),
    Metric("error_rate", "share", "lower", "Error rate", headline=("error_rate",)),
    Metric("release_spread_s", "s", "lower", "Release spread"),
)

FINDINGS = (
    *("errors", "cut_requests", "starved", "short_replies", "estimated_tokens", "worker_lost", "plugin_failed"),
    # Notes that the running test leaves.
    *("ended_early", "server_lacks", "cache_not_reset", "mix"),
    *("clipped", "context_full", "skipped_rows", "rows_repeated", "scaled_down", "scripted_calls"),
)
