"""llmload measured against a server that logs the truth, and beside its peers. See docs/benchmarks.md."""
