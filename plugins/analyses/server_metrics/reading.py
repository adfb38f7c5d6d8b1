"""The state of all servers at one moment, in llmload's own quantities."""

from collections import defaultdict
from dataclasses import dataclass, field

Engine = tuple[str, str]  # the address or Prometheus's instance, and the value of the server's engine label

GAUGES = ("running", "waiting", "deferred", "kv_use")  # those that change with the load


@dataclass(kw_only=True)
class Reading:
    at_s: float  # on any clock: only differences are used
    counters: dict[tuple[Engine, str], float] = field(default_factory=dict)
    engines: dict[Engine, dict[str, float]] = field(default_factory=dict)  # the gauges of each
    started: dict[str, float] = field(default_factory=dict)

    def gauges(self) -> dict[str, float]:
        # Older servers give their cache's size with no engine label, which is no engine of its own.
        engines = [engine for engine in self.engines.values() if "running" in engine]
        merged = {}
        for name in GAUGES:
            values = [engine[name] for engine in engines if name in engine]
            if values and len(values) == len(engines):
                merged[name] = max(values) if name == "kv_use" else sum(values)
        if capacity := sum(engine.get("kv_capacity", 0) for engine in self.engines.values()):
            merged["kv_capacity"] = capacity
        if len(engines) > 1:
            # A cap and a cache belong to one engine, so sums can't say why requests wait.
            busiest = max(engines, key=lambda engine: (engine.get("waiting", 0), engine["running"]))
            merged |= {f"busiest_{name}": busiest[name] for name in ("running", "kv_use") if name in busiest}
        return merged

    def continues(self, before: "Reading") -> bool:
        """Whether the same processes went on counting."""
        return (
            self.started == before.started
            and self.engines.keys() == before.engines.keys()
            and all(value >= before.counters.get(key, 0) for key, value in self.counters.items())
        )

    def counted_since(self, before: "Reading") -> dict[str, float]:
        """A series that `before` lacks appeared on first use, and so started at 0."""
        counted: dict[str, float] = defaultdict(float)
        for (engine, name), value in self.counters.items():
            counted[name] += value - before.counters.get((engine, name), 0)
        return counted
