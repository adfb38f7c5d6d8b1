"""llama.cpp's server, started with --metrics."""

from llmload.hooks import ServerMetrics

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
