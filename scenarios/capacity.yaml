# How many users with 32K histories can the server carry before the slowest falls to 20 tok/s?
#
#   vllm serve $MODEL --max-model-len 33K --enable-prompt-tokens-details
name: capacity
workload:
  kind: followup
  history_tokens: 32K
  output_tokens: 128
  rounds: 2
search: {setting: load.users, from: 1, to: 256}
thresholds:
  - user_tok_s.min > 20
