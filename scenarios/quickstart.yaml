# A first run: eight users build histories, then send a follow-up in unison. Simulated unless you give --host.
name: quickstart
target:
  host: sim
workload:
  kind: followup
  history_tokens: 3K
  output_tokens: 64
  rounds: 2
load:
  users: 8
simulator:            # neither the GPU cache nor the RAM tier holds all eight histories
  kv_cache_tokens: 16K
  ram_cache_tokens: 23K
  disk_cache_tokens: 64K
  compute_tok_s: 16000
