"""One reading of the servers' series, reduced to our quantities."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .names import CACHE_CONFIG, COUNTERS, GAUGES, HISTOGRAMS, PROCESS_START, WANTED, Name

Engine = tuple[str, str]  # the address or Prometheus instance, and the `engine` label


class Point(NamedTuple):
    origin: str
    metric: str
    labels: Mapping[str, str]
    value: float


@dataclass(kw_only=True)
class Snapshot:
    at_s: float  # on any clock: only differences are used
    counters: dict[tuple[Engine, str], float] = field(default_factory=dict)
    engines: dict[Engine, dict[str, float]] = field(default_factory=dict)  # the gauges of each
    started: dict[str, float] = field(default_factory=dict)

    def gauges(self) -> dict[str, float]:
        # Older servers give their cache's size with no `engine` label, which is no engine of its own.
        engines = [engine for engine in self.engines.values() if "running" in engine]
        merged = {
            name: (max if name == "kv_use" else sum)(engine[name] for engine in engines)
            for name in GAUGES
            if engines and all(name in engine for engine in engines)
        }
        if capacity := sum(engine.get("kv_capacity", 0) for engine in self.engines.values()):
            merged["kv_capacity"] = capacity
        if len(engines) > 1:
            # A cap and a cache belong to one engine, so sums can't say why requests wait.
            busiest = max(engines, key=lambda engine: (engine.get("waiting", 0), engine["running"]))
            merged |= {f"busiest_{name}": busiest[name] for name in ("running", "kv_use") if name in busiest}
        return merged

    def continues(self, before: "Snapshot") -> bool:
        """Whether the same processes went on counting."""
        return (
            self.started == before.started
            and self.engines.keys() == before.engines.keys()
            and all(value >= before.counters.get(key, 0) for key, value in self.counters.items())
        )

    def counted_since(self, before: "Snapshot") -> dict[str, float]:
        """A series that `before` lacks appeared on first use, and so started at 0."""
        counted: dict[str, float] = defaultdict(float)
        for key, value in self.counters.items():
            counted[key[1]] += value - before.counters.get(key, 0)
        return counted


def parse(origin: str, text: str) -> list[Point]:
    from prometheus_client.parser import text_string_to_metric_families

    # Parsing is slow, and most of a scrape is of no use here.
    lines = [line for line in text.split("\n") if re.split("[{ ]", line, maxsplit=1)[0] in WANTED]
    families = text_string_to_metric_families("\n".join(lines))
    return [Point(origin, one.name, one.labels, one.value) for family in families for one in family.samples]


def reduce(points: Iterable[Point], at_s: float) -> Snapshot:
    snapshot = Snapshot(at_s=at_s)
    engines: dict[Engine, dict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for point in points:
        if point.metric == PROCESS_START:
            snapshot.started[point.origin] = point.value
        elif math.isfinite(point.value):
            engines[point.origin, point.labels.get("engine", "")][point.metric].append(point)
    for engine, series in engines.items():
        snapshot.counters |= {(engine, name): value for name, value in _counters(series).items()}
        if gauges := _gauges(series):
            snapshot.engines[engine] = gauges
    return snapshot


def _values(series: Mapping[str, list[Point]], names: Sequence[Name]) -> list[float]:
    for metric, label, value in names:
        if found := [point.value for point in series.get(metric, ()) if point.labels.get(label, "") == value]:
            return found
    return []


def _gauges(series: Mapping[str, list[Point]]) -> dict[str, float]:
    gauges = {
        name: max(found) if name == "kv_use" else sum(found)
        for name, names in GAUGES.items()
        if (found := _values(series, names))
    }
    for point in series.get(CACHE_CONFIG, ()):
        sizes = {label: int(text) for label, text in point.labels.items() if text.isdecimal()}
        if tokens := sizes.get("kv_cache_size_tokens") or sizes.get("num_gpu_blocks", 0) * sizes.get("block_size", 0):
            gauges["kv_capacity"] = tokens
    return gauges


def _counters(series: Mapping[str, list[Point]]) -> dict[str, float]:
    """A histogram becomes a counter for its sum, `ttft_s`, and one for each bucket alone, such as `ttft_s<=0.25`."""
    counters = {name: sum(found) for name, names in COUNTERS.items() if (found := _values(series, names))}
    for name, metrics in HISTOGRAMS.items():
        if metric := next((metric for metric in metrics if f"{metric}_sum" in series), None):
            counters[name] = sum(point.value for point in series[f"{metric}_sum"])
            up_to: dict[float, float] = defaultdict(float)
            for point in series.get(f"{metric}_bucket", ()):
                up_to[float(point.labels.get("le", "inf"))] += point.value
            below = 0.0
            for bound, count in sorted(up_to.items()):
                counters[f"{name}<={bound:g}"], below = count - below, count
    return counters
