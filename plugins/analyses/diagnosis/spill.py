"""History that was not in the GPU's cache when its user came back."""

import numpy as np

from llmload.hooks import CellData, Columns, Finding, quantity

from ..common import Figures, previous_rows
from ..server_setup import ServerSetup
from . import advice

_NOTICEABLE_SHARE = 0.05
_TEMPLATE_TOKENS = 32  # the end of a prompt, which the next turn's template may write differently


def cache_spill(metrics: Figures, cell: CellData, server: ServerSetup) -> Finding | None:
    requests, cached, live_share = cell.requests, metrics.get("kv.cached_share") or 0, metrics.get("kv.live_share")
    seen = _seen_share(requests, server.block_tokens or 256)
    fetched = metrics.get("kv.external_share") or 0
    if not metrics.get("kv.loaded_bytes"):
        # Where prefill is disaggregated, new prompts arrive by transfer too.
        fetched = min(fetched, seen)
    # Only rounds are sure to repeat their history; other workloads may rewrite theirs, so the cache must be short too.
    crowded = (live_share or 0) > 0.9
    lost = seen - cached if crowded or np.isfinite(requests["round"]).any() else 0
    if (best := metrics.get("kv.best_share")) is not None:  # the prefixes tell what was rewritten
        lost = best - cached if server.prefix_caching is False else min(lost, best - cached)
    effects = []
    if fetched >= _NOTICEABLE_SHARE:
        effects.append(f"{quantity(fetched, 'share')} had to be fetched from {_source(metrics)}")
    if lost >= _NOTICEABLE_SHARE:
        effects.append(f"at least {quantity(lost, 'share')} were history that had to be computed again")
    if not effects:
        return None
    text = f"Of the prompt tokens, {' and '.join(effects)}"
    brief = "history was computed again" if lost >= _NOTICEABLE_SHARE else f"fetched from {_deepest_tier(metrics)}"
    if turn_on := advice.prefix_caching(server):
        text += f", since prefix caching is off. {advice.sentence([turn_on])}"
        return Finding("cache_spill", "warning", text, brief="prefix caching is off")
    if live_share is not None:
        live, capacity = metrics.get("kv.live_tokens"), metrics.get("server.kv_capacity_tokens")
        text += f"; live history was {quantity(live, 'tokens')} and the GPU cache holds {quantity(capacity)}"
        text += "" if capacity == metrics.get("server.kv_reported_tokens") else ", by an estimate"
    if lost < _NOTICEABLE_SHARE:
        remedy = _for_fetched(metrics, cell.measured.requests, server)
    elif crowded:
        remedies = [advice.larger_tier(server, metrics), *advice.larger_gpu_cache(server)]
        remedy = advice.sentence(remedies, "add GPUs, or serve fewer users")
    else:
        check = "" if server.prefix_caching else "that prefix caching is on, "
        remedy = f"Check {check}the cache's size, and that a user's requests reach the same replica."
    return Finding("cache_spill", "warning", f"{text}. {remedy}", brief=brief)


def _deepest_tier(metrics: Figures) -> str:
    return "disk" if metrics.get("kv.disk_share") else _source(metrics)


def _source(metrics: Figures) -> str:
    ram, disk = metrics.get("kv.ram_share"), metrics.get("kv.disk_share")
    estimate = ", by an estimate" if metrics.get("kv.split_estimated") else ""
    if ram and disk:
        return f"RAM ({quantity(ram, 'share')}) and disk ({quantity(disk, 'share')}){estimate}"
    return f"RAM{estimate}" if ram else f"disk{estimate}" if disk else "a lower tier"


def _for_fetched(metrics: Figures, requests: Columns, server: ServerSetup) -> str:
    """Nothing was lost, so a faster tier can save no more than the time of the transfers."""
    transfer_s, waiting_s = metrics.get("kv.transfer_s"), _waiting_s(requests)
    queued = (metrics.get("server.queue_s.mean") or 0) > (metrics.get("server.prefill_s.mean") or 0)
    if transfer_s is None and queued:
        return (
            "Users waited mostly in the queue, and the server does not time its transfers: a faster tier may not help."
        )
    if transfer_s is not None and transfer_s < waiting_s / 2:
        return (
            f"Transfers took {'' if metrics.get('kv.transfer_gpus') else 'at most '}{quantity(transfer_s, 's')} of the"
            f" {quantity(waiting_s, 's')} in which someone waited"
            f" for a first token{', mostly in the queue' if queued else ''}, so a faster tier would gain little."
        )
    from_disk = (metrics.get("kv.disk_share") or 0) >= _NOTICEABLE_SHARE
    remedies = [advice.larger_tier(server, metrics) if from_disk else None, *advice.larger_gpu_cache(server)]
    return advice.sentence(remedies, "add GPUs, or serve fewer users")


def _waiting_s(requests: Columns) -> float:
    """The time in which at least one request had no token yet. They are in the order of sending."""
    end_s = np.maximum.accumulate(
        requests.compute(lambda rows: rows["start_s"] + np.fmin(rows["ttft_s"], rows["elapsed_s"]))
    )
    start_s = requests["start_s"]
    np.minimum(end_s[:-1], start_s[1:], out=end_s[:-1])
    return float((end_s - start_s).sum())


def _seen_share(requests: Columns, block_tokens: int) -> float:
    """How much of the measured prompts a perfect cache would hold: the whole blocks of the prompt before each."""
    total = blocks = 0.0
    for batch in requests.batches(by_user=True):
        previous, has_previous = previous_rows(batch)
        size, before, measured = batch["input_tokens"], previous["input_tokens"], batch["phase"] == "measure"
        goes_on = has_previous & (batch["turn"] == previous["turn"] + 1) & (size >= before)
        total += np.nansum(size[measured])
        blocks += np.maximum(0, (before[goes_on & measured] - _TEMPLATE_TOKENS) // block_tokens).sum()
    return float(blocks * block_tokens / total) if total else 0
