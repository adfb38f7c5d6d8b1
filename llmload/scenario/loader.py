"""A scenario's name or file, and the command line's overrides, to a checked plan."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from llmload.config import validate
from llmload.config.document import read_file
from llmload.errors import UsageError
from llmload.model.settings import SIMULATOR_HOST, Scenario
from llmload.registry import Registry
from llmload.scenario import bundled
from llmload.scenario.changes import Tree, find
from llmload.scenario.overrides import collect, override
from llmload.scenario.plan import Plan, Planner
from llmload.secrets import redact

_MAX_ERRORS = 40
_SCENARIO_USERS = ("workload", "sweep", "search", "load.users", "load.rate", "load.duration", "load.requests")


def load(
    name_or_path: str | None,
    overrides: Sequence[str] = (),
    *,
    registry: Registry,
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
    changes = collect(overrides, errors, host=host, users=users, spawn_rate=spawn_rate, duration_s=duration_s)
    plan = Planner(override(tree, changes, errors, registry), source, errors, registry).plan()
    scenarios, prefix = [cell.scenario for cell in plan.cells], f"{source}: " if source else ""

    def is_sound(section: str) -> bool:
        return not any(re.search(rf": {section}\b", error) for error in errors)

    if own_users:
        for key in _SCENARIO_USERS:
            if find(plan.plain, key)[0]:
                origin = find(tree, key)[1] or "--set"
                errors.append(f"{origin}: {key}: this locustfile has its own users; remove it, or run sessions.py")
    elif is_sound("workload") and not all(scenario.workload for scenario in scenarios):
        errors.append(f"{prefix}workload: is missing; add one, as in `workload: {{kind: fixed}}`")
    if require_host and is_sound("(target|server)") and any(s.target.host is None and not s.server for s in scenarios):
        errors.append(f"{prefix}there is no host; give --host URL, set target.host, or simulate one with --host sim")
    if len({scenario.target.host == SIMULATOR_HOST for scenario in scenarios}) > 1:
        errors.append(f"{prefix}sweep: a run is simulated or real, not both; make two runs")
    _raise(errors)
    return plan


def to_plain(scenario: Scenario) -> dict[str, Any]:
    plain: dict[str, Any] = validate.plain(scenario)
    return plain


def from_plain(plain: dict[str, Any], registry: Registry) -> Scenario:
    validator = validate.Validator(registry.workloads)
    scenario: Scenario = validator.read(plain, Scenario, "", "")
    _raise([str(problem) for problem in validator.problems])
    return scenario


def files(scenario: Scenario) -> list[Path]:
    def paths(value: object) -> Iterator[Path]:
        if isinstance(value, Path):
            yield value
        elif isinstance(value, Struct):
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
