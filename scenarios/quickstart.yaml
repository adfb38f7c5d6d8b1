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
simulator:            # a GPU cache and a RAM tier that are too small for these histories
  kv_cache_tokens: 16K
  ram_cache_tokens: 16K
  disk_cache_tokens: 64K
