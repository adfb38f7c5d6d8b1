# Chat, RAG and coding agents on one server, each against its own latency limits.
#
#   vllm serve $MODEL --max-model-len 64K --enable-prompt-tokens-details \
#     --enable-auto-tool-choice --tool-call-parser PARSER
name: mixed
workload:
  - kind: chat
    weight: 5
    slo: {ttft_s: 1s, tpot_s: 50ms}
  - kind: rag
    weight: 3
    slo: {ttft_s: 3s, tpot_s: 50ms}
  - kind: coding
    weight: 2
    slo: {ttft_s: 10s, tpot_s: 100ms}
load:
  users: 20
  start: steady                     # users begin in mid-session, with the contexts that they would have by then
  warmup: 30s
  duration: 5m
simulator:
  max_model_len: 64K
