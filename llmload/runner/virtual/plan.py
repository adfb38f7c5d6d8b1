"""The plan of a prediction, and how far the machine file's fit still holds for it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from llmload.errors import UsageError
from llmload.model.machine import OPEN_ENDED, UNLIMITED_TOKENS, Fit, Prediction
from llmload.model.settings import SIMULATOR_HOST
from llmload.registry import Registry
from llmload.runner.virtual.launcher import settings_of
from llmload.scenario import loader
from llmload.scenario.machine import read_machine
from llmload.scenario.overrides import Changed
from llmload.scenario.plan import Plan
from llmload.secrets import redact
from llmload.simulator.settings import SimulatorSettings

_AT_ITS_OWN_PACE = {"preset": "default", "speed": 1, "slowdown_per_minute": None}


def predicted_plan(scenario: str, sets: Sequence[str], machine_path: Path | None, registry: Registry) -> Plan:
    """A server that can't be made is refused now, and not when its turn comes."""
    machine = read_machine(machine_path) if machine_path else None
    plan = loader.load(scenario, sets, registry=registry, host=SIMULATOR_HOST, machine=machine)
    servers = [settings_of(cell.scenario) for cell in plan.cells]
    tiers = {server.ram_cache_tokens for server in servers} - {0, UNLIMITED_TOKENS}
    if tiers and any(server.kv_cache_tokens == UNLIMITED_TOKENS for server in servers):
        raise UsageError(
            "the machine's GPU cache has no size and never fills, so a RAM tier would make no difference; "
            "add --set simulator.kv_cache_tokens=N, which vLLM's log or `llmload budget` tells"
        )
    fit = machine.fit if machine else None
    prediction = Prediction(
        machine=machine_path.name if machine_path else None,
        fit=replace(fit, unmeasured=_still_open(fit, servers)) if fit else None,
        changed=_changed_costs(fit, servers) if fit else [],
        scenario=scenario,
        sets=[redact(each) for each in sets],
        plugins=list(registry.sources),
    )
    notes = [note for note in plan.notes if not (isinstance(note, Changed) and note.origin == "--host")]
    return dataclasses.replace(plan, prediction=prediction, notes=notes)


def _still_open(fit: Fit, servers: Sequence[SimulatorSettings]) -> tuple[str, ...]:
    """Of what the fit could not measure, what nobody has set since and a server depends on."""

    def matters(key: str, server: SimulatorSettings) -> bool:
        if key in ("ram_bytes_per_s", "kv_bytes_per_token"):
            return server.ram_cache_tokens > 0
        return server.disk_cache_tokens > 0 if key == "disk_bytes_per_s" else True

    return tuple(
        key
        for key, (value, _) in OPEN_ENDED.items()
        if key in fit.unmeasured and any(getattr(each, key) == value and matters(key, each) for each in servers)
    )


def _changed_costs(fit: Fit, servers: Sequence[SimulatorSettings]) -> list[str]:
    fitted = _AT_ITS_OWN_PACE | fit.costs
    return [key for key, value in fitted.items() if any(getattr(each, key, value) != value for each in servers)]
