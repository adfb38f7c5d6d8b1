"""What each server calls its metrics."""

from llmload.hooks import Declaration, hookimpl

from .llama_cpp import LLAMA_CPP
from .vllm import VLLM


@hookimpl
def declare() -> Declaration:
    return Declaration(servers=[VLLM, LLAMA_CPP])
