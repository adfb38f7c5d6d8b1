"""A server's metric names: llmload run quickstart --host URL --plugin examples/lmdeploy_metrics.py

The names are those of LMDeploy's lmdeploy/metrics/loggers.py. If it has no /metrics, start it with --enable-metrics.
"""

from llmload.hooks import Declaration, ServerMetrics, hookimpl

LMDEPLOY = ServerMetrics(
    "LMDeploy",
    {
        # Gauges.
        "running": "lmdeploy:num_requests_running",
        "waiting": "lmdeploy:num_requests_waiting",
        "kv_use": "lmdeploy:gpu_cache_usage_perc",
        # Counters, as a scrape spells them.
        "prompt_tokens": "lmdeploy:prompt_tokens_total",
        "output_tokens": "lmdeploy:generation_tokens_total",
        "draft_tokens": "lmdeploy:spec_decode_num_draft_tokens_total",
        "accepted_tokens": "lmdeploy:spec_decode_num_accepted_tokens_total",
        # Histograms of seconds, without their _sum or _bucket.
        "queue_s": "lmdeploy:request_queue_time_seconds",
        "prefill_s": "lmdeploy:request_prefill_time_seconds",
        "decode_s": "lmdeploy:request_decode_time_seconds",
        "ttft_s": "lmdeploy:time_to_first_token_seconds",
        "itl_s": "lmdeploy:iter_token_latency",
        "e2e_s": "lmdeploy:e2e_request_latency_seconds",
    },
    engine_label="engine",  # its data-parallel rank
)


@hookimpl
def declare() -> Declaration:
    return Declaration(servers=[LMDEPLOY])
