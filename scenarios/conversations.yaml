# Multi-turn conversations in eight languages at 12 to 24 users. Does the server have headroom?
#
# Sized for an RTX PRO 6000 and a 31B model. The bundled conversations are model-written; for your own, add
# --set workload.dataset=sharegpt.json
#
#   vllm serve $MODEL --max-model-len 4096 --max-num-seqs 21 --enable-prompt-tokens-details
name: conversations
target:
  extra_body: {temperature: 0.2}
workload:
  kind: chat
  dataset: multilingual
  max_output_tokens: 1024
  think_time: 0
load:
  requests: 128
sweep:
  load.users: [12, 16, 20, 24]
plugins:
  diagnosis: {max_num_seqs: 21}     # /metrics does not expose the cap
simulator:
  max_model_len: 4096
  max_num_seqs: 21
