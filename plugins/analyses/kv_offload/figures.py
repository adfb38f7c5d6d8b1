"""The `kv.*` metrics of a slice."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from llmload.hooks import Columns, Metric, PositiveCount, Settings, Slice, hookimpl

from ..common import below, ended_s
from ..server_setup import ServerSetup
from . import tiers

SOURCES = {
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
METRICS = (
    *(
        Metric(f"kv.{source}_share", "share", _BETTER.get(source), f"Prompt share: {label}", sources=_COUNTS)
        for source, label in SOURCES.items()
    ),
    *(
        Metric(f"kv.{source}_tokens", "tokens", None, f"Prompt tokens: {label}", sources=_COUNTS)
        for source, label in SOURCES.items()
    ),
    Metric("kv.prompt_tokens", "tokens", None, "Prompt tokens", sources=_COUNTS),
    Metric("kv.loaded_bytes", "bytes", None, "Loaded to the GPU", sources=_COUNTERS),
    Metric("kv.stored_bytes", "bytes", None, "Stored from the GPU", sources=_COUNTERS),
    Metric("kv.disk_read_bytes", "bytes", None, "Read from disk", sources=_COUNTERS),
    Metric("kv.transfer_s", "s", "lower", "Time in loads and disk reads", sources=_COUNTERS),
    Metric("kv.transfer_gpus", "", None, "GPUs that copy at once", sources=()),
    Metric("kv.split_estimated", "", None, "RAM and disk are told apart by an estimate", sources=_COUNTERS),
    Metric("kv.live_tokens", "tokens", None, "Live history", sources=_LENGTHS),
    # Not a share, since it may be above 1.
    Metric(
        "kv.live_share", "", None, "Live history / GPU cache", sources=("kv.live_tokens", "server.kv_capacity_tokens")
    ),
)


class KvOffloadSettings(Settings, frozen=True):
    gpus: PositiveCount | None = None  # of one engine


@hookimpl
def measure(data: Slice, settings: KvOffloadSettings) -> dict[str, float | None]:
    counted, server = below(data.metrics, "server.counted"), ServerSetup(data)
    disaggregated = bool(counted.get("decoder_tokens"))  # a reply's cached tokens are then those of the handover
    tokens = tiers.by_server(counted, data.idle_edges) or ({} if disaggregated else tiers.by_replies(data.requests))
    figures: dict[str, float | None] = {}
    if split := tiers.split(tokens, counted, data.metrics.get("server.lower_tier")):
        tokens |= {"ram": split.ram, "disk": split.disk}
        figures["split_estimated"] = split.is_estimate
    figures |= {f"{source}_tokens": count for source, count in tokens.items()}
    figures |= {f"{source}_share": tokens[source] / tokens["prompt"] for source in SOURCES if source in tokens}
    offloads = "load_bytes" in counted
    live = _live_tokens(data)
    capacity = None if disaggregated else data.metrics.get("server.kv_capacity_tokens")
    figures |= {
        "loaded_bytes": counted.get("load_bytes"),
        "stored_bytes": counted.get("store_bytes"),
        # This series appears on first use, so only the tokens can say that nothing was read.
        "disk_read_bytes": counted.get("read_bytes", 0 if offloads and tokens.get("disk") == 0 else None),
        "live_tokens": live,
        "live_share": live / capacity if live and capacity else None,
    }
    if "load_s" in counted and ("read_s" in counted or not tokens.get("disk")):
        # vLLM adds up the seconds of an engine's GPUs, which copy at the same time. Of others, one GPU's are read.
        of_one = server.is_other or data.metrics.get("server.counter_interval_s")
        gpus = figures["transfer_gpus"] = 1 if of_one else settings.gpus or server.gpus
        figures["transfer_s"] = counted["load_s"] / (gpus or 1) + counted.get("read_s", 0)
    return {f"kv.{name}": value for name, value in figures.items()}


def _live_tokens(data: Slice) -> float | None:
    """The most context that unfinished conversations held at one time."""
    known = data.requests.where(np.isfinite(data.requests["input_tokens"]))
    if not len(known):
        return None
    if data.scope.kind in ("build", "round"):
        return float(known["input_tokens"].sum() + known["output_tokens"].sum())
    # It is highest just as some request is sent.
    sends_s, changes = np.sort(known["start_s"]), np.zeros(len(known) + 1)
    for batch in known.batches(by_user=True):
        ordered = batch.where(np.lexsort((batch["start_s"], batch.codes("conversation")[1])))
        conversation, turn, start_s = ordered.codes("conversation")[1], ordered["turn"], ordered["start_s"]
        size = ordered["input_tokens"] + ordered["output_tokens"]
        goes_on = np.append((conversation[1:] == conversation[:-1]) & (turn[1:] > turn[:-1]), False)
        end_s = np.where(goes_on, np.roll(start_s, -1), _last_end_s(ordered))
        np.add.at(changes, np.searchsorted(sends_s, start_s), size)
        np.add.at(changes, np.searchsorted(sends_s, end_s), -size)
    return float(changes.cumsum(out=changes).max())


def _last_end_s(requests: Columns) -> NDArray[np.float64]:
    """Of each request or, if that is later, of its conversation's sub-agents: their parent has not finished."""
    end_s = ended_s(requests)
    parents, children = requests.codes("parent")
    if parents:
        latest_s = np.zeros(len(parents))
        np.maximum.at(latest_s, children[children >= 0], end_s[children >= 0])
        ends_s, (names, codes) = dict(zip(parents, latest_s.tolist(), strict=True)), requests.codes("conversation")
        end_s = np.maximum(end_s, np.array([ends_s.get(name, 0.0) for name in names])[codes])
    return end_s
