"""A sweep's cells as curves along one setting, with a curve for each value of the other settings."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from llmload.hooks import CellReport

LOADS = ("load.users", "load.rate")


class Point(NamedTuple):
    x: float
    repeats: list[CellReport]

    def mean(self, path: str) -> float | None:
        values = [cell.metrics.get(path) for cell in self.repeats]
        voided = [name for cell in self.repeats for finding in cell.findings for name in finding.voids]
        if None in values or any(f"{path}.".startswith(f"{name}.") for name in voided):
            return None
        return fmean(value or 0 for value in values)

    @property
    def output_tok_s(self) -> float:
        return self.mean("output_tok_s") or 0

    def has(self, kind: str) -> bool:
        return any(finding.kind == kind for cell in self.repeats for finding in cell.findings)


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
    curves = {key: [Point(x, points[x]) for x in sorted(points)] for key, points in grouped.items() if len(points) > 1}
    named = {_shared_words(points): points for points in curves.values()}
    return named if splitting and len(named) == len(curves) and all(named) else curves


def peak(points: Sequence[Point]) -> Point | None:
    return max((point for point in points if point.output_tok_s), key=lambda point: point.output_tok_s, default=None)


def knee(points: Sequence[Point]) -> Point | None:
    """The smallest load with 90% of the peak, once a clearly larger load has shown that the curve flattens."""
    points = [point for point in points if point.output_tok_s]
    if len(points) < 3 or not (top := peak(points)):
        return None
    found = next(point for point in points if point.output_tok_s >= 0.9 * top.output_tok_s)
    return found if math.isfinite(found.x) and points[-1].x >= 1.25 * found.x else None


def best_load(points: Sequence[Point]) -> Point | None:
    """The one with the most goodput, of those where every repeat met the SLO with a queue that settled."""
    meeting = [
        point
        for point in points
        if point.mean("slo_met") == 1 and point.mean("slo_attainment") is not None and not point.has("overloaded")
    ]
    return max(meeting, key=lambda point: point.mean("goodput_per_s") or 0, default=None)


def _shared_words(points: Sequence[Point]) -> str:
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
