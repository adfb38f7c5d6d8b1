"""Where prompt tokens came from: the GPU's cache, RAM, disk, or computed again."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from llmload.hooks import (
    CellData,
    Chart,
    Column,
    Columns,
    Declaration,
    Finding,
    Metric,
    RunData,
    Section,
    Series,
    Slice,
    Table,
    hookimpl,
    quantity,
)

Figures = Mapping[str, float | None]

_SOURCES = {
    "gpu": "GPU",
    "ram": "RAM",
    "disk": "Disk",
    "external": "RAM, disk or a peer",
    "cached": "Any cache",
    "recomputed": "Computed",
}
_BETTER: dict[str, Literal["lower", "higher"]] = {"gpu": "higher", "cached": "higher", "recomputed": "lower"}
_COUNTERS = ("server.counted",)
_COUNTS = (*_COUNTERS, "input_tokens", "cached_tokens")
_LENGTHS = ("load", "input_tokens", "output_tokens")
_METRICS = (
    *(
        Metric(f"kv.{one}_share", "share", _BETTER.get(one), f"Prompt share: {label}", sources=_COUNTS)
        for one, label in _SOURCES.items()
    ),
    *(
        Metric(f"kv.{one}_tokens", "tokens", None, f"Prompt tokens: {label}", sources=_COUNTS)
        for one, label in _SOURCES.items()
    ),
    Metric("kv.prompt_tokens", "tokens", None, "Prompt tokens", sources=_COUNTS),
    Metric("kv.loaded_bytes", "bytes", None, "Loaded to the GPU", sources=_COUNTERS),
    Metric("kv.stored_bytes", "bytes", None, "Stored from the GPU", sources=_COUNTERS),
    Metric("kv.disk_read_bytes", "bytes", None, "Read from disk", sources=_COUNTERS),
    Metric("kv.transfer_s", "s", "lower", "Time in loads and disk reads", sources=_COUNTERS),
    Metric("kv.live_tokens", "tokens", None, "Live history", sources=_LENGTHS),
    # Not a share, since it may be above 1.
    Metric(
        "kv.live_share", "", None, "Live history / GPU cache", sources=("kv.live_tokens", "server.kv_capacity_tokens")
    ),
)
_TRAFFIC = {
    "kv.live_tokens": Column("Live history", "tokens"),
    "server.kv_capacity_tokens": Column("GPU cache", "tokens"),
    "kv.live_share": Column("History / cache", "share"),
    "kv.loaded_bytes": Column("Loaded", "bytes"),
    "kv.stored_bytes": Column("Stored", "bytes"),
    "kv.disk_read_bytes": Column("Read from disk", "bytes"),
}


@hookimpl
def declare() -> Declaration:
    reads = ("server.counted", "server.kv_capacity_tokens", "server.prefill_s")
    return Declaration(metrics=_METRICS, reads=reads, findings=("longest_wait",), tab="Server")


@hookimpl
def measure(data: Slice) -> Figures:
    prefix = "server.counted."
    counted = {
        path.removeprefix(prefix): value
        for path, value in data.metrics.items()
        if path.startswith(prefix) and value is not None
    }
    tokens = _by_server(counted) or _by_records(data.requests)
    figures: dict[str, float | None] = {f"{source}_tokens": count for source, count in tokens.items()}
    figures |= {f"{source}_share": tokens[source] / tokens["prompt"] for source in _SOURCES if source in tokens}
    offloads = "load_bytes" in counted
    live, capacity = _live_tokens(data), data.metrics.get("server.kv_capacity_tokens")
    figures |= {
        "loaded_bytes": counted.get("load_bytes"),
        "stored_bytes": counted.get("store_bytes"),
        # This series appears on first use, so only the tokens can say that nothing was read.
        "disk_read_bytes": counted.get("read_bytes", 0 if offloads and tokens.get("disk") == 0 else None),
        "transfer_s": counted["load_s"] + counted.get("read_s", 0) if "load_s" in counted else None,
        "live_tokens": live,
        "live_share": live / capacity if live and capacity else None,
    }
    return {f"kv.{name}": value for name, value in figures.items()}


def _by_server(counted: Mapping[str, float]) -> dict[str, float]:
    prompt = counted.get("prompt_tokens")
    if not prompt or not counted.keys() & {"local_tokens", "prefix_queries"}:
        return {}

    def part(whole: float, hits: str, queries: str) -> float:
        return whole * counted.get(hits, 0) / counted[queries] if counted.get(queries) else 0

    if "local_tokens" in counted:
        gpu, external = counted["local_tokens"], counted.get("external_tokens", 0)
    else:
        # Older servers count a look-up each time that they try to schedule a request: only the ratios hold.
        gpu = part(prompt, "prefix_hits", "prefix_queries")
        external = part(prompt - gpu, "external_hits", "external_queries")
    cached = gpu + external
    tokens = {"prompt": prompt, "gpu": gpu, "external": external, "cached": cached, "recomputed": prompt - cached}
    # Tiers are counted at admission and the rest at the first token, which under load are different requests.
    placed = sum(counted.get(tier, 0) for tier in ("host_hits", "disk_hits", "peer_hits"))
    if "host_hits" in counted and not counted.get("unplaced_hits") and (placed or not external):
        tokens["ram"] = external * counted["host_hits"] / (placed or 1)
        tokens["disk"] = external * counted.get("disk_hits", 0) / (placed or 1)
    return tokens


def _by_records(requests: Columns) -> dict[str, float]:
    requests = requests.where(requests["status"] == "ok")  # the count comes at a reply's end
    # Some servers leave `cached_tokens` out when it is 0.
    prompt, cached = float(np.nansum(requests["input_tokens"])), float(np.nansum(requests["cached_tokens"]))
    if not prompt or np.isnan(requests["cached_tokens"]).all():
        return {}
    return {"prompt": prompt, "cached": cached, "recomputed": prompt - cached}


def _live_tokens(data: Slice) -> float | None:
    """The most context that unfinished conversations held at one time."""
    known = np.flatnonzero(np.isfinite(data.requests["input_tokens"]))
    if not len(known):
        return None
    order = known[np.lexsort((data.requests["start_s"][known], data.requests["user"][known]))]
    user, turn, start_s = (data.requests[name][order] for name in ("user", "turn", "start_s"))
    size = data.requests["input_tokens"][order] + data.requests["output_tokens"][order]
    if data.scope == "build" or data.scope.startswith("round."):
        return float(size.sum())
    goes_on = np.append((user[1:] == user[:-1]) & (turn[1:] > turn[:-1]), False)
    end_s = np.where(goes_on, np.roll(start_s, -1), start_s + data.requests["elapsed_s"][order])
    changes = np.concatenate([-size, size])[np.argsort(np.concatenate([end_s, start_s]), kind="stable")]
    return float(changes.cumsum().max())


@hookimpl
def analyse_cell(cell: CellData) -> Section | None:
    parts = {scope: part for scope, part in cell.parts.items() if scope == "build" or scope.startswith("round.")}
    if not any(scope.startswith("round.") for scope in parts):
        parts["measured"] = cell.measured
    figures = {name.replace(".", " ").capitalize(): _narrowed(cell.metrics, x.scope) for name, x in parts.items()}
    if all(one.get("kv.prompt_tokens") is None for one in figures.values()):
        return Section("KV cache tiers", unchecked={"longest_wait": "the server does not say what it had cached"})
    sources = _sources(list(figures.values()))
    waits = {
        name: wait
        for name, part in zip(figures, parts.values(), strict=True)
        if part.scope.startswith("round.") and (wait := _longest_wait(part.requests, figures[name]))
    }
    tables = [*_tiers(figures, sources), *_traffic(figures), *_waits(waits)]
    if "measured" in parts and not cell.metrics.get("kv.external_tokens"):
        tables = [replace(table, detail=True) for table in tables]  # nothing spilled, so they are of less interest
    return Section("KV cache tiers", tables, [_stack(figures, sources, "Phase")], list(_explain(waits)))


@hookimpl
def analyse_run(run: RunData) -> Section | None:
    """The cells side by side, where history was at stake."""
    cells = [cell for cell in run.cells if cell.metrics.get("kv.prompt_tokens")]
    if len(cells) < 2 or not any(
        c.metrics.get("kv.external_tokens") or "round.1.error_rate" in c.metrics for c in cells
    ):
        return None
    figures = {c.name + f" (repeat {c.repeat})" * (c.repeat > 1): _narrowed(c.metrics, "") for c in cells}
    sources = _sources(list(figures.values()))
    columns = _shares(sources) | {path: _TRAFFIC[path] for path in ("kv.live_share", "kv.disk_read_bytes")}
    table = _table("Where prompt tokens came from, by cell", figures, columns, first="Cell")
    table = replace(table, detail=len(cells) == 2 or bool(run.info.scenario.get("search")))
    return Section("KV cache tiers", [table], [_stack(figures, sources, "Cell")])


def _stack(figures: Mapping[str, Figures], sources: list[str], x: str) -> Chart:
    series = [
        Series(column.title, list(figures), [one[path] for one in figures.values()])
        for path, column in _shares(sources).items()
    ]
    return Chart("Where prompt tokens came from", "stacked", Column(x), Column("Prompt tokens", "share"), series)


def _shares(sources: list[str]) -> dict[str, Column]:
    return {f"kv.{source}_share": Column(_SOURCES[source], "share") for source in sources}


def _narrowed(metrics: Figures, scope: str) -> Figures:
    prefix = f"{scope}." if scope else ""
    paths = [metric.name for metric in _METRICS] + ["server.kv_capacity_tokens", "server.prefill_s.mean"]
    return {path: metrics.get(prefix + path) for path in paths}


def _sources(figures: list[Figures]) -> list[str]:
    """The finest split that holds for every part."""
    known = [one for one in figures if one["kv.prompt_tokens"] is not None]
    if any(one["kv.gpu_tokens"] is None for one in known):
        return ["cached", "recomputed"]
    if all(
        one["kv.ram_tokens"] is not None
        and np.isclose(one["kv.ram_tokens"] + (one["kv.disk_tokens"] or 0), one["kv.external_tokens"] or 0)
        for one in known
    ):
        return ["gpu", "ram", "disk", "recomputed"]
    return ["gpu", "external", "recomputed"]


def _tiers(figures: Mapping[str, Figures], sources: list[str]) -> Iterator[Table]:
    note = ""
    if "cached" in sources:
        note = "From the replies' own cached_tokens, which do not name the tier: that takes vLLM's /metrics."
    elif "external" in sources:
        note = "This server does not tell RAM from disk; vLLM's own offloading does, from 0.32 on."
    yield _table("Where prompt tokens came from", figures, _shares(sources), note)
    counts = {f"kv.{source}_tokens": Column(_SOURCES[source]) for source in sources}
    yield replace(_table("Prompt tokens by tier", figures, counts | {"kv.prompt_tokens": Column("All")}), detail=True)


def _table(
    title: str, figures: Mapping[str, Figures], columns: Mapping[str, Column], note: str = "", first: str = "Phase"
) -> Table:
    rows = [[name, *(one[path] for path in columns)] for name, one in figures.items()]
    return Table(title, [Column(first), *columns.values()], rows, note)


def _traffic(figures: Mapping[str, Figures]) -> Iterator[Table]:
    known = {path: column for path, column in _TRAFFIC.items() if any(x[path] is not None for x in figures.values())}
    if len(known) > 1:
        note = "A prefix that conversations share counts once for each of them."
        yield _table("History and offload traffic", figures, known, note)


class _Wait(NamedTuple):
    shortest_s: float
    longest_s: float
    queued_s: float  # before its prefill; vLLM's queue time includes the wait for a transfer
    transfer_s: float | None  # of all users together, and so the most that any one can have waited for
    cause: str


def _longest_wait(requests: Columns, figures: Figures) -> _Wait | None:
    """Why the last user of a round to get a token waited, when the history did not all fit on the GPU."""
    ttft_s, prefill_s = requests["ttft_s"], figures["server.prefill_s.mean"]
    if np.isnan(ttft_s).all() or not (figures["kv.external_tokens"] or (figures["kv.live_share"] or 0) > 1):
        return None
    slowest = np.nanargmax(ttft_s)
    longest_s, queued_s = float(ttft_s[slowest]), float(requests["queue_s"][slowest])
    if np.isnan(queued_s):
        if prefill_s is None:
            return None
        queued_s = max(0.0, longest_s - prefill_s)
    transfer_s = figures["kv.transfer_s"] if figures["kv.external_tokens"] else 0.0
    if queued_s < longest_s / 2:
        cause = "its own prefill"
    elif transfer_s is None:
        cause = "its turn or a transfer"
    else:
        cause = "transfers" if transfer_s >= queued_s / 2 else "its turn in the queue"
    return _Wait(float(np.nanmin(ttft_s)), longest_s, queued_s, transfer_s, cause)


def _waits(waits: Mapping[str, _Wait]) -> Iterator[Table]:
    if waits:
        titles = ("Shortest TTFT", "Longest TTFT", "Before prefill", "All transfers")
        yield Table(
            "What the last user waited for",
            [Column("Phase"), *(Column(title, "s") for title in titles), Column("Mostly for")],
            [[name, *wait] for name, wait in waits.items()],
            "Unless the server gives each request's queue time (--enable-per-request-metrics), the time before prefill"
            " is the TTFT less the mean prefill.",
        )


def _explain(waits: Mapping[str, _Wait]) -> Iterator[Finding]:
    uneven = {name: wait for name, wait in waits.items() if wait.longest_s > 2 * wait.shortest_s}
    if uneven:
        name, wait = max(uneven.items(), key=lambda item: item[1].longest_s)
        if wait.transfer_s is None:
            evidence = "the server does not time its transfers."
        elif wait.transfer_s:
            evidence = f"all of the round's transfers together took {quantity(wait.transfer_s, 's')}."
        else:
            evidence = "nothing was transferred."
        text = (
            f"In {name.lower()} the last user waited {quantity(wait.longest_s, 's')} for a token and the first"
            f" {quantity(wait.shortest_s, 's')}. The last waited mostly for {wait.cause}; {evidence}"
        )
        yield Finding("longest_wait", "info", text)
