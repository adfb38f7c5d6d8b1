"""Part of llmload.hooks."""

from llmload.model.cell_settings import CellSettings
from llmload.model.server_metrics import Selector, ServerMetrics

__all__ = ["CellSettings", "Selector", "ServerMetrics"]
