# One user's speed as the context grows. `llmload budget` sets the bandwidth bound beside it.
#
#   vllm serve $MODEL --max-model-len 33K --tensor-parallel-size 4
#
# Run it again with --enforce-eager, or with --speculative-config, and compare. Filler text distorts how many drafted
# tokens are accepted, so measure speculative decoding with the `conversations` scenario too.
name: single-stream
workload:
  kind: fixed
  output_tokens: 256
load:
  users: 1
  warmup: {requests: 1}
  requests: 5
sweep:
  workload.input_tokens: [512, 2K, 4K, 8K, 16K, 32K]
