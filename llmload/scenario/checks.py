"""Rules that span several settings of one cell. Each yields (key, what is wrong and what to write), or a Problem."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from llmload.config.document import Problem
from llmload.config.validate import plain, suggest
from llmload.model.settings import CountedWarmup, Gamma, Scenario
from llmload.model.turn import CAP_FIELDS
from llmload.model.workload import WorkloadWithOutputLength
from llmload.registry import Registry
from llmload.scenario import sizes, thresholds
from llmload.scenario.changes import within
from llmload.workloads.order import release_orders

Faults = Iterator[tuple[str, str] | Problem]

MAX_USERS = 1_000_000
_EXPANDED = (
    "target.host",
    "target.tokenize_url",
    "target.metrics_urls",
    "target.headers",
    "target.extra_body",
    "target.tls.ca",
    "target.tokenizer",
    "server",
    "plugins",
)


def faults(scenario: Scenario, problems: list[Problem], registry: Registry) -> list[Problem]:
    """They have no origin yet. A rule is left out if it rests on a section that was read with `problems`."""
    return [each if isinstance(each, Problem) else Problem("", *each) for each in _all(scenario, problems, registry)]


def _all(scenario: Scenario, problems: list[Problem], registry: Registry) -> Faults:
    if is_clean(problems, "load", "workload"):
        yield from _load(scenario)
        yield from sizes.too_large(scenario)
    if is_clean(problems, "workload"):
        yield from _workloads(scenario)
    if is_clean(problems, "target"):
        yield from _target(scenario)
    yield from _bodies(scenario)
    if is_clean(problems, "server"):
        yield from _server(scenario)
    if is_clean(problems, "plugins"):
        yield from _limits(scenario, registry)
    yield from _variables(plain(scenario))


def is_clean(problems: list[Problem], *sections: str) -> bool:
    return not any(within(problem.key, *sections) for problem in problems)


def _load(scenario: Scenario) -> Faults:
    load, workloads = scenario.load, scenario.workload
    if not workloads:
        return
    if load.duration and load.requests:
        yield "load.requests", "a cell ends by `duration` or by `requests`; remove one"
    if isinstance(load.arrivals, Gamma) and not 0.01 <= load.arrivals.gamma <= 1e6:
        yield "load.arrivals", "write a gamma from 0.01 (very bursty) to 1000000 (even); 1 is Poisson"
    if load.users and load.users > MAX_USERS:
        yield "load.users", f"the limit is {MAX_USERS:,}"
    if load.max_in_flight and load.users:
        yield "load.max_in_flight", "this is for an open loop (`rate`), and `users` is already a cap; remove it"
    if load.arrivals != "poisson" and not load.rate:
        yield "load.arrivals", "this is for an open loop; set `rate`, or remove it"
    if load.start == "steady" and not load.users:
        yield "load.start", "`steady` is for a closed loop; set `users`, or remove it"
    if scheduled := next((workload for workload in workloads if workload.brings_schedule()), None):
        if len(workloads) > 1:
            yield "workload", f"{scheduled.label} brings its own arrivals, so it can't be in a mix; run it alone"
        for key in ("users", "rate", "ramp"):
            if getattr(load, key):
                text = f"{scheduled.label} brings its own arrivals; remove this"
                yield Problem("", f"load.{key}", text, "and give no -u")
    elif any(workload.round_count() is not None for workload in workloads):
        yield from _with_rounds(scenario)
    else:
        yield from _without_rounds(scenario)


def _with_rounds(scenario: Scenario) -> Faults:
    load = scenario.load
    counts = {workload.label: workload.round_count() for workload in scenario.workload}
    label = next(label for label, count in counts.items() if count is not None)
    if None in counts.values():
        yield "workload", f"{label} sends its rounds in unison, so it can be mixed only with workloads that do too"
    elif len(set(counts.values())) > 1:
        yield "workload", "these workloads share their rounds; give each the same `rounds`"
    if len(release_orders(scenario.workload)) > 1:
        yield "workload", "these workloads are released together; give each the same `order`"
    if load.rate or not load.users:
        text = f"{label} has rounds, so it needs `users` and takes no `rate`"
        yield Problem("", "load.rate", text) if load.rate else Problem("", "load", text, setting="load.users")


def _without_rounds(scenario: Scenario) -> Faults:
    load = scenario.load
    if load.users and load.rate:
        yield "load.rate", "a load has `users` (closed loop) or `rate` (open loop); remove one"
    if not load.users and not load.rate:
        yield Problem("", "load", "set `users` (closed loop) or `rate` (open loop)", "or give -u", "load.users")
    if load.rate == math.inf:
        if not load.requests:
            yield "load.rate", "`inf` sends everything at once, so it needs `requests` and takes no `duration`"
        if load.ramp:
            yield "load.ramp", "`rate: inf` sends everything at once; remove the ramp"
        if load.warmup and not isinstance(load.warmup, CountedWarmup):
            yield "load.warmup", "`rate: inf` can't last for a time; write a counted warm-up such as {requests: 30}"
    elif not load.duration and not load.requests:
        yield Problem("", "load", "nothing ends the cell; set `duration` or `requests`", "or give -t", "load.duration")


def _workloads(scenario: Scenario) -> Faults:
    labels = [workload.label for workload in scenario.workload]
    for label in dict.fromkeys(labels):
        if labels.count(label) > 1:
            yield "workload", f"{labels.count(label)} workloads are called {label}; give each its own `name`"
        if not re.fullmatch(r"[^.\s<>=]+", label):
            yield "workload.name", f"{label!r} is part of keys and thresholds; write it without dots, spaces or < > ="
    for workload in scenario.workload:
        for name, value in asdict(workload).items():
            if isinstance(value, Path) and not os.path.exists(value):  # noqa: PTH110 (Path.exists can raise)
                where = f"workload.{workload.label}" if len(labels) > 1 else "workload"
                yield f"{where}.{name}", f"{value} does not exist; a path in a scenario is relative to its file"


def _target(scenario: Scenario) -> Faults:
    if scenario.target.host is not None and not scenario.target.host.strip():
        yield "target.host", "the host is empty; give the server's address, or `sim` for the simulator"
    if scenario.target.tls.ca and not scenario.target.tls.verify:
        yield "target.tls", "`ca` has no effect with `verify: false`; remove one"


def _bodies(scenario: Scenario) -> Faults:
    """Fields that would make a figure wrong, or a cell's settings untrue."""
    places = [("target.extra_body", scenario.target.extra_body, scenario.workload)]
    places += [("workload.extra_body", workload.extra_body, (workload,)) for workload in scenario.workload]
    for key, body, senders in places:
        if body.get("stream", True) is not True:
            yield f"{key}.stream", "only a streamed reply can be timed; remove this"
        if body.get("n") not in (None, 1):
            yield f"{key}.n", "several replies in one stream would be timed as one; add users instead"
        for name in CAP_FIELDS:
            if body.get(name) and any(isinstance(sender, WorkloadWithOutputLength) for sender in senders):
                yield f"{key}.{name}", "this would replace the workload's length; set its max_output_tokens instead"


