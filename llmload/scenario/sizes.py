"""Limits on the size of a load. Past them, the client would be busy for ever or run out of memory."""

import math
from collections.abc import Iterator

from llmload.model.author import MAX_TOKENS
from llmload.model.settings import CountedWarmup, Load, Scenario
from llmload.model.units import Distribution
from llmload.scenario.arrivals import MAX_RATE

_MAX_QUEUED = 1_000_000  # at once, under max_in_flight
_MAX_ROUNDS = 1_000_000
_MAX_HELD_TOKENS = 2**30  # a token takes about twelve bytes, as text and as an encoded request


def too_large(scenario: Scenario) -> Iterator[tuple[str, str]]:
    load, workloads = scenario.load, scenario.workload
    if load.rate and MAX_RATE < load.rate < math.inf:
        yield "load.rate", f"the limit is {MAX_RATE:,} a second; `inf` with `requests` sends everything at once"
    if _burst(load) > (_MAX_QUEUED if load.max_in_flight else MAX_RATE):
        key = "load.requests" if _burst(load) == load.requests else "load.warmup"
        yield key, f"with `rate: inf` the limit is {MAX_RATE:,} requests, or {_MAX_QUEUED:,} with `max_in_flight`"
        return
    at_once = load.users or min(_burst(load), 2 * (load.max_in_flight or _MAX_QUEUED))
    held_tokens = 0.0
    for workload in workloads:
        where = f"workload.{workload.label}" if len(workloads) > 1 else "workload"
        if (workload.round_count() or 0) > _MAX_ROUNDS:
            yield f"{where}.rounds", f"the limit is {_MAX_ROUNDS:,}; with `load.duration`, rounds go on until it ends"
        longest = 0.0
        for name, given in workload.length_settings().items():
            length = given if isinstance(given, Distribution) else Distribution(given)
            if length.planned_tokens > MAX_TOKENS:
                yield f"{where}.{name}", f"the limit is {MAX_TOKENS:,} tokens"
                return
            if "output" not in name:
                longest = max(longest, min(length.a, length.max))
        held_tokens += at_once * longest * workload.weight / sum(each.weight for each in workloads)
    if held_tokens > _MAX_HELD_TOKENS:
        key = "load.users" if load.users else "load.requests"
        held = f"{at_once:,} prompts at once would hold {held_tokens:,.0f} tokens"
        yield key, f"{held}, and the limit is {_MAX_HELD_TOKENS:,}; lower this or their length"


def _burst(load: Load) -> int:
    """How many requests `rate: inf` makes due at one moment."""
    warmup = load.warmup.requests if isinstance(load.warmup, CountedWarmup) else 0
    return max(load.requests or 0, warmup) if load.rate == math.inf else 0
