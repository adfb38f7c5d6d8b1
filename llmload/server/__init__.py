"""Servers that a run starts and stops itself: the simulator, `vllm serve`, or any command."""
