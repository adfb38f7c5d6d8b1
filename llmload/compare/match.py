"""Finds the cells of several runs that put the same load on their servers, and says what else differed."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec

from llmload.config import validate
from llmload.model.repeats import Repeats
from llmload.model.report import CellReport, Report
from llmload.model.sections import Column
from llmload.model.settings import Scenario
from llmload.model.units import Settings
from llmload.registry import Registry

Flat = dict[str, str]
Sides = dict[str, Repeats]  # by the run's label, the baseline first; empty where a run has no such cell

# Keys of a workload or load that don't change what the server is sent, but at most the order within a release.
_INCIDENTAL = re.compile(r"workload(\.\d+)?\.(name|model|slo|order)(\.|$)|load\.(repeats|cooldown|max_errors)$")
_LEVELS = {"load.users": Column("Users"), "load.rate": Column("Rate", "conversations/s")}
# How long a cell lasts often grows with its load, and makes no new shape.
_LEVEL_OR_LENGTH = re.compile(r"load\.(users$|rate$|requests|duration|warmup)")
_ABSOLUTE_PATH = re.compile(r"(/|[A-Za-z]:\\).*")
_fields = cache(msgspec.structs.fields)


class Match(NamedTuple):
    """One workload under one load."""

    name: str
    shape: str  # its name without the level of load
    axis: Column | None  # users or rate
    level: float | None
    sides: Sides

    def pairs(self) -> list[Sides]:
        """The baseline with each later run."""
        baseline, *others = self.sides.items()
        return [dict([baseline, other]) for other in others]


def match(runs: Mapping[str, Report]) -> list[Match]:
    found = _grouped({label: Repeats(report.cells) for label, report in runs.items()}, _offered)
    found = [(key | own, sides) for key, alike in found for own, sides in _variants(alike)]
    given = [next(side[0].name for side in sides.values() if side) for _, sides in found]
    names = _names([key for key, _ in found], given)
    shapes = _names(
        [{path: value for path, value in key.items() if not _LEVEL_OR_LENGTH.match(path)} for key, _ in found],
        # A cell's axes can't give these: only its name has the labels of a sweep's named steps.
        [re.sub(r"(^| )(users|rate)=\S+", "", name).strip() for name in given],
    )
    matches = []
    for name, shape, (key, sides) in zip(names, shapes, found, strict=True):
        axis, level = next(((axis, float(key[k])) for k, axis in _LEVELS.items() if k in key), (None, None))
        matches.append(Match(name, shape, axis, level, sides))
    return matches


def differences(matches: Sequence[Match], runs: Mapping[str, Report]) -> dict[str, list[str]]:
    """By setting, its values in each run."""
    sides = [[_described(cell, run) for each in matches for cell in each.sides[label]] for label, run in runs.items()]
    found = {}
    for path in dict.fromkeys(path for side in sides for flat in side for path in flat):
        values = [list(dict.fromkeys(flat.get(path, "-") for flat in side)) for side in sides]
        if any(set(each) != set(values[0]) for each in values):
            found[path] = [", ".join(each[:8]) + (", ..." if len(each) > 8 else "") for each in values]
    return {path: found[path] for path in found if "dtype" in path} | found  # data types matter most, so they lead


def _offered(cell: CellReport) -> Flat:
    return {
        path: re.split(r"[/\\]", value)[-1] if _ABSOLUTE_PATH.fullmatch(value) else value
        for path, value in _settings(cell).items()
        if path.startswith(("workload.", "load.")) and not _INCIDENTAL.match(path)
    }


def _variants(sides: Sides) -> list[tuple[Flat, Sides]]:
    """A run may sweep something else under one load, such as a server flag. Those cells are not repeats."""
    swept: list[str] = []
    for side in sides.values():
        swept += _varying([_settings(repeats[-1]) for repeats in Repeats.by_name(side).values()])
    return _grouped(sides, lambda cell: {path: _settings(cell).get(path, "-") for path in swept})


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
    paths = dict.fromkeys(path for flat in flats for path in flat)
    return [path for path in paths if len({flat.get(path) for flat in flats}) > 1]


def with_defaults(report: Report, registry: Registry) -> Report:
    """A run from an earlier release lacks the keys that were added since, and gets their defaults."""
    cells = []
    for cell in report.cells:
        settings, kinds = _completed(cell.settings, Scenario), registry.workloads
        settings["workload"] = [_completed(each, kinds.get(each.get("kind"))) for each in settings["workload"] or ()]
        cells.append(msgspec.structs.replace(cell, settings=settings))
    return msgspec.structs.replace(report, cells=cells)


def _settings(cell: CellReport) -> Flat:
    mix = cell.settings["workload"]
    workload = mix[0] if len(mix) == 1 else dict(enumerate(mix, 1))
    return dict(_flat("", cell.settings | {"workload": workload}))


def _completed(stored: Mapping[str, Any], settings_type: type[msgspec.Struct] | None) -> dict[str, Any]:
    completed = dict(stored)
    for field in _fields(settings_type) if settings_type else ():
        if not field.required:
            key = field.encode_name
            default = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
            if key not in stored:
                completed[key] = validate.plain(default)
            elif isinstance(default, Settings) and isinstance(stored[key], Mapping):
                completed[key] = _completed(stored[key], type(default))
    return completed


def _described(cell: CellReport, report: Report) -> Flat:
    server = msgspec.to_builtins(cell.server or report.run.server)
    around = {"reported": server, "versions": report.run.versions, "clock": report.run.clock}
    return _settings(cell) | dict(_flat("", around))


def _flat(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flat(f"{path}.{key}" if path else key, inner)
    elif isinstance(value, float) and value.is_integer():
        yield path, str(int(value))
    elif value is not None:
        yield path, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
