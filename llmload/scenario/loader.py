"""A scenario's name or file, and the command line's overrides, to a checked plan."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from llmload.errors import UsageError
from llmload.registry import registry
from llmload.scenario import bundled, sweep, validate
from llmload.scenario import overrides as overriding
from llmload.scenario import search as searching
from llmload.scenario.changes import Change, Tree, apply, find, is_key, within
from llmload.scenario.document import Word, read_file
from llmload.scenario.plan import Plan
from llmload.scenario.resolve import read, resolve
from llmload.scenario.settings import SIMULATOR_HOST, Cell, Scenario, Search
from llmload.scenario.sweep import MAX_CELLS, Axes, Step
from llmload.secrets import redact

_MAX_ERRORS = 40
_MAX_SWEPT_BYTES = 4 * 1024**2  # cells times the size of the scenario, which bounds the time that checking takes


def load(
    name_or_path: str | None,
    overrides: Sequence[str] = (),
    *,
    host: str | None = None,
    users: int | None = None,
    spawn_rate: float | None = None,
    duration_s: float | None = None,
    own_users: bool = False,
    require_host: bool = True,
) -> Plan:
    """With no scenario, or `own_users`, a locustfile brings the users, and Locust's load flags stay Locust's."""
    errors: list[str] = []
    own_users = own_users or name_or_path is None
    tree, source = _read(name_or_path, errors)
    if own_users:
        users = spawn_rate = duration_s = None
    changes = overriding.collect(
        overrides, errors, host=host, users=users, spawn_rate=spawn_rate, duration_s=duration_s
    )
    planner = _Planner(overriding.override(tree, changes, errors), source, errors)
    plan = planner.plan()
    errors += _whole_run_errors(plan, planner.written.tree, source, own_users, require_host, sound=not errors)
    _raise(errors)
    return plan


def to_plain(scenario: Scenario) -> dict[str, Any]:
    plain: dict[str, Any] = validate.plain(scenario)
    return plain


def from_plain(plain: dict[str, Any]) -> Scenario:
    validator = validate.Validator(registry().workloads)
    scenario: Scenario = validator.read(plain, Scenario, "", "")
    _raise([str(problem) for problem in validator.problems])
    return scenario


def files(scenario: Scenario) -> list[Path]:
    def paths(value: object) -> Iterator[Path]:
        if isinstance(value, Path):
            yield value
        elif isinstance(value, msgspec.Struct):
            yield from paths(astuple(value))
        elif isinstance(value, tuple | list | dict):
            for item in value.values() if isinstance(value, dict) else value:
                yield from paths(item)

    return list(dict.fromkeys(paths(scenario.workload)))


def _raise(errors: list[str]) -> None:
    errors = list(dict.fromkeys(errors))
    if errors:
        more = [f"... and {len(errors) - _MAX_ERRORS} more"] if len(errors) > _MAX_ERRORS else []
        raise UsageError(redact("\n".join(errors[:_MAX_ERRORS] + more)))


def _read(name_or_path: str | None, errors: list[str]) -> tuple[Tree, str]:
    if name_or_path is None:
        return {"name": "locustfile"}, ""
    path = bundled.path(name_or_path) if name_or_path in bundled.names() else Path(name_or_path)
    try:
        tree = read_file(path, errors)
    except UsageError as error:
        unknown = isinstance(error.__context__, FileNotFoundError)
        advice = f". For a bundled scenario, {validate.suggest(path.stem, bundled.names())}" if unknown else ""
        raise UsageError("\n".join([*errors, f"{error}{advice}"])) from None
    if not isinstance(tree, dict):
        raise UsageError(f"{path}: a scenario is a mapping with keys such as `target`, `workload` and `load`")
    return tree | {"name": tree.get("name") or path.stem}, str(path)


def _whole_run_errors(
    plan: Plan, tree: Tree, source: str, own_users: bool, require_host: bool, *, sound: bool
) -> Iterator[str]:
    scenarios, prefix = [cell.scenario for cell in plan.cells], f"{source}: " if source else ""
    if own_users:
        for key in ("workload", "sweep", "search"):
            if plan.plain.get(key):
                origin = find(tree, key)[1] or source
                yield f"{origin}: {key}: this locustfile has its own users; remove it, or run sessions.py instead"
    elif sound and not all(scenario.workload for scenario in scenarios):
        yield f"{prefix}workload: is missing; add one, as in `workload: {{kind: fixed}}`"
    if sound and require_host and any(s.target.host is None and s.server is None for s in scenarios):
        yield f"{prefix}there is no host; give --host URL, set target.host, or try the simulator with --host sim"
    if len({scenario.target.host == SIMULATOR_HOST for scenario in scenarios}) > 1:
        yield f"{prefix}sweep: a run is simulated or real, not both; make two runs"


class _Planner:
    def __init__(self, written: overriding.Written, source: str, errors: list[str]) -> None:
        self.written, self.source, self.errors = written, source, errors

    def plan(self) -> Plan:
        written = self.written
        search = self._search() if written.search is not None else None
        if search:
            cells = [replace(self._cell_at(search, v), index=i) for i, v in enumerate((search.low, search.high))]
            if not cells[0].scenario.thresholds and not written.tree.get("thresholds"):
                self.errors.append(f"{written.origin}: search: add `thresholds`, which say what passes")
        else:
            cells = self._swept(written.axes) if written.search is None else []
        tree = apply(written.tree, written.changes)
        scenario, problems = read(tree, self.source)
        if not cells:
            self.errors += map(str, problems)
        # Without its sweep a scenario may be incomplete, and is then kept as it was written.
        plain = validate.plain(tree if problems else scenario)
        plain |= {"sweep": sweep.spell_axes(written.axes)} if written.axes else {}
        plain |= {"search": validate.plain(search)} if search else {}
        cell_at = (lambda value: self._checked_cell_at(search, value)) if search else None
        return Plan(
            name=scenario.name, plain=plain, overrides=written.notes, cells=cells, search=search, cell_at=cell_at
        )

    def _cell(self, point: Sequence[Step], keys: Sequence[str]) -> Cell:
        tree = apply(apply(self.written.tree, [c for step in point for c in step.changes]), self.written.changes)
        scenario, errors = resolve(tree, self.source)
        self.errors += errors
        plain = to_plain(scenario)
        axes = {key: find(plain, key)[0] for key in keys}
        name = redact(sweep.cell_name(point, axes)) or scenario.name
        return Cell(index=0, name=name, repeat=1, axes=axes, scenario=scenario)

    def _swept(self, axes: Axes) -> list[Cell]:
        origin = self.written.origin or self.source
        points = sweep.points(axes, origin)
        if len(points) * len(str(self.written.tree)) > _MAX_SWEPT_BYTES:
            raise UsageError(f"{origin}: sweep: {len(points)} cells of a scenario this large pass the limit of 4 MiB")
        keys = sweep.keys_of([step for steps in axes.values() for step in steps])
        distinct: dict[bytes, Cell] = {}
        for point in points:
            cell = self._cell(point, keys)
            distinct.setdefault(msgspec.json.encode(to_plain(cell.scenario), order="sorted"), cell)
        if sum(cell.scenario.load.repeats for cell in distinct.values()) > MAX_CELLS:
            raise UsageError(f"{origin}: load.repeats: with the repeats there are more than {MAX_CELLS:,} cells")
        cells: list[Cell] = []
        names: list[str] = []
        for cell in distinct.values():
            names.append(cell.name)
            name = cell.name if names.count(cell.name) == 1 else f"{cell.name} #{names.count(cell.name)}"
            cells += [replace(cell, name=name, repeat=n + 1) for n in range(cell.scenario.load.repeats)]
        return [replace(cell, index=index) for index, cell in enumerate(cells)]

    def _cell_at(self, search: Search, value: float) -> Cell:
        change = Change(search.setting, Word(f"{value:.15g}", self.written.origin), self.written.origin)
        return self._cell([Step((change,))], [search.setting])

    def _checked_cell_at(self, search: Search, value: float) -> Cell:
        cell = self._cell_at(search, value)
        _raise(self.errors)
        return cell

    def _search(self) -> Search | None:
        validator, origin = validate.Validator(), self.written.origin
        search: Search = validator.read(self.written.search, Search, "search", origin)
        if validator.problems:
            self.errors += map(str, validator.problems)
            return None
        if self.written.axes:
            fault = "a scenario has a `sweep` or a `search`, not both; remove one"
        elif search.low >= search.high:
            fault = "`from` must be below `to`"
        elif not is_key(search.setting) or within(search.setting, "load.repeats"):
            fault = "`setting` must be a dotted key such as load.users, load.rate or workload.history_tokens"
        else:
            before = len(self.errors)
            ends = [self._cell_at(search, value).axes[search.setting] for value in (search.low, search.high)]
            whole = all(type(end) is int for end in ends)
            step = search.step or searching.default_step(search, whole=whole)
            if len(self.errors) > before:
                return search
            if not all(type(end) in (int, float) for end in ends):
                fault = f"{search.setting} is not a number; use one such as load.users or load.rate"
            elif whole and step % 1:
                fault = f"{search.setting} is a whole number, so `step` must be one too"
            elif (search.high - search.low) / step > searching.MAX_VALUES:
                fault = f"that is more than {searching.MAX_VALUES:,} values; set a larger `step`"
            else:
                return replace(search, step=step)
        self.errors.append(f"{origin}: search: {fault}")
        return None
