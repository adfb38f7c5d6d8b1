"""One cell's settings, from the written tree to a checked Scenario."""

import re
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from llmload.config.document import Problem, SettingsError, origin_of
from llmload.config.validate import INVALID, Validator, plain, suggest
from llmload.model.settings import SIMULATOR_HOST, ManagedServer, Scenario, Tls
from llmload.registry import Registry
from llmload.scenario import checks
from llmload.scenario.changes import Tree, find
from llmload.simulator.settings import SimulatorSettings

_REFERENCE = re.compile(rf"(?<!\$)\{{((?:{'|'.join(Scenario.__struct_fields__)})(?:\.[\w-]+)+)\}}")


def resolve(tree: Tree, source: str, registry: Registry) -> tuple[Scenario, list[Problem]]:
    """With problems, the scenario has defaults in place of the bad values."""
    scenario, problems = read(tree, source, registry)
    faults: list[Problem] = []
    if not problems and scenario.server:
        server, faults = _fill_references(plain(scenario))
        scenario = replace(scenario, server=Validator().read(server, ManagedServer, "server", ""))
    faults += checks.faults(scenario, problems, registry)
    problems += [fault._replace(origin=_locate(tree, fault.key) or source) for fault in faults]
    if scenario.target.host == SIMULATOR_HOST and not problems:
        # These describe the real server. A simulated run must not reach for it, nor need its files.
        target = replace(scenario.target, tokenize_url=None, metrics_urls=(), tokenizer=None, tls=Tls())
        scenario = replace(scenario, target=target)
    return scenario, problems


def read(tree: Tree, source: str, registry: Registry) -> tuple[Scenario, list[Problem]]:
    """Each setting by itself."""
    validator = Validator(registry.workloads, hints={"target.endpoint": Literal[tuple(registry.protocols)]})
    typed = {key: value for key, value in tree.items() if key not in ("plugins", "simulator")}
    scenario: Scenario = validator.read(typed, Scenario, "", source)
    if scenario is INVALID:
        scenario = Scenario(name="")
    if scenario.target.tls.ca and "${" not in scenario.target.tls.ca:
        ca = validator.read(find(tree, "target.tls.ca")[0], Path, "target.tls.ca", source)
        scenario = replace(scenario, target=replace(scenario.target, tls=replace(scenario.target.tls, ca=str(ca))))
    simulator = _section(validator, tree, "simulator", SimulatorSettings)
    plugins = _plugin_settings(validator, tree, registry)
    return replace(scenario, plugins=plugins, simulator=simulator), validator.problems


def _section(validator: Validator, tree: Tree, key: str, settings_type: type) -> Tree:
    """The keys that were written in a section that stays plain data, as their types read them."""
    written, origin = find(tree, key)
    settings = INVALID if written is None else validator.read(written, settings_type, key, origin)
    return {} if settings is INVALID else {name: value for name, value in plain(settings).items() if name in written}


def _plugin_settings(validator: Validator, tree: Tree, registry: Registry) -> Tree:
    written, origin = find(tree, "plugins")
    if not isinstance(written, dict | None):
        validator.read(written, dict, "plugins", origin)
        return {}
    known = registry.plugins
    plugins: Tree = {}
    for name, value in (written or {}).items():
        key, origin = f"plugins.{name}", origin_of(name)
        if name not in known and name not in registry.broken:
            validator.problems.append(Problem(origin, key, f"no such plugin{suggest(name, known)}"))
        elif isinstance(value, dict | None):
            settings = _section(validator, tree, key, known[name].declaration.settings) if name in known else {}
            plugins[str(name)] = settings
        elif (switch := validator.read(value, bool, key, origin)) is not INVALID:
            plugins[str(name)] = switch
    if checks.is_clean(validator.problems, "plugins"):
        try:
            registry.enabled(plugins)
        except SettingsError as error:
            validator.problems += [problem._replace(origin=find(tree, problem.key)[1]) for problem in error.problems]
    return plugins


def _fill_references(settings: Tree) -> tuple[Tree, list[Problem]]:
    """The `server` section with other settings' values in place of `{load.users}` and the like, and its faults."""
    faults = []

    def look_up(reference: str, key: str) -> Any:
        found = find(settings, reference)[0]
        if found is None or isinstance(found, dict | list) or _REFERENCE.search(str(found)):
            text = f"{{{reference}}} has no single value in this cell; name a setting that has one"
            faults.append(Problem("", key, text))
            return ""
        return found

    def fill(value: Any, key: str) -> Any:
        match value:
            case dict() if key != "server.flags" and list(value.values()) == [None]:
                return fill(f"{{{next(iter(value))}}}", key)  # braces with no quotes around them
            case dict():
                return {name: fill(item, f"{key}.{name}") for name, item in value.items()}
            case list():
                return [fill(item, key) for item in value]
            case str() if whole := _REFERENCE.fullmatch(value):
                return look_up(whole[1], key)
            case str():
                return _REFERENCE.sub(lambda match: str(look_up(match[1], key)), value)
        return value

    return fill(settings["server"], "server"), faults


def _locate(tree: Tree, key: str) -> str:
    section, _, index = key.partition("[")
    value, origin = find(tree, section)
    return origin_of(value[int(index[:-1])], origin) if index[:-1].isdigit() and isinstance(value, list) else origin
