"""A scenario's cells, and which comes next."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import msgspec
from msgspec.structs import replace

from llmload.config.document import SourceValue
from llmload.config.validate import Validator, plain
from llmload.errors import UsageError
from llmload.model.settings import Cell, Search
from llmload.registry import Registry
from llmload.scenario import sweep
from llmload.scenario.changes import Change, apply, find, is_key, within
from llmload.scenario.overrides import Written
from llmload.scenario.resolve import read, resolve
from llmload.scenario.search import MAX_VALUES, candidates, default_step, next_value
from llmload.scenario.sweep import MAX_CELLS
from llmload.secrets import redact_settings

_MAX_SWEPT_KEYS = 64
_MAX_SWEPT_MIB = 4  # cells times the size of the scenario, which bounds the time that checking them takes


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: str
    plain: dict[str, Any]  # resolved, with its sweep or search
    overrides: list[str]  # sentences to print before the start
    cells: list[Cell]  # for a search, the two at its ends
    search: Search | None = None
    cell_at: Callable[[float], Cell] | None = None  # for a value of the search

    def next_cell(self, passed: Sequence[bool | None]) -> Cell | None:
        """`passed` holds the verdict of each finished cell, or None where that is unknown."""
        if self.search is None or self.cell_at is None:
            return self.cells[len(passed)] if len(passed) < len(self.cells) else None
        values, repeats = candidates(self.search), self.cells[0].scenario.load.repeats
        tried: list[tuple[float, bool | None]] = []
        while (value := next_value(values, tried, repeats)) is not None:
            if len(tried) == len(passed):
                return replace(self.cell_at(value), index=len(tried), repeat=1 + tried.count((value, True)))
            tried.append((value, passed[len(tried)]))
        return None


@dataclass(frozen=True)
class Planner:
    written: Written
    source: str
    errors: list[str]  # the plan is of use only if this stays empty
    registry: Registry

    def plan(self) -> Plan:
        written = self.written
        tree = apply(written.tree, written.changes, self.registry)
        base, problems = read(tree, self.source, self.registry)
        search, cells = (None, self._sweep()) if written.search is None else self._search()
        if not cells:
            self.errors.extend(map(str, problems))
        if search and not tree.get("thresholds"):
            self.errors.append(f"{written.origin}: search: add `thresholds`, which say what passes")
        # Without its sweep a scenario may be incomplete, and is then kept as it was written.
        stored = plain(apply(plain(tree if problems else base), sweep.always_set(written.axes), self.registry))
        stored |= {"sweep": sweep.spell_axes(written.axes)} if written.axes else {}
        stored |= {"search": plain(search)} if search else {}
        cell_at = partial(self._probe, search.setting) if search else None
        return Plan(name=base.name, plain=stored, overrides=written.notes, cells=cells, search=search, cell_at=cell_at)

    def _cell(self, point: Sequence[sweep.Step], keys: Sequence[str]) -> Cell:
        tree = apply(self.written.tree, [change for step in point for change in step.changes], self.registry)
        scenario, errors = resolve(apply(tree, self.written.changes, self.registry), self.source, self.registry)
        self.errors.extend(errors)
        shown = redact_settings(plain(scenario))
        axes = {key: find(shown, key)[0] for key in keys}
        return Cell(index=0, name=sweep.cell_name(point, axes) or scenario.name, repeat=1, axes=axes, scenario=scenario)

    def _sweep(self) -> list[Cell]:
        axes, origin = self.written.axes, self.written.origin or self.source
        count = math.prod(map(len, axes.values()))
        if count > MAX_CELLS:
            raise UsageError(f"{origin}: sweep: this makes more than {MAX_CELLS:,} cells; shorten it, or use a search")
        keys = sweep.keys_of(*axes.values())
        if len(keys) > _MAX_SWEPT_KEYS:
            raise UsageError(f"{origin}: sweep: this varies more than {_MAX_SWEPT_KEYS} settings; split it")
        size = len(str(self.written.tree)) + sum(len(str(steps)) / len(steps) for steps in axes.values())
        if count * size > _MAX_SWEPT_MIB * 1024**2:
            raise UsageError(f"{origin}: sweep: its cells' settings come to more than {_MAX_SWEPT_MIB} MiB; split it")
        distinct: dict[bytes, Cell] = {}
        for point in product(*axes.values()):
            cell = self._cell(point, keys)
            distinct.setdefault(msgspec.json.encode(plain(cell.scenario), order="sorted"), cell)
        if sum(cell.scenario.load.repeats for cell in distinct.values()) > MAX_CELLS:
            raise UsageError(f"{origin}: load.repeats: this makes more than {MAX_CELLS:,} cells; lower it")
        cells: list[Cell] = []
        names = Counter[str]()
        for cell in distinct.values():
            names[cell.name] += 1
            name = cell.name if names[cell.name] == 1 else f"{cell.name} #{names[cell.name]}"
            for repeat in range(1, cell.scenario.load.repeats + 1):
                cells.append(replace(cell, index=len(cells), name=name, repeat=repeat))
        return cells

    def _cell_at(self, setting: str, value: float) -> Cell:
        origin = self.written.origin
        return self._cell([sweep.Step((Change(setting, SourceValue(f"{value:.15g}", origin), origin),))], [setting])

    def _probe(self, setting: str, value: float) -> Cell:
        cell = self._cell_at(setting, value)
        if self.errors:
            raise UsageError("\n".join(self.errors))
        return cell

    def _search(self) -> tuple[Search | None, list[Cell]]:
        validator, origin = Validator(), self.written.origin
        search: Search = validator.read(self.written.search, Search, "search", origin)
        if validator.problems:
            self.errors.extend(map(str, validator.problems))
            return None, []
        try:
            return self._ends(search)
        except ValueError as error:
            self.errors.append(f"{origin}: search: {error}")
            return None, []

    def _ends(self, search: Search) -> tuple[Search, list[Cell]]:
        if self.written.axes:
            raise ValueError("a scenario has a `sweep` or a `search`, not both; remove one")
        if search.low >= search.high:
            raise ValueError("`from` must be below `to`")
        if not is_key(search.setting) or within(search.setting, "load.repeats"):
            raise ValueError("`setting` must be a dotted key such as load.users, load.rate or workload.history_tokens")
        cells = [
            self._cell_at(search.setting, search.low),
            replace(self._cell_at(search.setting, search.high), index=1),
        ]
        ends = [cell.axes[search.setting] for cell in cells]
        if ends != [search.low, search.high] and not self.errors:
            raise ValueError(f"{search.setting} is not a number that can be varied here; use one such as load.users")
        whole = all(isinstance(end, int) for end in ends)
        step = search.step or default_step(search, whole=whole)
        if whole and step % 1:
            raise ValueError(f"{search.setting} is a whole number, so `step` must be one too")
        if (search.high - search.low) / step > MAX_VALUES:
            raise ValueError(f"that is more than {MAX_VALUES:,} values; set a larger `step`")
        return replace(search, step=step), cells
