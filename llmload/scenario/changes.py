"""Settings addressed by dotted key, as `--set`, Locust's flags, sweeps and searches do it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from llmload.config.document import MAX_DEPTH, Problem, SettingsError, SourceValue, origin_of
from llmload.config.validate import suggest
from llmload.model.workload import Workload

Tree = dict[str, Any]

# Setting the one removes the others, which could not stand beside it.
_EXCLUDES = {
    "load.users": ("load.rate", "load.arrivals", "load.max_in_flight"),
    "load.rate": ("load.users", "load.start"),
    "load.duration": ("load.requests", "workload.rounds"),
    "load.requests": ("load.duration", "workload.rounds"),
    "load.ramp": ("load.spawn_rate",),
    "workload.rounds": ("load.duration", "load.requests"),
}


class Change(NamedTuple):
    key: str
    value: Any  # None removes the key
    origin: str

    @property
    def excludes(self) -> list[str]:
        if self.value is None:
            return []
        if length := re.fullmatch(r"(workload(?:\.[^.]+)?)\.(max_)?output_tokens", self.key):
            return [f"{length[1]}.output_tokens" if length[2] else f"{length[1]}.max_output_tokens"]
        return list(_EXCLUDES.get(self.key, ()))

    def replaces(self, key: str) -> bool:
        """Whether a sweep or search over `key` is left with nothing to vary."""
        spellings = {key, re.sub(r"^workload\.[^.]+\.", "workload.", key)}
        return any(within(spelling, self.key, *self.excludes) for spelling in spellings)


def within(key: str, *sections: str) -> bool:
    return any(key == section or key.startswith((f"{section}.", f"{section}[")) for section in sections)


def is_key(key: str) -> bool:
    return bool(re.fullmatch(rf"[^.\s]+(\.[^.]+){{0,{MAX_DEPTH}}}", key))


def apply(tree: Tree, changes: Iterable[Change], kinds: Mapping[str, type[Workload]] = {}) -> Tree:
    """A changed copy. `kinds` matters only below `workload`, where it tells a setting from a workload's name."""
    changes = sorted(changes, key=lambda change: not change.key.endswith(".kind"))  # a new kind starts afresh
    # Removals go first, so that two keys that exclude each other clash instead of the last one winning.
    removals = [Change(key, None, change.origin) for change in changes for key in change.excludes]
    for change in removals + changes:
        path = change.key.split(".", 1) if within(change.key, "sweep") else change.key.split(".")
        if path[0] == "workload" and path[1:] and isinstance(tree.get("workload"), dict | list):
            tree = tree | {"workload": _put_in_workloads(tree["workload"], path[1:], change, kinds.values())}
        else:
            tree = _put(tree, path, change)
    return tree


def find(tree: Tree, key: str) -> tuple[Any, str]:
    """The value at `key` (for a mix, the first that there is), and where it or its nearest section was written."""
    node: Any = tree
    origin = ""
    for part in key.split("."):
        if isinstance(node, list):
            items = [item for item in node if isinstance(item, dict)]
            node = next((item for item in items if part in item or _label(item) == part), None)
        if isinstance(node, dict) and part not in node and _label(node) == part:
            continue
        if not isinstance(node, dict) or part not in node:
            return None, origin
        origin = origin_of(next(name for name in node if name == part), origin)
        node = node[part]
    return node, origin


def _put(node: Any, path: list[str], change: Change) -> Any:
    name, *rest = path
    if change.value is None and not (isinstance(node, dict) and name in node):
        return node
    mapping = dict(node) if isinstance(node, dict) else {}
    if rest:
        mapping[SourceValue(name, change.origin)] = _put(mapping.get(name), rest, change)
    else:
        mapping.pop(name, None)  # a dict would keep the old key, and with it the old origin
        if change.value is not None:
            mapping[SourceValue(name, change.origin)] = change.value
    return mapping


def _label(workload: Any) -> Any:
    return (workload.get("name") or workload.get("kind")) if isinstance(workload, dict) else None


def _put_in_workloads(workloads: Any, path: list[str], change: Change, kinds: Iterable[type[Workload]]) -> list[Any]:
    items = workloads if isinstance(workloads, list) else [workloads]
    labels = [str(_label(item)) for item in items]
    settings = {"kind"}.union(*(kind.__struct_encode_fields__ for kind in kinds))
    name, *rest = path
    if name in labels and (rest or name not in settings):
        if not rest:
            items = [change.value if label == name else item for label, item in zip(labels, items, strict=True)]
            return [item for item in items if item is not None]
        return [_put_in_workload(item, rest, change) if str(_label(item)) == name else item for item in items]
    if rest and name not in settings and change.value is not None:
        raise SettingsError(Problem(change.origin, change.key, f"no workload is named {name}{suggest(name, labels)}"))
    return [_put_in_workload(item, path, change) for item in items]


def _put_in_workload(workload: Any, path: list[str], change: Change) -> Any:
    if path == ["kind"] and isinstance(workload, dict) and workload.get("kind") not in (None, change.value):
        workload = {key: value for key, value in workload.items() if key in Workload.__struct_fields__}
    return _put(workload, path, change)
