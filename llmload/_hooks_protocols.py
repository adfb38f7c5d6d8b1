"""Part of llmload.hooks."""

from llmload.model.protocol import Chunk, Protocol, TokenCount, ToolCallPart

__all__ = ["Chunk", "Protocol", "TokenCount", "ToolCallPart"]
