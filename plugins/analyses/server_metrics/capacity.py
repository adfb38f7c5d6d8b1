"""How many tokens the KV cache holds. For sliding-window and hybrid models, the size that vLLM reports is not that.

It is worked out for requests of the longest length, or in older versions from blocks that groups of layers share.
What our requests held, over the share of the cache in use, is the size for requests like ours.
"""

from collections.abc import Iterator

import numpy as np

from llmload.hooks import Columns, Finding, Slice, quantity

from ..common import Figures, Floats, ended_s, finite

_FEWEST_READINGS = 3
_TOLERANCE = 1.25  # a factor
_FEW_HITS = 0.1


def sizes(data: Slice, samples: Columns, during: Columns, hit_rate: float | None) -> dict[str, float | None]:
    """`during` are the samples that show the server as it was at their own time, inside the slice."""
    told, engines = finite(samples["kv_capacity"]), finite(samples["engines"])
    if not len(told):
        return {"kv_capacity_tokens": None}
    reported = float(told[-1])
    figures: dict[str, float | None] = {"kv_capacity_tokens": reported, "kv_reported_tokens": reported}
    figures["engines"] = float(engines[-1]) if len(engines) else 1
    labels = data.server.cache if data.server else {}
    if not labels.get("block_size", "").isdecimal() or data.overlapping["tokens_estimated"].any():
        return figures  # other servers' gauges lag behind their requests
    block = int(labels["block_size"])
    t_s = during["t_s"]
    running, tokens = sum(np.array(_decoding(batch, t_s)) for batch in data.overlapping.batches())  # type: ignore[misc]
    use = np.where(np.isnan(during["mean_kv_use"]), during["kv_use"], during["mean_kv_use"])
    # What a request holds during its prefill or a transfer is unknown, and so is anyone else's.
    usable = (running > 0) & (running == during["running"]) & ~(during["deferred"] > 0) & (use > 0)
    usable &= np.isfinite(tokens)
    if usable.sum() < _FEWEST_READINGS:
        return figures
    running, tokens, use = running[usable], tokens[usable], use[usable]
    # Each request's last block is partly filled, and each engine keeps one block empty.
    estimate = figures["kv_estimated_tokens"] = float(round(np.median((tokens + running * block / 2) / use)))
    at_most = np.quantile((tokens + running * block) / use, 0.75) + block * (figures["engines"] or 1)
    # Requests that share a prefix hold it once, which makes the cache look larger by up to their number.
    misleads = labels.get("mamba_block_size", "None") != "None" and "kv_cache_size_tokens" not in labels
    unshared = misleads or (hit_rate or 0) < _FEW_HITS
    at_least = np.quantile(tokens / use / (1 if unshared else running), 0.25)
    if at_most * _TOLERANCE < reported or at_least > reported * _TOLERANCE:
        figures["kv_capacity_tokens"] = estimate
    return figures


def findings(metrics: Figures) -> Iterator[Finding]:
    shown, reported = metrics.get("server.kv_capacity_tokens"), metrics.get("server.kv_reported_tokens")
    if shown != reported:
        text = (
            f"The server reports a KV cache of {quantity(reported, 'tokens')}, but by its KV use against the tokens in"
            f" flight it holds about {quantity(shown)} of requests like these. Models with sliding windows or linear"
            " attention differ so. The estimate is the size that is shown and used."
        )
        yield Finding("kv_capacity", "info", text)


def _decoding(requests: Columns, t_s: Floats) -> tuple[Floats, Floats]:
    """At each time: how many requests were between their first token and their end, and their tokens so far."""
    requests = requests.where(requests["elapsed_s"] > requests["ttft_s"])
    first_s, end_s = requests["start_s"] + requests["ttft_s"], ended_s(requests)
    rate, prompt = requests["output_tokens"] / (end_s - first_s), requests["input_tokens"]
    edges_s = np.concatenate([first_s, end_s])
    order = np.argsort(edges_s, kind="stable")
    passed = np.searchsorted(edges_s[order], t_s)

    def added(values: Floats) -> Floats:
        sums: Floats = np.append(0.0, np.concatenate([values, -values])[order].cumsum())
        return sums[passed]

    tokens = added(np.nan_to_num(prompt) - rate * first_s) + added(rate) * t_s
    return added(np.ones(len(requests))), np.where(added(np.isnan(prompt) * 1.0) > 0, np.nan, tokens)
