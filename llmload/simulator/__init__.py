"""A model of a vLLM server: a pure engine, and its HTTP front. Nothing that it reports is a measurement."""