def _server(scenario: Scenario) -> Faults:
    if (server := scenario.server) is None:
        return
    if not server.model and not server.command:
        yield "server", "set `model` to start `vllm serve`, or `command` to start anything else"
    if len(server.command) == 1 and " " in server.command[0] and not Path(server.command[0]).is_absolute():
        yield "server.command", "no shell splits this; write a list, as in [llama-server, -m, model.gguf]"
    if server.port and server.port > 65535:
        yield "server.port", "a port is at most 65535"
    spelled: dict[str, str] = {}
    for flag in server.flags:
        if (first := spelled.setdefault(flag.lstrip("-").replace("_", "-"), flag)) != flag:
            yield f"server.flags.{flag}", f"this is {first} again; spell it the same way"


def _limits(scenario: Scenario, registry: Registry) -> Faults:
    for index, text in enumerate(scenario.thresholds):
        try:
            thresholds.parse(text, lambda path: _unit_of(path, scenario, registry))
        except ValueError as error:
            yield f"thresholds[{index}]", str(error)
    for index, kind in enumerate(scenario.fail_on):
        try:
            registry.check_finding(kind, scenario.plugins)
        except ValueError as error:
            yield f"fail_on[{index}]", str(error)


def _unit_of(path: str, scenario: Scenario, registry: Registry) -> str:
    """Raises ValueError unless this cell has that metric, and the workload or round that it names."""
    unit = registry.check_metric(path, scenario.plugins).unit
    labels = [workload.label for workload in scenario.workload]
    if not labels:
        return unit
    scope, _, rest = path.partition(".")
    name = rest.partition(".")[0]
    if scope == "workload" and name not in labels:
        raise ValueError(f"no workload is named {name}{suggest(name, labels)}")
    rounds = scenario.workload[0].round_count()
    endless = rounds and (scenario.load.duration or scenario.load.requests)
    if scope == "round" and name.isdigit() and int(name) > (rounds or 0) and not endless:
        raise ValueError(f"there is no round {name}; the workload has {rounds or 'none'}")
    return unit


def _variables(value: Any, key: str = "") -> Faults:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _variables(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for item in value:
            yield from _variables(item, key)
    elif (found := re.search(r"\$\{\w+\}", str(value))) and not within(key, *_EXPANDED):
        yield key, f"{found[0]} is expanded only in {', '.join(_EXPANDED)}; give the value with --set instead"
