# Three request shapes at seven arrival rates. Run it on each platform, then `llmload compare` the runs.
#
# Sized for a 31B model on a TPU v6e-4 or two A100s. Give both servers the same KV data type:
#
#   vllm serve $MODEL --max-model-len 9216 --tensor-parallel-size 2 --kv-cache-dtype auto
#
# Add the platform's price for the cost table: --set plugins.cost.per_hour=10
name: rate-sweep
workload:
  kind: fixed
load:
  arrivals: poisson
  warmup: {requests: 10}
  requests: 1000
sweep:
  shape:
    - {workload.input_tokens: 1024, workload.output_tokens: 256}
    - {workload.input_tokens: 4096, workload.output_tokens: 512}
    - {workload.input_tokens: 8000, workload.output_tokens: 1000}
  load.rate: [1, 2, 4, 8, 16, 32, inf]
simulator:
  ram_cache_tokens: 0
