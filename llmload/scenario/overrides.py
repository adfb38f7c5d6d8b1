"""What `--set` and Locust's flags do to a scenario, its sweep and its search."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from llmload.config.document import Problem, SettingsError, SourceValue, read_flag
from llmload.config.validate import plain
from llmload.model.settings import ANNOTATIONS, SIMULATOR_HOST
from llmload.scenario import sweep
from llmload.scenario.changes import Change, Tree, apply, find, is_key, within
from llmload.secrets import redact, redact_settings

_FLAG_KEYS = {"--host": "target.host", "-u": "load.users", "-r": "load.spawn_rate", "-t": "load.duration"}


class Changed(NamedTuple):
    origin: str  # the flag
    key: str
    value: str | None  # as it may be shown. None if the key was removed
    displaced: Sequence[str] = ()  # the scenario's keys that can't stand beside it

    def __str__(self) -> str:
        return self.told_as(f"{self.origin} {'removes' if self.value is None else 'sets'}")

    def told_as(self, subject_and_verb: str) -> str:
        value = "" if self.value is None else f" to {self.value}"
        instead = f", in place of {' and '.join(self.displaced)}" if self.displaced else ""
        return redact(f"{subject_and_verb} {self.key}{value}{instead}.")


class Replaced(NamedTuple):
    """A sweep or search that is left with nothing to vary."""

    origin: str  # of what replaces it
    section: Literal["sweep", "search"]
    key: str

    def __str__(self) -> str:
        return f"The {self.section} over {self.key} is replaced by {self.origin}."


Note = Changed | Replaced | str


class PlanInput(NamedTuple):
    """A cell is `tree`, then its point of the sweep or search, then `changes`."""

    tree: Tree
    axes: sweep.Axes
    search: Any
    origin: str  # of the sweep or search
    changes: list[Change]
    notes: list[Note]


def read_changes(sets: Sequence[str], flags: Mapping[str, str | float | None]) -> tuple[list[Change], list[Problem]]:
    """Locust's flags win over `--set`."""
    changes, problems = [], []
    for text in sets:
        key, equals, written = text.partition("=")
        key = key.strip()
        if not equals or not is_key(key):
            advice = "write KEY=VALUE with a dotted key, as in --set load.users=8"
            problems.append(Problem(f"--set {key:.60}", "", advice))
            continue
        try:
            value, found = read_flag(written, f"--set {key}")
            changes.append(Change(key, value, "--set"))
        except SettingsError as error:
            found = error.problems
        problems += found
    for flag, given in flags.items():
        if given is not None:
            text = given if isinstance(given, str) else f"{given:.15g}"
            change = Change(_FLAG_KEYS[flag], SourceValue(text, flag), flag)
            changes = [*(other for other in changes if not change.replaces(other.key)), change]
    return changes, problems


def override(tree: Tree, given: list[Change]) -> tuple[PlanInput, list[Problem]]:
    plan_changes = [change for change in given if within(change.key, "sweep", "search")]
    changes = [change for change in given if change not in plan_changes]
    tree = apply(tree, plan_changes)
    axes, problems = sweep.read_axes(tree)
    search = tree.get("search")
    origin = find(tree, "sweep" if search is None else "search")[1]
    tree = {key: value for key, value in tree.items() if key not in ("sweep", "search")}
    for axis in {change.key.removeprefix("sweep.") for change in plan_changes} & set(axes):
        steps = axes.pop(axis)  # an axis from the command line takes its keys from the others
        axes = sweep.without(axes, sweep.keys_of(steps)) | {axis: steps}
    problems += sweep.clashes(axes)
    worth_noting = [change for change in plan_changes + changes if not within(change.key, *ANNOTATIONS)]
    notes: list[Note] = [_changed(change, tree) for change in worth_noting]
    replacing = [_widen(change, tree) for change in changes]
    host = find(apply(tree, [change for change in changes if within(change.key, "target")]), "target.host")[0]
    if host and host != SIMULATOR_HOST:
        replacing.append(Change("simulator", None, "a real host"))
        if tree.get("server") and not find(tree, "target.host")[0]:
            changes.append(Change("server", None, "a real host"))
            replacing.append(changes[-1])
            notes.append("A host is given, so `server` is not started and none of its flags is applied.")

    def replaced_by(key: str) -> str | None:
        return next((change.origin for change in replacing if change.replaces(key)), None)

    replaced = {key: cause for key in sweep.keys_of(*axes.values()) if (cause := replaced_by(key))}
    notes += [Replaced(cause, "sweep", key) for key, cause in replaced.items()]
    if isinstance(search, dict) and (cause := replaced_by(str(search.get("setting")))):
        notes.append(Replaced(cause, "search", str(search["setting"])))
        search = None
    return PlanInput(tree, sweep.without(axes, replaced), search, origin, changes, notes), problems


def _widen(change: Change, tree: Tree) -> Change:
    """A new kind replaces the whole of the old workload, and so every sweep over it."""
    if re.fullmatch(r"workload(\.[^.]+)?\.kind", change.key) and find(tree, change.key)[0] not in (None, change.value):
        return change._replace(key=change.key.removesuffix(".kind"))
    return change


def _changed(change: Change, tree: Tree) -> Changed:
    if change.value is None:
        return Changed(change.origin, change.key, None)
    value = redact_settings({change.key: plain(change.value)})[change.key]
    shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    displaced = [key for key in change.excludes if find(tree, key)[0] is not None]
    return Changed(change.origin, change.key, redact(shown), displaced)
