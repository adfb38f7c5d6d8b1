"""Finds the cells of several runs that put the same load on their servers."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from llmload.model.repeats import Repeats
from llmload.model.report import CellReport, Report
from llmload.model.sections import Column
from llmload.model.settings import INCIDENTAL

Flat = dict[str, str]
Sides = dict[str, Repeats]  # by the run's label, the baseline first; empty where a run has no such cell

# Keys of a workload or load that don't change what the server is sent, but at most the order within a release.
_INCIDENTAL = re.compile(r"workload(\.\d+)?\.(name|model|slo|order)(\.|$)|load\.(repeats|cooldown|max_errors)$")
_LEVELS = {"load.users": Column("Users"), "load.rate": Column("Rate", "conversations/s")}
# How long a cell lasts often grows with its load, and makes no new shape.
_LEVEL_OR_LENGTH = re.compile(r"load\.(users$|rate$|requests|duration|warmup)")
_LENGTHS = re.compile(r"input_tokens=(\w+) output_tokens=(\w+)")
_ABSOLUTE_PATH = re.compile(r"(/|[A-Za-z]:\\).*")


class Match(NamedTuple):
    """One workload under one load."""

    name: str
    shape: str  # its name without the level of load
    axis: Column | None  # users or rate
    level: float | None
    sides: Sides

    @property
    def is_open_loop(self) -> bool:
        """Its arrivals come at a rate, and not all at once."""
        return self.axis == _LEVELS["load.rate"] and self.level != math.inf

    def pairs(self) -> list[Sides]:
        """The baseline with each later run."""
        baseline, *others = self.sides.items()
        return [dict([baseline, other]) for other in others]


def match(runs: Mapping[str, Report]) -> list[Match]:
    found = _grouped({label: Repeats(report.cells) for label, report in runs.items()}, offered)
    found = [(key | own, sides) for key, alike in found for own, sides in _variants(alike)]
    given = [next(side[0].name for side in sides.values() if side) for _, sides in found]
    names = _names([key for key, _ in found], given)
    shapes = _names(
        [{path: value for path, value in key.items() if not _LEVEL_OR_LENGTH.match(path)} for key, _ in found],
        # A cell's axes can't give these: only its name has the labels of a sweep's named steps.
        [re.sub(r"(^| )(users|rate)=\S+", "", name).strip() for name in given],
    )
    shapes = [_LENGTHS.sub(r"\1 in/\2 out", shape) for shape in shapes]
    matches = []
    for name, shape, (key, sides) in zip(names, shapes, found, strict=True):
        axis, level = next(((axis, float(key[k])) for k, axis in _LEVELS.items() if k in key), (None, None))
        matches.append(Match(name, shape, axis, level, sides))
    return matches


def by_shape(matches: Sequence[Match]) -> dict[str, list[Match]]:
    """Each shape's cells, from the lightest load up."""
    shapes: dict[str, list[Match]] = {each.shape: [] for each in matches}
    for each in sorted(matches, key=lambda each: each.level or 0):
        shapes[each.shape].append(each)
    return shapes


def offered(cell: CellReport) -> Flat:
    return {
        path: re.split(r"[/\\]", value)[-1] if _ABSOLUTE_PATH.fullmatch(value) else value
        for path, value in flat_settings(cell).items()
        if path.startswith(("workload.", "load.")) and not _INCIDENTAL.match(path)
    }


def _variants(sides: Sides) -> list[tuple[Flat, Sides]]:
    """A run may sweep something else under one load, such as a server flag. Those cells are not repeats."""
    swept: list[str] = []
    for side in sides.values():
        swept += _varying([flat_settings(repeats[-1]) for repeats in Repeats.by_name(side).values()])
    return _grouped(sides, lambda cell: {path: flat_settings(cell).get(path, "-") for path in swept})


def _grouped(sides: Sides, key_of: Callable[[CellReport], Flat]) -> list[tuple[Flat, Sides]]:
    groups: dict[frozenset[tuple[str, str]], tuple[Flat, Sides]] = {}
    for label, cells in sides.items():
        for cell in cells:
            key = key_of(cell)
            _, group = groups.setdefault(frozenset(key.items()), (key, dict.fromkeys(sides, Repeats())))
            group[label] = Repeats([*group[label], cell])
    return list(groups.values())


def _names(keys: Sequence[Flat], given: list[str]) -> list[str]:
    """The given names if they tell the keys apart, and no more; else names made of the settings that vary."""
    frozen = [frozenset(key.items()) for key in keys]
    if all(given) and len(set(frozen)) == len(set(given)) == len(set(zip(frozen, given, strict=True))):
        return given
    varying = _varying(keys)
    ends = [path.rsplit(".", 1)[-1] for path in varying]
    short = dict(zip(varying, ends if len(set(ends)) == len(ends) else varying, strict=True))
    return [
        " ".join(f"{short[path]}={key[path]}" for path in varying if path in key) or key.get("workload.kind", "all")
        for key in keys
    ]


def _varying(flats: Sequence[Flat]) -> list[str]:
    paths = dict.fromkeys(path for each in flats for path in each)
    return [path for path in paths if len({each.get(path) for each in flats}) > 1]


def flat_settings(cell: CellReport) -> Flat:
    mix = cell.settings["workload"]
    workload = mix[0] if len(mix) == 1 else dict(enumerate(mix, 1))
    settings = {key: value for key, value in cell.settings.items() if key not in INCIDENTAL}
    return dict(flat("", settings | {"workload": workload}))


def flat(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from flat(f"{path}.{key}" if path else key, inner)
    elif isinstance(value, float) and value.is_integer():
        yield path, str(int(value))
    elif value is not None:
        yield path, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
