"""A cell's stored settings as typed data. Unlike a Scenario, they need no plugin and may be of another release."""

import functools
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

import msgspec
from msgspec import Struct

from llmload.model.settings import Load, ManagedServer, Target
from llmload.model.workload import Slo

_fields = functools.cache(msgspec.structs.fields)


class StoredWorkload(Struct, frozen=True):
    kind: str = ""
    name: str | None = None
    slo: Slo | None = None
    values: dict[str, Any] = {}  # all of its settings, with those that only its own plugin understands


class CellSettings(Struct, frozen=True, kw_only=True):
    """Secrets are masked, and `${ENV}` is not expanded."""

    target: Target = Target()
    workload: tuple[StoredWorkload, ...] = ()  # empty when the users come from a locustfile
    load: Load = Load()
    cache: Literal["fresh", "reuse"] = "fresh"
    slo: Slo | None = None
    thresholds: tuple[str, ...] = ()
    fail_on: tuple[str, ...] = ()
    plugins: dict[str, Any] = {}
    simulator: dict[str, Any] = {}
    server: ManagedServer | None = None

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> "CellSettings":
        """From the `settings` of a Slice or a CellReport."""
        workloads = [{**each, "values": each} for each in stored.get("workload") or ()]
        known = _without_unknown_keys({**stored, "workload": workloads}, cls)
        return msgspec.convert(known, cls, strict=False)  # infinity is stored as "inf"


def _without_unknown_keys(stored: Any, hint: Any) -> Any:
    if isinstance(stored, list):
        return [_without_unknown_keys(item, hint) for item in stored]
    structs = [each for each in (hint, *get_args(hint)) if hasattr(each, "__struct_fields__")]
    if not isinstance(stored, dict) or len(structs) != 1 or get_origin(hint) in (dict, Mapping):
        return stored
    hints = {field.encode_name: field.type for field in _fields(structs[0])}
    return {key: _without_unknown_keys(value, hints[key]) for key, value in stored.items() if key in hints}
