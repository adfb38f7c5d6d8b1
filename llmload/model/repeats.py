"""The repeats of one cell, and their figures taken together."""

import math
from collections.abc import Iterable
from statistics import fmean

from llmload.model.report import CellReport


class Repeats(tuple[CellReport, ...]):
    """Cells that had the same settings. A conclusion rests on `repeats.whole.mean(path)`."""

    @staticmethod
    def by_name(cells: Iterable[CellReport]) -> dict[str, "Repeats"]:
        """A cell's repeats share its name."""
        groups: dict[str, list[CellReport]] = {}
        for cell in cells:
            groups.setdefault(cell.name, []).append(cell)
        return {name: Repeats(group) for name, group in groups.items()}

    @property
    def whole(self) -> "Repeats":
        """Those that were measured whole."""
        return Repeats(cell for cell in self if not cell.flaw)

    @property
    def flaws(self) -> list[str]:
        """Why each of the others was not."""
        return [cell.flaw for cell in self if cell.flaw]

    def has(self, kind: str) -> bool:
        return any(cell.has(kind) for cell in self)

    def is_unchecked(self, kind: str) -> bool:
        return any(kind in cell.unchecked for cell in self)

    def is_void(self, path: str) -> bool:
        return any(cell.is_void(path) for cell in self)

    def measured(self, path: str) -> list[float]:
        """The figure of each repeat that has it, void or not."""
        return [value for cell in self if (value := cell.metrics.get(path)) is not None and math.isfinite(value)]

    def sound(self, path: str) -> list[float]:
        """The figure of every repeat; or of none, if one lacks it or has it void."""
        values = self.measured(path)
        return values if len(values) == len(self) and not self.is_void(path) else []

    def mean(self, path: str) -> float | None:
        """Of the `sound` figures."""
        return fmean(values) if (values := self.sound(path)) else None
