"""What servers call each quantity. The first name that an engine has is used: alternatives are never added up."""

from typing import NamedTuple


class Name(NamedTuple):
    """The series of a metric, or only those whose `label` has that `value`."""

    metric: str
    label: str = ""
    value: str = ""


GAUGES = {
    "running": [Name("vllm:num_requests_running"), Name("llamacpp:requests_processing")],
    "waiting": [Name("vllm:num_requests_waiting"), Name("llamacpp:requests_deferred")],
    "deferred": [Name("vllm:num_requests_waiting_by_reason", "reason", "deferred")],
    "kv_use": [
        Name("vllm:kv_cache_usage_perc"),
        Name("vllm:gpu_cache_usage_perc"),
        Name("llamacpp:kv_cache_usage_ratio"),
    ],
}

_BY_SOURCE = "vllm:prompt_tokens_by_source_total"
_BY_TIER = "vllm:prompt_tokens_cached_by_source_total"
_MOVED_BYTES = "vllm:kv_offload_total_bytes_total"

COUNTERS = {
    "prompt_tokens": [Name("vllm:prompt_tokens_total"), Name("llamacpp:prompt_tokens_total")],
    "output_tokens": [Name("vllm:generation_tokens_total"), Name("llamacpp:tokens_predicted_total")],
    "preemptions": [Name("vllm:num_preemptions_total")],
    "draft_tokens": [Name("vllm:spec_decode_num_draft_tokens_total")],
    "accepted_tokens": [Name("vllm:spec_decode_num_accepted_tokens_total")],
    "prefix_queries": [Name("vllm:prefix_cache_queries_total"), Name("vllm:gpu_prefix_cache_queries_total")],
    "prefix_hits": [Name("vllm:prefix_cache_hits_total"), Name("vllm:gpu_prefix_cache_hits_total")],
    "external_queries": [Name("vllm:external_prefix_cache_queries_total")],
    "external_hits": [Name("vllm:external_prefix_cache_hits_total")],
    "local_tokens": [Name(_BY_SOURCE, "source", "local_cache_hit")],
    "external_tokens": [Name(_BY_SOURCE, "source", "external_kv_transfer")],
    "host_hits": [Name(_BY_TIER, "source", "host")],
    "disk_hits": [Name(_BY_TIER, "source", "disk")],
    "peer_hits": [Name(_BY_TIER, "source", "p2p")],
    "unplaced_hits": [Name(_BY_TIER, "source", "external_unspecified")],
    "load_bytes": [Name("vllm:kv_offload_load_bytes_total"), Name(_MOVED_BYTES, "transfer_type", "CPU_to_GPU")],
    "store_bytes": [Name("vllm:kv_offload_store_bytes_total"), Name(_MOVED_BYTES, "transfer_type", "GPU_to_CPU")],
    "load_s": [
        Name("vllm:kv_offload_load_time_total"),
        Name("vllm:kv_offload_total_time_total", "transfer_type", "CPU_to_GPU"),
    ],
    "read_bytes": [Name("vllm:kv_offload_tiering_read_bytes_total")],
    "read_s": [Name("vllm:kv_offload_tiering_read_time_total")],
}

HISTOGRAMS = {
    "queue_s": ["vllm:request_queue_time_seconds"],
    "prefill_s": ["vllm:request_prefill_time_seconds"],
    "decode_s": ["vllm:request_decode_time_seconds"],
    "ttft_s": ["vllm:time_to_first_token_seconds"],
    "tpot_s": ["vllm:request_time_per_output_token_seconds"],
    "itl_s": ["vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds"],
    "e2e_s": ["vllm:e2e_request_latency_seconds"],
}

CACHE_CONFIG = "vllm:cache_config_info"
PROCESS_START = "process_start_time_seconds"

WANTED = frozenset(
    [name.metric for names in (*GAUGES.values(), *COUNTERS.values()) for name in names]
    + [name + part for names in HISTOGRAMS.values() for name in names for part in ("_sum", "_bucket")]
    + [CACHE_CONFIG, PROCESS_START]
)
