"""Part of llmload.hooks."""

from llmload.model.cell_settings import CellSettings

__all__ = ["CellSettings"]
