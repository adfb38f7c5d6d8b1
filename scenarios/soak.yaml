# Eight hours of steady chat traffic. It fails if the server drifts, goes away, or has one bad stretch.
name: soak
workload:
  kind: chat
  output_tokens: {lognormal: {median: 128, sigma: 0.6}, max: 512}
  think_time: {lognormal: {median: 5s, sigma: 0.6}, max: 30s}
load:
  users: 16
  start: steady                     # or growing contexts would look like drift
  duration: 8h
target:
  timeouts: {first_token: 5m}
thresholds:
  - error_rate < 0.1%
  - worst_window.ttft_s.p99 < 10s
fail_on: [drift, outage]
