"""Which cell comes next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from llmload.scenario.search import candidates, next_value
from llmload.scenario.settings import Cell, Search


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: str
    plain: dict[str, Any]  # resolved, with its sweep or search
    overrides: list[str]  # sentences to print before the start
    cells: list[Cell]  # for a search, the two at its ends
    search: Search | None = None
    cell_at: Callable[[float], Cell] | None = None  # for a value of the search

    def next_cell(self, passed: Sequence[bool]) -> Cell | None:
        """`passed` holds the verdict of each finished cell."""
        if self.search is None or self.cell_at is None:
            return self.cells[len(passed)] if len(passed) < len(self.cells) else None
        values, repeats = candidates(self.search), self.cells[0].scenario.load.repeats
        tried: list[tuple[float, bool]] = []
        while (value := next_value(values, tried, repeats)) is not None:
            if len(tried) == len(passed):
                return replace(self.cell_at(value), index=len(tried), repeat=1 + tried.count((value, True)))
            tried.append((value, passed[len(tried)]))
        return None
