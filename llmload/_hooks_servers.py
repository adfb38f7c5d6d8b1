"""Part of llmload.hooks."""

__all__: list[str] = []
