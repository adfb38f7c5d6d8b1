"""A sweep's cells as curves along one setting, with a curve for each value of the other settings."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from llmload.hooks import CellReport, Repeats

LOADS = ("load.users", "load.rate")


class Point(NamedTuple):
    """One load. Its figures and findings are those of the repeats that were measured whole."""

    x: float
    repeats: Repeats

    def mean(self, path: str) -> float | None:
        return self.repeats.whole.mean(path)

    def has(self, kind: str) -> bool:
        return self.repeats.whole.has(kind)

    @property
    def output_tok_s(self) -> float:
        return self.mean("output_tok_s") or 0

    @property
    def attainment(self) -> float | None:
        return self.mean("slo_attainment")


Curves = dict[str, list[Point]]


def swept(cells: Sequence[CellReport]) -> list[str]:
    """The loads that vary, and the numeric setting that takes the most values, if that is more than they do."""
    keys = dict.fromkeys(key for cell in cells for key in cell.axes)
    counts = {key: len({_number(cell.axes.get(key)) for cell in cells} - {None}) for key in keys}
    loads = [key for key in LOADS if counts.get(key, 0) > 1]
    most = max([1, *(counts[key] for key in loads)])
    others = [key for key in keys if key not in LOADS and counts[key] > most]
    return loads + sorted(others, key=lambda key: -counts[key])[:1]


def along(cells: Sequence[CellReport], axis: str) -> Curves:
    placed = [(x, cell) for cell in cells if (x := _number(cell.axes.get(axis))) is not None]
    cells = [cell for _, cell in placed]
    others = dict.fromkeys(key for cell in cells for key in cell.axes if key != axis)
    varying = [key for key in others if len({_values(cell, [key]) for cell in cells}) > 1]
    shape = [key for key in varying if key.startswith("workload")] if axis in LOADS else []
    splitting = [key for key in varying if key in shape or not _follows(cells, key, axis, shape)]
    grouped: dict[str, dict[float, list[CellReport]]] = defaultdict(lambda: defaultdict(list))
    for x, cell in placed:
        grouped[" ".join(f"{key}={cell.axes.get(key)}" for key in splitting)][x].append(cell)
    curves = {key: [Point(x, Repeats(by_x[x])) for x in sorted(by_x)] for key, by_x in grouped.items() if len(by_x) > 1}
    named = {_shared_words(points): points for points in curves.values()}
    return named if splitting and len(named) == len(curves) and all(named) else curves


def _shared_words(points: Sequence[Point]) -> str:
    """What the cells' names have in common, which is shorter than their settings' keys."""
    first, *others = (point.repeats[0].name.split() for point in points)
    return " ".join(word for word in first if all(word in other for other in others))


def _follows(cells: Sequence[CellReport], key: str, axis: str, shape: list[str]) -> bool:
    """Whether a setting only keeps step with the axis, as a server's cap or a count of requests does with the users."""
    pairs = len({_values(cell, [*shape, axis, key]) for cell in cells})
    one_for_each_x = pairs == len({_values(cell, [*shape, axis]) for cell in cells})
    return one_for_each_x and (
        key in ("load.requests", "load.duration", "load.warmup")
        or pairs == len({_values(cell, [*shape, key]) for cell in cells})
    )


def _values(cell: CellReport, keys: Iterable[str]) -> str:
    return repr([cell.axes.get(key) for key in keys])


def _number(value: object) -> float | None:
    if value == "inf":
        return math.inf
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else None
