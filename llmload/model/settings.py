"""The scenario as frozen, typed data. docs/scenarios.md describes every key."""

from typing import Any, Literal

from msgspec import Struct

from llmload.model.units import Count, Number, PositiveCount, PositiveSeconds, Rate, Seconds, Settings
from llmload.model.workload import Slo, Workload

SIMULATOR_HOST = "sim"
ANNOTATIONS = ("note", "labels")  # the keys that describe a run to its readers, and change nothing in it
INCIDENTAL = (*ANNOTATIONS, "compress")  # runs that differ only in these are the same test


class Timeouts(Settings, frozen=True):
    connect: PositiveSeconds = 10.0
    first_token: PositiveSeconds | None = None  # no default: a queue can take an hour
    between_tokens: PositiveSeconds = 120.0
    total: PositiveSeconds | None = None
    recovery: PositiveSeconds = 60.0  # between cells, for a server that is down


class Tls(Settings, frozen=True):
    ca: str | None = None
    verify: bool = True


class Target(Settings, frozen=True):
    """`${ENV}` stays unexpanded here, so that settings can be stored and sent to workers."""

    host: str | None = None
    model: str | None = None
    endpoint: str = "chat"  # the name of a protocol
    client: Literal["native", "openai"] = "native"
    headers: dict[str, str] = {}
    extra_body: dict[str, Any] = {}
    timeouts: Timeouts = Timeouts()
    tls: Tls = Tls()
    tokenize_url: str | None = None
    metrics_urls: tuple[str, ...] = ()
    tokenizer: str | None = None
    context_tokens: PositiveCount | None = None
    replica_header: str | None = None


class Gamma(Settings, frozen=True):
    gamma: Number


class CountedWarmup(Settings, frozen=True):
    requests: PositiveCount


class Load(Settings, frozen=True):
    users: PositiveCount | None = None
    rate: Rate | None = None
    arrivals: Literal["poisson", "constant"] | Gamma = "poisson"
    max_in_flight: PositiveCount | None = None
    duration: PositiveSeconds | None = None
    requests: PositiveCount | None = None
    warmup: Seconds | CountedWarmup = 0.0
    drain: Seconds = 30.0
    ramp: Seconds = 0.0
    spawn_rate: Rate | None = None
    start: Literal["fresh", "steady"] = "fresh"
    repeats: PositiveCount = 1
    cooldown: Seconds = 0.0
    reset_cache: bool = False
    max_errors: Count | None = None
    window: PositiveSeconds | None = None


class Search(Settings, frozen=True, rename={"low": "from", "high": "to"}):
    setting: str
    low: Number
    high: Number
    step: Number | None = None


class ManagedServer(Settings, frozen=True):
    model: str | None = None
    command: tuple[str, ...] = ()
    flags: dict[str, Any] = {}
    env: dict[str, str] = {}
    port: PositiveCount | None = None
    start_timeout: PositiveSeconds = 1800.0


class Scenario(Settings, frozen=True):
    """One cell's settings: the scenario with a point of its sweep or search applied."""

    name: str
    seed: int = 1
    target: Target = Target()
    workload: tuple[Workload, ...] = ()  # empty when the users come from a locustfile
    load: Load = Load()
    cache: Literal["fresh", "reuse"] = "fresh"
    slo: Slo | None = None
    thresholds: tuple[str, ...] = ()
    fail_on: tuple[str, ...] = ()
    store_text: bool = False
    compress: bool | None = None  # by default, if a cell is set to last an hour
    plugins: dict[str, Any] = {}
    simulator: dict[str, Any] = {}
    server: ManagedServer | None = None
    note: str = ""
    labels: dict[str, str] = {}


class Cell(Struct, frozen=True, kw_only=True):
    """One workload under one load. Each repeat is a cell of its own, with the same name and axes."""

    index: int
    name: str
    repeat: int
    axes: dict[str, Any]  # every setting that the sweep or search set, by dotted key
    scenario: Scenario
