"""The share of a cell's prompt tokens that a cache of each size would have served."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmload.hooks import Columns, Slice

from ..common import Floats, ended_s
from ..server_setup import ServerSetup
from . import lru
from .tree import grow

ENOUGH = 0.95  # of what a cache without limit serves


class Curve(NamedTuple):
    """The corners of a line that never falls."""

    tokens: Floats
    shares: Floats

    @property
    def best_share(self) -> float:
        return float(self.shares[-1])

    @property
    def needed_tokens(self) -> float:
        return self.tokens_for(ENOUGH * self.best_share)

    def share_at(self, tokens: float) -> float:
        return float(np.interp(tokens, self.tokens, self.shares))

    def tokens_for(self, share: float) -> float:
        """The smallest cache that serves it."""
        after = min(int(np.searchsorted(self.shares, share)), len(self.shares) - 1)
        near = slice(max(0, after - 1), after + 1)
        return float(np.ceil(np.interp(share, self.shares[near], self.tokens[near]).round(6)))


@dataclass(frozen=True)
class Curves:
    on_gpu: Curve
    with_tier: Curve  # up to the GPU cache's size the same; beyond it, a tier of that size behind this GPU cache
    requests: int  # how many they rest on
    is_partial: bool  # later ones have no prefix


def curves_of(data: Slice, server: ServerSetup) -> Curves | None:
    """None if no measured request has a prefix, or records are missing."""
    every = data.cell_requests
    if not len(every):
        return None
    has_prefix = np.not_equal(every["prefix"], np.array(None))
    requests = every.where(has_prefix)
    recorded_until_s = every["start_s"][~has_prefix & (every["output_tokens"] > 0)].min(initial=np.inf)
    # The server looks a prompt up when its turn comes, and the order of first tokens is the order of turns.
    served_s = requests["start_s"] + np.nan_to_num(requests["ttft_s"])
    counted = _is_counted(data, requests, served_s) & (requests["start_s"] < recorded_until_s)
    told = np.where(np.isnan(requests["input_tokens"]), requests["asked_input_tokens"], requests["input_tokens"])
    if not counted.any() or not (grown := grow(requests, told.tolist())):
        return None
    tree, ends = grown
    prompts, replies = zip(*ends, strict=True)
    tokens = np.where(np.isnan(told), np.take(tree.end_tokens, prompts), told)
    block, total, nothing = server.block_tokens or 1, max(1.0, tokens[counted].sum()), np.zeros(len(requests))
    reusable = np.where(counted, (tokens - 1) // block * block, 0)  # the last token is always computed

    # A running request has a block that is partly filled, and on average half of its reply.
    extra = (block - requests["output_tokens"] / 2).tolist()
    gpu = lru.hits(tree, block, replies, (served_s, ended_s(requests)), extra).between(nothing, reusable)
    sizes, served = gpu.totals()
    on_gpu = Curve(sizes + server.reserved_tokens, served / total)

    # A tier gets its copy when the prompt has been computed, and so has no reply until that comes back in a prompt.
    gpu_tokens = server.gpu_tokens or 0
    from_gpu = gpu.by_request(gpu_tokens - server.reserved_tokens, len(requests))
    tier = lru.hits(tree, block, prompts, (served_s, served_s), nothing.tolist()).between(from_gpu, reusable)
    sizes, served = tier.totals()
    beyond = np.append(gpu_tokens + block, sizes[sizes > gpu_tokens + block])
    below = np.append(on_gpu.tokens[on_gpu.tokens < gpu_tokens], gpu_tokens)
    shares = [np.interp(below, *on_gpu), (from_gpu.sum() + np.interp(beyond, sizes, served)) / total]
    with_tier = Curve(np.concatenate([below, beyond]), np.concatenate(shares))
    return Curves(on_gpu, with_tier, int(counted.sum()), bool(np.isfinite(recorded_until_s)))


def _is_counted(data: Slice, requests: Columns, served_s: Floats) -> NDArray[np.bool_]:
    """The requests behind `kv.cached_share`: the server's counters move at a first token, whenever it was sent for."""
    if data.metrics.get("kv.gpu_share") is None or data.idle_edges or not data.spans:
        return np.asarray(requests["phase"] == "measure")
    return (served_s >= data.spans[0].start_s) & (served_s <= data.spans[-1].end_s)
