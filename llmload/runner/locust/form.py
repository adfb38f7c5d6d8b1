"""Locust's start form. Whoever reaches the page can post anything, so it may change only what is harmless."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from locust.util.timespan import parse_timespan

from llmload.client.address import parse_url
from llmload.config import validate
from llmload.errors import UsageError
from llmload.model.settings import SIMULATOR_HOST, Target
from llmload.registry import Registry
from llmload.runner.locust.options import RunOptions
from llmload.scenario import bundled
from llmload.secrets import api_key, redact

UNTOUCHED = "as in the scenario"  # the form would put 1 in an empty field
_CHANGE = re.compile(r"(seed|(load|workload)(\.[\w-]+)+)=(\d[\w.]*|inf|true|false|null)")


def fields(started: RunOptions) -> dict[str, Any]:
    """Locust's template arguments for a scenario's form."""
    option = {"is_secret": False, "is_required": False, "is_multiple": False}
    return {
        "num_users": started.users or UNTOUCHED,
        "user_count": 0,
        "spawn_rate": started.spawn_rate or UNTOUCHED,
        "run_time": started.duration_s,
        "host": redact(started.host or ""),
        "missing_host_warning": False,
        "extra_options": {
            "scenario": {**option, "default_value": started.scenario, "choices": _scenarios(started), "help_text": ""},
            "changes": {
                **option,
                "default_value": "",
                "help_text": "such as: workload.history_tokens=8K load.warmup=10s",
            },
        },
    }


def options_of(form: Mapping[str, str], started: RunOptions, registry: Registry) -> RunOptions:
    host = started.host
    if "host" in form and form["host"].strip() != redact(host or ""):
        host = form["host"].strip()
        if "${" in host:
            raise UsageError("The form's host can't name an environment variable; give it with --host.")
    users = _number(form, "user_count", int, "The number of users must be a whole number", started.users)
    asked = started._replace(host=host, users=users)
    if not started.own_users:
        asked = asked._replace(
            scenario=form.get("scenario", started.scenario),
            sets=(*started.sets, *_changes(form.get("changes", ""))),
            spawn_rate=_number(form, "spawn_rate", float, "The ramp up must be a number", started.spawn_rate),
            duration_s=_number(form, "run_time", parse_timespan, "Write the run time like 90s", started.duration_s),
        )
        if asked.scenario not in _scenarios(started):
            raise UsageError(f"Pick one of these scenarios: {', '.join(_scenarios(started))}.")
    _refuse_to_send_secrets_elsewhere(asked, started, registry)
    return asked


def _scenarios(started: RunOptions) -> list[str]:
    return list(dict.fromkeys([*filter(None, [started.scenario]), *bundled.names()]))


def _changes(text: str) -> list[str]:
    changes = text.replace(",", " ").split()
    for change in changes:
        if not _CHANGE.fullmatch(change) or "dataset" in change or "corpus" in change:
            raise UsageError(
                f"The form can't set {change!r}: it takes numbers under `load` and `workload`, "
                "such as load.warmup=10s. Use --set for anything else."
            )
    return changes


def _number(form: Mapping[str, str], name: str, parse: Any, advice: str, otherwise: float | None) -> Any:
    if name not in form:
        return otherwise
    text = form[name].strip()
    try:
        return None if text in ("", UNTOUCHED) else parse(text)
    except ValueError:
        raise UsageError(f"{advice}, not {text!r}.") from None


def _refuse_to_send_secrets_elsewhere(asked: RunOptions, started: RunOptions, registry: Registry) -> None:
    allowed = {_origin(started.host)}
    with suppress(UsageError):  # a scenario that is wrong as it stands names no host
        allowed |= {_origin(cell.scenario.target.host) for cell in started.plan(registry, dry=True).cells}
    for cell in asked.plan(registry).cells:
        target = cell.scenario.target
        if _origin(target.host) not in allowed | {None} and _has_secrets(target):
            raise UsageError(
                f"The API key and headers go only to the host that llmload was started with. To test "
                f"{redact(target.host or '')}, start it again with that --host."
            )


def _origin(host: str | None) -> str | None:
    """None for a server that the run starts itself."""
    return parse_url(host).origin if host and host != SIMULATOR_HOST else None


def _has_secrets(target: Target) -> bool:
    return bool(api_key() or target.headers or "${" in str(validate.plain(target)))
