"""What `--set` and Locust's flags do to a scenario, its sweep and its search."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from llmload.config.document import SourceValue
from llmload.config.validate import plain
from llmload.errors import UsageError
from llmload.model.settings import SIMULATOR_HOST
from llmload.registry import Registry
from llmload.scenario import sweep
from llmload.scenario.changes import Change, Tree, apply, find, parse_set, within
from llmload.secrets import redact, redact_settings


class Written(NamedTuple):
    """A cell is `tree`, then its point of the sweep or search, then `changes`."""

    tree: Tree
    axes: sweep.Axes
    search: Any
    origin: str  # of the sweep or search
    changes: list[Change]
    notes: list[str]


def collect(
    sets: Sequence[str],
    errors: list[str],
    *,
    host: str | None,
    users: int | None,
    spawn_rate: float | None,
    duration_s: float | None,
) -> list[Change]:
    """Locust's flags win over `--set`."""
    changes = []
    for text in sets:
        try:
            changes.append(parse_set(text, errors))
        except UsageError as error:
            errors.append(str(error))
    flags = {
        "--host": ("target.host", host),
        "-u": ("load.users", users),
        "-r": ("load.spawn_rate", spawn_rate),
        "-t": ("load.duration", duration_s),
    }
    for flag, (key, value) in flags.items():
        if value is not None:
            change = Change(key, SourceValue(value if isinstance(value, str) else f"{value:.15g}", flag), flag)
            changes = [*(other for other in changes if not change.replaces(other.key)), change]
    return changes


def override(tree: Tree, changes: list[Change], errors: list[str], registry: Registry) -> Written:
    reshaping = [change for change in changes if within(change.key, "sweep") or within(change.key, "search")]
    changes = [change for change in changes if change not in reshaping]
    tree = apply(tree, reshaping, registry)
    axes, search = sweep.read_axes(tree, errors), tree.get("search")
    origin = find(tree, "sweep" if search is None else "search")[1]
    tree = {key: value for key, value in tree.items() if key not in ("sweep", "search")}
    for axis in {change.key.removeprefix("sweep.") for change in reshaping} & set(axes):
        keys = sweep.keys_of(axes[axis])  # an axis from the command line takes its keys from the others
        axes = sweep.without({name: axes[name] for name in axes if name != axis}, keys.__contains__) | {
            axis: axes[axis]
        }
    errors += sweep.clashes(axes)
    notes = [_describe(change, tree, registry) for change in reshaping + changes]
    voided = [_voided(change, tree) for change in changes]
    host = find(apply(tree, [change for change in changes if within(change.key, "target")], registry), "target.host")[0]
    if host and host != SIMULATOR_HOST:
        voided.append(Change("simulator", None, "a real host"))
        if tree.get("server") and not find(tree, "target.host")[0]:
            changes = [*changes, Change("server", None, "a real host")]
            voided.append(changes[-1])
            notes.append("A host is given, so `server` is not started and none of its flags is applied.")

    def replacer(key: str) -> str | None:
        return next((change.origin for change in voided if change.replaces(key)), None)

    for key in sweep.keys_of(*axes.values()):
        if cause := replacer(key):
            notes.append(f"The sweep over {key} is replaced by {cause}.")
    if isinstance(search, dict) and (cause := replacer(str(search.get("setting")))):
        notes.append(f"The search over {search['setting']} is replaced by {cause}.")
        search = None
    return Written(tree, sweep.without(axes, lambda key: bool(replacer(key))), search, origin, changes, notes)


def _voided(change: Change, tree: Tree) -> Change:
    """A new kind takes the whole of the old workload's sweep with it."""
    if re.fullmatch(r"workload(\.[^.]+)?\.kind", change.key) and find(tree, change.key)[0] not in (None, change.value):
        return change._replace(key=change.key.removesuffix(".kind"))
    return change


def _describe(change: Change, tree: Tree, registry: Registry) -> str:
    if change.value is None:
        return f"{change.origin} removes {change.key}."
    value = find(redact_settings(plain(apply({}, [change], registry))), change.key)[0] or plain(change.value)
    shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    rivals = [rival for rival in change.rivals if find(tree, rival)[0] is not None]
    instead = f", in place of {' and '.join(rivals)}" if rivals else ""
    return redact(f"{change.origin} sets {change.key} to {shown}{instead}.")
