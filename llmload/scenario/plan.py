"""A scenario's cells, and which comes next."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NoReturn

import msgspec
from msgspec.structs import replace

from llmload.config.document import Problem, SettingsError, SourceValue
from llmload.config.validate import convert, plain
from llmload.model.machine import Machine, Prediction
from llmload.model.settings import Cell, Search
from llmload.registry import Registry
from llmload.scenario import sweep
from llmload.scenario.changes import Change, Tree, apply, find, is_key, within
from llmload.scenario.machine import on_machine
from llmload.scenario.overrides import Note, PlanInput
from llmload.scenario.resolve import read, resolve
from llmload.scenario.search import MAX_VALUES, Tried, candidates, cells_to_come, default_step, next_value
from llmload.secrets import redact_settings

_MAX_SWEPT_KEYS = 64
_MAX_SWEPT_MIB = 4  # cells times the size of the scenario, which bounds the time that checking them takes


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: str
    plain: dict[str, Any]  # resolved, with its sweep or search
    notes: list[Note]  # on what the command line changed
    cells: list[Cell]  # for a search, the two at its ends, for each point of the sweep
    search: Search | None = None
    searched: Sequence[Callable[[float], Cell]] = ()  # for each point of the sweep, the cell at a value of the search
    prediction: Prediction | None = None

    @property
    def overrides(self) -> list[str]:
        """Sentences to print before the start."""
        return [str(note) for note in self.notes]

    def next_cell(self, passed: Sequence[bool | None]) -> Cell | None:
        """`passed` holds the verdict of each finished cell, or None where that is unknown."""
        if self.search is None:
            return self.cells[len(passed)] if len(passed) < len(self.cells) else None
        for cell_at, tried, value in self._searches(passed):
            if value is not None:
                return replace(cell_at(value), index=len(passed), repeat=1 + tried.count((value, True)))
        return None

    def trials_to_come(self, passed: Sequence[bool | None]) -> float:
        """How many more cells its searches can be expected to run, the next one included."""
        assert self.search
        values, repeats = candidates(self.search), self.cells[0].scenario.load.repeats
        searches = Counter(tuple(tried) for _, tried, value in self._searches(passed) if value is not None)
        return sum(count * cells_to_come(values, tried, repeats) for tried, count in searches.items())

    def _searches(self, passed: Sequence[bool | None]) -> Iterator[tuple[Callable[[float], Cell], Tried, float | None]]:
        """Each with what it has tried, and the value that it tries next unless it has ended."""
        assert self.search
        values, verdicts = candidates(self.search), deque(passed)
        for cell_at, lowest in zip(self.searched, self.cells[::2], strict=True):
            tried: list[tuple[float, bool | None]] = []
            while (value := next_value(values, tried, lowest.scenario.load.repeats)) is not None and verdicts:
                tried.append((value, verdicts.popleft()))
            yield cell_at, tried, value


class Planner:
    def __init__(self, given: PlanInput, source: str, registry: Registry, machine: Machine | None = None) -> None:
        self.given, self.source, self.registry, self.machine = given, source, registry, machine
        self.problems: list[Problem] = []

    def plan(self) -> Plan:
        """The plan is of use only if there are no `problems`."""
        given = self.given
        tree = self._apply(given.tree, given.changes)
        base, base_problems = read(on_machine(tree, self.machine), self.source, self.registry)
        search, cells = None, []
        searched: list[Callable[[float], Cell]] = []
        if given.search is None:
            cells = self._sweep()
        else:
            try:
                search, cells, searched = self._search()
            except SettingsError as error:
                self.problems += error.problems + base_problems
        if search and not tree.get("thresholds") and not all(cell.scenario.thresholds for cell in cells):
            self.problems.append(Problem(given.origin, "search", "add `thresholds`, which say what passes"))
        # Without its sweep a scenario may be incomplete, and is then kept as it was written.
        stored = plain(self._apply(plain(tree if base_problems else base), sweep.always_set(given.axes)))
        if given.axes:
            stored["sweep"] = {name: [sweep.plain_step(step, name) for step in given.axes[name]] for name in given.axes}
        if search:
            stored["search"] = plain(search)
        return Plan(name=base.name, plain=stored, notes=given.notes, cells=cells, search=search, searched=searched)

    def _apply(self, tree: Tree, changes: list[Change]) -> Tree:
        return apply(tree, changes, self.registry.workloads)

    def _cell(self, point: Sequence[sweep.Step], keys: Sequence[str]) -> Cell:
        tree = self._apply(self.given.tree, sweep.changes_of(point))
        tree = on_machine(self._apply(tree, self.given.changes), self.machine)
        scenario, problems = resolve(tree, self.source, self.registry)
        self.problems += problems
        shown = redact_settings(plain(scenario))
        axes = {key: find(shown, key)[0] for key in keys}
        name = sweep.cell_name(point, axes) or scenario.name
        return Cell(index=0, name=name, repeat=1, axes=axes, scenario=scenario)

    def _refuse(self, key: str, text: str) -> NoReturn:
        raise SettingsError(Problem(self.given.origin or self.source, key, text))

    def _points(self) -> list[tuple[sweep.Step, ...]]:
        axes = self.given.axes.values()
        count, keys = math.prod(map(len, axes)), sweep.keys_of(*axes)
        if count > sweep.MAX_CELLS:
            self._refuse("sweep", sweep.TOO_MANY_CELLS)
        if len(keys) > _MAX_SWEPT_KEYS:
            self._refuse("sweep", f"this varies more than {_MAX_SWEPT_KEYS} settings; split it")
        size = len(str(self.given.tree)) + sum(len(str(steps)) / len(steps) for steps in axes)
        if count * size > _MAX_SWEPT_MIB * 1024**2:
            self._refuse("sweep", f"its cells' settings come to more than {_MAX_SWEPT_MIB} MiB; split it")
        return list(product(*axes))

    def _sweep(self) -> list[Cell]:
        keys = sweep.keys_of(*self.given.axes.values())
        distinct: dict[bytes, Cell] = {}
        for point in self._points():
            cell = self._cell(point, keys)
            distinct.setdefault(msgspec.json.encode(plain(cell.scenario), order="sorted"), cell)
        if sum(cell.scenario.load.repeats for cell in distinct.values()) > sweep.MAX_CELLS:
            self._refuse("load.repeats", f"this makes more than {sweep.MAX_CELLS:,} cells; lower it")
        cells: list[Cell] = []
        names = Counter[str]()
        for cell in distinct.values():
            names[cell.name] += 1
            name = cell.name if names[cell.name] == 1 else f"{cell.name} #{names[cell.name]}"
            for repeat in range(1, cell.scenario.load.repeats + 1):
                cells.append(replace(cell, index=len(cells), name=name, repeat=repeat))
        return cells

    def _cell_at(self, point: Sequence[sweep.Step], setting: str, value: float) -> Cell:
        origin = self.given.origin
        step = sweep.Step((Change(setting, SourceValue(f"{value:.15g}", origin), origin),))
        return self._cell([*point, step], [*sweep.keys_of(*self.given.axes.values()), setting])

    def _checked_cell_at(self, point: Sequence[sweep.Step], setting: str, value: float) -> Cell:
        cell = self._cell_at(point, setting, value)
        if self.problems:
            raise SettingsError(*self.problems)
        return cell

    def _search(self) -> tuple[Search, list[Cell], list[Callable[[float], Cell]]]:
        """As a Plan holds it. A problem in the search itself raises SettingsError."""
        search = convert(self.given.search, Search, SourceValue("search", self.given.origin))
        setting = search.setting
        if search.low >= search.high:
            self._refuse("search", "`from` must be below `to`")
        if not is_key(setting) or within(setting, "load.repeats"):
            example = "load.users, load.rate or workload.history_tokens"
            self._refuse("search", f"`setting` must be a dotted key such as {example}")
        for key in sweep.keys_of(*self.given.axes.values()):
            if key == setting or key in Change(setting, 1, "").excludes:
                advice = "remove one, as --set search=null does"
                self._refuse("search", f"the search varies {setting}, so the sweep can't set {key}; {advice}")
        cells: list[Cell] = []
        searched: list[Callable[[float], Cell]] = []
        for point in self._points():
            low, high = self._cell_at(point, setting, search.low), self._cell_at(point, setting, search.high)
            if [low.axes[setting], high.axes[setting]] != [search.low, search.high] and not self.problems:
                self._refuse("search", f"{setting} is not a number that can be varied here; use one such as load.users")
            if all(low.axes != other.axes for other in cells):
                cells += [replace(low, index=len(cells)), replace(high, index=len(cells) + 1)]
                searched.append(partial(self._checked_cell_at, point, setting))
        whole = all(isinstance(cell.axes[setting], int) for cell in cells)
        step = search.step or default_step(search, whole=whole)
        if whole and step % 1:
            self._refuse("search", f"{setting} is a whole number, so `step` must be one too")
        if (search.high - search.low) / step > MAX_VALUES:
            self._refuse("search", f"that is more than {MAX_VALUES:,} values; set a larger `step`")
        return replace(search, step=step), cells, searched
