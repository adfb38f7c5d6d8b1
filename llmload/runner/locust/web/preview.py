"""What the start page shows before anything is sent: the scenarios, their fields and cells, and what is wrong."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from llmload.config.document import Problem, SettingsError
from llmload.errors import UsageError
from llmload.model.settings import Cell, CountedWarmup
from llmload.registry import Registry
from llmload.runner.locust.options import RunOptions
from llmload.runner.locust.web import form
from llmload.runner.locust.web.fields import Field, fields_of
from llmload.runner.master.targets import launches_command
from llmload.scenario import bundled
from llmload.scenario.forecast import expected_time, spelt_time
from llmload.scenario.overrides import Changed, Note, Replaced
from llmload.scenario.plan import Plan
from llmload.secrets import redact
from llmload.wording import counted

_MOST_CELLS = 200


def of_scenario(posted: Mapping[str, str], started: RunOptions, registry: Registry) -> dict[str, Any]:
    """The fields are there even if a change is wrong, and the cells even if only the host is."""
    answer: dict[str, Any] = {
        "scenarios": [{"id": name, "name": Path(name).stem, **_description(name)} for name in form.scenarios(started)],
        "scenario": posted.get("scenario", started.scenario),
        "load_flags": form.load_flags(started),
    }
    fields: dict[str, Field] = {}
    problems: dict[str, str] = {}
    without_host = {name: text for name, text in posted.items() if name != f"set.{form.HOST}"}
    try:
        own = form.chosen(without_host, started).plan(registry, dry=True).cells[0].scenario
        launches = launches_command(own) and started.allow_server
        answer |= {"host": redact(own.target.host or ""), "launches": launches, "note": own.note}
        try:
            form.chosen(posted, started)
        except UsageError as error:
            posted, problems = without_host, by_field(error, ())
        fields = fields_of(form.chosen(posted, started).plan(registry, dry=True))
        asked = form.changed(posted, started, registry)
        plan = asked.plan(registry, dry=True)
        fields = _as_changed(fields, fields_of(plan))
        answer["plan"] = _outline(plan)
        form.checked_plan(asked, started, registry)
    except UsageError as error:
        problems = by_field(error, fields) | problems
    return answer | {"fields": list(fields.values()), "problems": problems}


def of_own_users(started: RunOptions, locust: Mapping[str, Any]) -> dict[str, Any]:
    """`locust` holds the template arguments of Locust's own form."""
    load = [
        ("user_count", "Users", started.users or 1, ""),
        ("spawn_rate", "Users started per second", started.spawn_rate or 1, ""),
        ("run_time", "Run time", started.duration_s and f"{started.duration_s:.0f}s", "until Stop"),
    ]
    fields = [
        Field(key=key, label=label, group="Load", kind="amount", value=_text(value), placeholder=empty, main=True)
        for key, label, value, empty in load
        if not locust.get("hide_common_options")
    ]
    for name, option in locust["extra_options"].items():
        value = option["default_value"]
        choices = ["false", "true"] if isinstance(value, bool) else list(map(str, option["choices"] or ()))
        field = Field(key=name, label=name.replace("_", " ").capitalize(), group="Options", kind="text", main=True)
        field.value, field.placeholder = ("", "unchanged") if option["is_secret"] else (_text(value), "")
        if choices and not option["is_multiple"]:
            field.kind, field.choices = "choice", choices
        fields.append(field)
    host = redact(started.host or "")
    return {"locustfile": Path(locust["locustfile"] or "").name, "host": host, "fields": fields, "problems": {}}


def by_field(error: UsageError, keys: Collection[str]) -> dict[str, str]:
    """The first problem of each field. Under "" are those that belong to none."""
    if not isinstance(error, SettingsError):
        return {"": str(error)}
    found: dict[str, str] = {}
    for problem in error.problems:
        if key := _field_of(problem, keys):
            text = problem.text.rstrip(".")
            found.setdefault(key, redact(f"{text[0].upper()}{text[1:]}{'' if text.endswith('?') else '.'}"))
        else:
            text = redact(str(Problem("" if problem.key else problem.origin, problem.key, problem.text)))
            found[""] = "\n".join(dict.fromkeys([*found.get("", "").splitlines(), text]))
    return found


def _field_of(problem: Problem, keys: Collection[str]) -> str:
    if not problem.origin:  # the form's own
        return problem.key
    typed = problem.origin.removeprefix("--set ").removeprefix("sweep.")
    key = problem.key.rpartition("[")[0] if problem.key.endswith("]") else problem.key  # an item goes to its list
    likely = "search.from" if key == "search" else problem.setting
    return next((each for each in (typed, key, likely) if each and (each in keys or each == form.HOST)), "")


def _as_changed(before: dict[str, Field], after: dict[str, Field]) -> dict[str, Field]:
    """One change may empty or fill another field. None comes, goes or moves while someone is typing."""
    for key, field in before.items():
        if key in after:
            field.value, field.placeholder = after[key].value, after[key].placeholder
    return before


def _outline(plan: Plan) -> dict[str, Any]:
    cells = [] if plan.search else [_cell(cell) for cell in plan.cells[:_MOST_CELLS]]
    title = counted(len(plan.cells), "cell")
    if search := plan.search:
        searches = "A search" if len(plan.searched) == 1 else f"{len(plan.searched)} searches"
        title = f"{searches} over {search.setting}, from {search.low:g} to {search.high:g}"
    notes = list(filter(None, map(_unseen, plan.notes)))
    return {"title": title, "time": expected_time(plan), "cells": cells, "count": len(plan.cells), "notes": notes}


def _unseen(note: Note) -> str | None:
    """The fields show what is set, but not what that removes. The form's own changes come as --set."""
    match note:
        case Changed(displaced=[]):
            return None
        case Changed(origin="--set"):
            return note.told_as("You set")
        case Replaced(origin="--set"):
            return str(note._replace(origin="a single value"))
    return str(note)


def _cell(cell: Cell) -> dict[str, Any]:
    load, workload = cell.scenario.load, cell.scenario.workload[0]
    who = counted(load.users, "user") if load.users else f"{load.rate:g}/s" if load.rate else "as recorded"
    if load.duration:
        length = spelt_time(load.duration)
    elif load.requests:
        length = counted(load.requests, "request")
    else:
        length = counted(rounds, "round") if (rounds := workload.round_count()) else "the whole file"
    if isinstance(load.warmup, CountedWarmup):
        length += f" + {load.warmup.requests:,} warm-up"
    elif load.warmup:
        length += f" + {spelt_time(load.warmup)} warm-up"
    name = redact(cell.name) + (f", repeat {cell.repeat}" if load.repeats > 1 else "")
    return {"index": cell.index, "name": name, "load": who.replace("inf/s", "all at once"), "length": length}


def _description(scenario: str) -> dict[str, str]:
    """From the comment with which its file starts."""
    lines: list[str] = []
    with suppress(OSError):
        path = bundled.path(scenario) if scenario in bundled.names() else Path(scenario)
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = [line[1:].removeprefix(" ").rstrip() for line in takewhile(lambda line: line[0] == "#", file)]
    summary, _, details = redact("\n".join(lines)).partition("\n\n")
    return {"summary": summary.replace("\n", " ").replace("`", ""), "details": details}


def _text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    if isinstance(value, float):
        return f"{value:.15g}"
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
