"""A model of a vLLM server. Nothing that it produces is a measurement."""
