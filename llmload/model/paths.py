"""Metric paths: an optional scope, a metric's name and, for a distribution, a statistic, as in round.2.ttft_s.p99."""

import functools
import itertools
import re
from collections.abc import Container, Iterable

from llmload.model.scope import CELL, TRAFFIC_SHARES, Scope
from llmload.model.sections import Metric

WORST_WINDOW = Scope("worst_window")
SCOPES = ("build", "round", "window", WORST_WINDOW, *TRAFFIC_SHARES)

_SCOPE = re.compile(rf"(build|{WORST_WINDOW}|round\.[1-9]\d*|(?:{'|'.join(TRAFFIC_SHARES)})\.[^.]+)\.(.+)")


def of(metric: Metric) -> list[str]:
    return [f"{metric.name}.{stat}" for stat in metric.stats] or [metric.name]


def split(path: str, known: Container[str]) -> tuple[Scope, str]:
    """The scope and the rest. A model's or replica's name may hold dots, so it ends where a `known` path begins."""
    match = _SCOPE.fullmatch(path)
    if not match:
        return CELL, path
    if path.startswith(TRAFFIC_SHARES):
        for dot in range(match.end(1), len(path)):
            if path[dot] == "." and path[dot + 1 :] in known:
                return Scope(path[:dot]), path[dot + 1 :]
    return Scope(match[1]), match[2]


def covers(names: Iterable[str], path: str) -> bool:
    return any(f"{name}.".startswith(f"{path}.") or f"{path}.".startswith(f"{name}.") for name in names)


def covered(names: Iterable[str], paths: Iterable[str]) -> list[str]:
    """`covers` for many paths at once."""
    names = set(names)
    above = {prefix for name in names for prefix in _prefixes(name)}
    return [path for path in paths if path in above or not names.isdisjoint(_prefixes(path))]


@functools.lru_cache(maxsize=4096)
def _prefixes(path: str) -> tuple[str, ...]:
    """server, server.kv_use and server.kv_use.max."""
    return tuple(itertools.accumulate(path.split("."), lambda above, part: f"{above}.{part}"))
