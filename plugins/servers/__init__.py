"""What each server calls its metrics."""

from llmload.hooks import Declaration, Selector, ServerMetrics, hookimpl

_CACHE_CONFIG = "vllm:cache_config_info"
_BY_SOURCE = "vllm:prompt_tokens_by_source_total"
_BY_TIER = "vllm:prompt_tokens_cached_by_source_total"
_MOVED_BYTES = "vllm:kv_offload_total_bytes_total"
_LOADS, _STORES = {"transfer_type": "CPU_to_GPU"}, {"transfer_type": "GPU_to_CPU"}

# Where a quantity has two names, the second is that of older versions.
VLLM = ServerMetrics(
    "vLLM",
    {
        "running": "vllm:num_requests_running",
        "waiting": "vllm:num_requests_waiting",
        "deferred": Selector("vllm:num_requests_waiting_by_reason", {"reason": "deferred"}),
        "kv_use": ["vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"],
        "kv_capacity": Selector(_CACHE_CONFIG, value_label="kv_cache_size_tokens"),
        "kv_blocks": Selector(_CACHE_CONFIG, value_label="num_gpu_blocks"),
        "kv_block_tokens": Selector(_CACHE_CONFIG, value_label="block_size"),
        "prompt_tokens": "vllm:prompt_tokens_total",
        "output_tokens": "vllm:generation_tokens_total",
        "preemptions": "vllm:num_preemptions_total",
        "draft_tokens": "vllm:spec_decode_num_draft_tokens_total",
        "accepted_tokens": "vllm:spec_decode_num_accepted_tokens_total",
        "prefix_queries": ["vllm:prefix_cache_queries_total", "vllm:gpu_prefix_cache_queries_total"],
        "prefix_hits": ["vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total"],
        "external_queries": "vllm:external_prefix_cache_queries_total",
        "external_hits": "vllm:external_prefix_cache_hits_total",
        "local_tokens": Selector(_BY_SOURCE, {"source": "local_cache_hit"}),
        "external_tokens": Selector(_BY_SOURCE, {"source": "external_kv_transfer"}),
        "host_hits": Selector(_BY_TIER, {"source": "host"}),
        "disk_hits": Selector(_BY_TIER, {"source": "disk"}),
        "peer_hits": Selector(_BY_TIER, {"source": "p2p"}),
        "unplaced_hits": Selector(_BY_TIER, {"source": "external_unspecified"}),
        "load_bytes": ["vllm:kv_offload_load_bytes_total", Selector(_MOVED_BYTES, _LOADS)],
        "store_bytes": ["vllm:kv_offload_store_bytes_total", Selector(_MOVED_BYTES, _STORES)],
        "load_s": ["vllm:kv_offload_load_time_total", Selector("vllm:kv_offload_total_time_total", _LOADS)],
        "read_bytes": "vllm:kv_offload_tiering_read_bytes_total",
        "read_s": "vllm:kv_offload_tiering_read_time_total",
        "queue_s": "vllm:request_queue_time_seconds",
        "prefill_s": "vllm:request_prefill_time_seconds",
        "decode_s": "vllm:request_decode_time_seconds",
        "ttft_s": "vllm:time_to_first_token_seconds",
        "tpot_s": "vllm:request_time_per_output_token_seconds",
        "itl_s": ["vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds"],
        "e2e_s": "vllm:e2e_request_latency_seconds",
    },
    engine_label="engine",
)

# Its server has to be started with --metrics.
LLAMA_CPP = ServerMetrics(
    "llama.cpp",
    {
        "running": "llamacpp:requests_processing",
        "waiting": "llamacpp:requests_deferred",
        "kv_use": "llamacpp:kv_cache_usage_ratio",
        "prompt_tokens": "llamacpp:prompt_tokens_total",
        "output_tokens": "llamacpp:tokens_predicted_total",
    },
)


@hookimpl
def declare() -> Declaration:
    return Declaration(servers=[VLLM, LLAMA_CPP])
