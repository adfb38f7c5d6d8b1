# A gate for CI: 20 short requests must all succeed within loose limits. Tighten them to fit your server.
name: ci-smoke
workload:
  kind: fixed
  input_tokens: 128
  output_tokens: 32
load:
  users: 4
  warmup: {requests: 4}
  requests: 20
target:
  timeouts: {first_token: 2m}       # so that a server that hangs fails the job
thresholds:
  - error_rate == 0
  - ttft_s.p99 < 10s
  - user_tok_s.min > 2
