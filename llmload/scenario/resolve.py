"""One cell's settings, from the written tree to a checked Scenario."""

import re
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from llmload.config.document import origin_of
from llmload.config.validate import INVALID, Problem, Validator, plain, suggest
from llmload.errors import UsageError
from llmload.model.settings import SIMULATOR_HOST, Scenario, Tls
from llmload.registry import Registry
from llmload.scenario import checks
from llmload.scenario.changes import Tree, find, within
from llmload.simulator.settings import SimulatorSettings

_REFERENCE = re.compile(rf"(?<!\$)\{{((?:{'|'.join(Scenario.__struct_fields__)})(?:\.[\w-]+)+)\}}")


def resolve(tree: Tree, source: str, registry: Registry) -> tuple[Scenario, list[str]]:
    """With errors, the scenario has defaults in place of the bad values."""
    scenario, problems = read(tree, source, registry)
    faults: list[tuple[str, str]] = []
    if not problems and scenario.server:
        settings = plain(scenario)
        followed = _follow(settings["server"], "server", settings, faults)
        scenario = replace(scenario, server=Validator().read(followed, type(scenario.server), "server", ""))
    for rule, sections in checks.rules(registry):
        if not any(within(problem.key, section) for problem in problems for section in sections):
            faults += rule(scenario)
    problems += [Problem(_locate(tree, key) or source, key, text) for key, text in faults]
    if scenario.target.host == SIMULATOR_HOST and not problems:
        # These describe the real server. A simulated run must not reach for it, nor need its files.
        target = replace(scenario.target, tokenize_url=None, metrics_urls=(), tokenizer=None, tls=Tls())
        scenario = replace(scenario, target=target)
    return scenario, [str(problem) for problem in problems]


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
    simulator = _given(validator, tree, "simulator", SimulatorSettings)
    return replace(scenario, plugins=_plugins(validator, tree, registry), simulator=simulator), validator.problems


def _given(validator: Validator, tree: Tree, key: str, settings_type: type) -> Tree:
    """The keys that were written in a section that stays plain data, as their types read them."""
    written, origin = find(tree, key)
    settings = INVALID if written is None else validator.read(written, settings_type, key, origin)
    return {} if settings is INVALID else {name: value for name, value in plain(settings).items() if name in written}


def _plugins(validator: Validator, tree: Tree, registry: Registry) -> Tree:
    written, origin = find(tree, "plugins")
    if not isinstance(written, dict | None):
        validator.read(written, dict, "plugins", origin)
        return {}
    known = registry.plugins
    plugins: Tree = {}
    for name, value in (written or {}).items():
        key, origin = f"plugins.{name}", origin_of(name)
        if name not in known and name not in registry.broken:
            validator.problems.append(Problem(origin, key, f"no such plugin; {suggest(name, known)}"))
        elif isinstance(value, dict | None):
            plugins[str(name)] = _given(validator, tree, key, known[name].declaration.settings) if name in known else {}
        elif (switch := validator.read(value, bool, key, origin)) is not INVALID:
            plugins[str(name)] = switch
    if not any(within(problem.key, "plugins") for problem in validator.problems):
        try:
            registry.enabled(plugins)
        except UsageError as error:
            validator.problems += [
                Problem(find(tree, "plugins")[1], *e.partition(": ")[::2]) for e in str(error).split("\n")
            ]
    return plugins


def _follow(value: Any, key: str, settings: Tree, faults: list[tuple[str, str]]) -> Any:
    """Puts the values of other settings in place of `{load.users}` and the like."""

    def look_up(reference: str) -> Any:
        found = find(settings, reference)[0]
        if found is None or isinstance(found, dict | list) or _REFERENCE.search(str(found)):
            faults.append((key, f"{{{reference}}} has no single value in this cell; name a setting that has one"))
            return ""
        return found

    match value:
        case dict() if key != "server.flags" and list(value.values()) == [None]:
            return _follow(f"{{{next(iter(value))}}}", key, settings, faults)  # braces with no quotes around them
        case dict():
            return {name: _follow(item, f"{key}.{name}", settings, faults) for name, item in value.items()}
        case list():
            return [_follow(item, key, settings, faults) for item in value]
        case str() if whole := _REFERENCE.fullmatch(value):
            return look_up(whole[1])
        case str():
            return _REFERENCE.sub(lambda match: str(look_up(match[1])), value)
    return value


def _locate(tree: Tree, key: str) -> str:
    section, _, index = key.partition("[")
    value, origin = find(tree, section)
    return origin_of(value[int(index[:-1])], origin) if index[:-1].isdigit() and isinstance(value, list) else origin
