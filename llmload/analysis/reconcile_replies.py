"""Doubts about single replies: counts that disagree with the text, and times that can't be the model's."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmload.client.counts import BURST_GAP_S
from llmload.formatting import quantity
from llmload.model.columns import Columns, counter_of
from llmload.model.core import EVERYTHING, GAPS
from llmload.model.data import STALL_S, Bounds, CellData, Doubt
from llmload.stats import distribution
from llmload.wording import counted

_SLOWEST_FAST_MODEL_S = 0.001  # per token: a reply that took this long in all did not need a faster model
_INSTANT_S = 20e-6  # per token: no model decodes that fast
_LONG_REPLY_TOKENS = 8
_RARE = 0.01
_FEW, _NOTICEABLE = 3, 0.05
_LONGER = 1.25

Mask = NDArray[np.bool_]


def doubts(cell: CellData) -> Iterator[Doubt]:
    for find in (_prompt_counts, _cached_counts, _output_counts, _buffered, _stalled, _unfinished):
        yield from find(cell)


def _of(some: Columns, requests: Columns) -> str:
    return f"{len(some):,} of the cell's {counted(len(requests), 'request')}"


def _mean(values: NDArray[Any]) -> str:
    return f"{values.mean():,.0f}"


def _around(values: NDArray[Any], low: Any, high: Any, rows: Mask) -> tuple[NDArray[Any], NDArray[Any]]:
    return np.where(rows, np.fmin(values, low), values), np.where(rows, np.fmax(values, high), values)


def _prompt_bounds(requests: Columns, rows: Mask) -> Bounds:
    least, most = requests["bounds.least_input_tokens"], requests["bounds.most_input_tokens"]
    return {"input_tokens": _around(requests["input_tokens"], least, most, rows)}


def _prompt_counts(cell: CellData) -> Iterator[Doubt]:
    def is_short(rows: Columns) -> Mask:
        return np.asarray((rows["input_tokens"] < rows["bounds.least_input_tokens"]) & ~rows["tokens_estimated"])

    def is_long(rows: Columns) -> Mask:
        return np.asarray((rows["input_tokens"] > rows["bounds.most_input_tokens"]) & ~rows["tokens_estimated"])

    requests = cell.requests
    if len(short := requests.where(is_short)):
        text = (
            f"For {_of(short, requests)} the server counted {_mean(short['input_tokens'])} prompt tokens on average,"
            f" where at least {_mean(short['bounds.least_input_tokens'])} were sent. It cuts prompts short or miscounts"
            " them, so it may have done less work than was asked. Raise its context length, or set"
            " target.context_tokens."
        )
        yield Doubt("prompt_truncated", text, [EVERYTHING])
    if len(long := requests.where(is_long)):
        text = (
            f"For {_of(long, requests)} the server counted {_mean(long['input_tokens'])} prompt tokens on average,"
            f" where at most {_mean(long['bounds.most_input_tokens'])} were sent."
        )
        yield Doubt("miscounted_prompts", text, bounds=lambda rows: _prompt_bounds(rows, is_long(rows)))


def _cached_counts(cell: CellData) -> Iterator[Doubt]:
    def most(rows: Columns) -> NDArray[np.float64]:
        prompt = np.where(rows["tokens_estimated"], np.nan, rows["input_tokens"])
        is_reused = cell.measured.settings.get("cache") == "reuse"
        return prompt if is_reused else np.fmin(prompt, rows["bounds.most_cached_tokens"])

    def bounds(rows: Columns) -> Bounds:
        """A server that overstates some may overstate the others too."""
        cached = rows["cached_tokens"]
        return {"cached_tokens": _around(cached, 0, cached, cached > 0)}

    if len(impossible := cell.requests.where(lambda rows: rows["cached_tokens"] > most(rows))):
        text = (
            f"For {_of(impossible, cell.requests)} the server reported {_mean(impossible['cached_tokens'])} cached"
            f" tokens on average, where at most {_mean(impossible.compute(most))} had been sent before. Its"
            " cached_tokens can't be relied on. With prefill/decode disaggregation, they count what the decoder was"
            " sent."
        )
        yield Doubt("impossible_cache_hits", text, bounds=bounds)


class _OutputCounts:
    """What the text of some replies leaves open about their tokens."""

    def __init__(self, requests: Columns) -> None:
        self._requests = requests
        ok, tokens, chunks = requests["status"] == "ok", requests["output_tokens"], requests["chunks"]
        # Earlier versions stored neither bounds nor, without a running count, the size of the first chunk.
        unchecked = ok & np.isnan(requests["first_chunk_tokens"]) & (tokens > chunks + 1)
        self._least_later = np.where(unchecked, chunks - 1, requests["bounds.least_later_tokens"])
        self._most_later = np.where(unchecked, tokens - 1, requests["bounds.most_later_tokens"])
        too_many = unchecked & (tokens > requests["asked_output_tokens"])
        self.least = np.where(too_many, chunks, requests["bounds.least_output_tokens"])
        estimated = requests["tokens_estimated"]
        disputed = ~estimated & np.isfinite(self.least)
        broken_off = ~ok & estimated & np.isfinite(self.least)  # before its count came
        self.doubted = {  # by the kind of doubt
            "estimated_tokens": ok & estimated,
            "miscounted_replies": disputed,
            "uncounted_chunks": broken_off | (ok & ~estimated & ~disputed & np.isfinite(self._least_later)),
        }

    def bounds(self, kind: str) -> Bounds:
        requests, rows = self._requests, self.doubted[kind]
        tpot_s, decode_s = requests["tpot_s"], requests["e2e_s"] - requests["ttft_s"]
        timed = rows & (requests["status"] == "ok") & np.isfinite(tpot_s)
        return {
            "output_tokens": _around(
                requests["output_tokens"], self.least, requests["bounds.most_output_tokens"], rows
            ),
            "tpot_s": _around(tpot_s, decode_s / self._most_later, decode_s / self._least_later, timed),
        }


def _output_counts(cell: CellData) -> Iterator[Doubt]:
    def bounds(kind: str, rows: Columns) -> Bounds:
        return _OutputCounts(rows).bounds(kind)

    def bounds_of_estimates(rows: Columns) -> Bounds:
        counts = _OutputCounts(rows)
        estimated = counts.doubted["estimated_tokens"]
        cached = {"cached_tokens": _around(rows["cached_tokens"], 0, rows["input_tokens"], estimated)}
        return {**counts.bounds("estimated_tokens"), **_prompt_bounds(rows, estimated), **(cached if has_hits else {})}

    def masks(rows: Columns) -> Mask:
        """Side by side, so that a long cell is read once."""
        doubted = _OutputCounts(rows).doubted
        return np.column_stack(
            [doubted["estimated_tokens"], doubted["miscounted_replies"], doubted["uncounted_chunks"]]
        )

    requests = cell.requests
    estimated, disputed, unplaced = map(requests.where, requests.compute(masks).T)
    if len(estimated):
        has_hits = np.isfinite(requests["cached_tokens"]).any()
        text = (
            f"The server sent no usage for {_of(estimated, requests)}, so their token counts, and every figure in"
            " tokens, are estimates."
        )
        yield Doubt("estimated_tokens", text, bounds=bounds_of_estimates, warns=True)
    if len(disputed):
        shown = disputed.compute(lambda rows: _OutputCounts(rows).least)
        text = (
            f"For {_of(disputed, requests)} the server counted {_mean(disputed['output_tokens'])} output tokens on"
            f" average, and their text shows {_mean(shown)}. It hides tokens without saying so, or miscounts."
        )
        yield Doubt("miscounted_replies", text, bounds=partial(bounds, "miscounted_replies"))
    if len(unplaced):
        text = (
            f"For {_of(unplaced, requests)} the server did not say how many tokens each chunk held, and the text does"
            " not settle it. A running count (continuous_usage_stats) or longer replies would."
        )
        yield Doubt("uncounted_chunks", text, bounds=partial(bounds, "uncounted_chunks"))


def _can_show_buffering(requests: Columns) -> Mask:
    """A reply that only waited unread is the client's doing."""
    return np.asarray((requests["status"] == "ok") & (requests["output_tokens"] > 2) & ~requests["ttft_doubtful"])


def _came_at_once(requests: Columns, least_tokens: int = 0) -> Mask:
    """Too fast for a model, after a wait that was long enough to have made it all."""
    tokens, ttft_s, e2e_s, tpot_s = (requests[name] for name in ("output_tokens", "ttft_s", "e2e_s", "tpot_s"))
    waited = (ttft_s > 4 * (e2e_s - ttft_s)) & (e2e_s > _SLOWEST_FAST_MODEL_S * tokens)
    instant = e2e_s - ttft_s <= np.minimum(_INSTANT_S * tokens, ttft_s / 20)
    at_once = instant | (waited & ~(tpot_s >= BURST_GAP_S))
    return np.asarray(_can_show_buffering(requests) & at_once & (tokens >= least_tokens))


def _buffered(cell: CellData) -> Iterator[Doubt]:
    def bounds(rows: Columns) -> Bounds:
        slowest_s = np.inf if mostly else rows["e2e_s"] / (rows["output_tokens"] - 1)
        return {"tpot_s": _around(rows["tpot_s"], 0, slowest_s, _came_at_once(rows, least_tokens))}

    requests, server = cell.requests, cell.measured.server
    if server and server.simulated:
        return
    at_once = requests.where(_came_at_once)
    mostly = len(at_once) > requests.compute(_can_show_buffering).sum() / 2
    least_tokens = 0 if mostly else _LONG_REPLY_TOKENS
    if not len(at_once := at_once.where(at_once["output_tokens"] >= least_tokens)):
        return
    text = (
        f"{_of(at_once, requests)} got the whole reply at once, or faster than a model makes it, so TTFT is the time to"
        " the last token and the gaps say nothing about the model. Unless a tool parser held it, turn off"
        " buffering in any proxy on the way (for nginx, proxy_buffering off)."
    )
    count = counter_of(at_once)
    scopes = [scope for scope, part in cell.slices.items() if count(part.requests) > _RARE * len(part.requests)]
    yield Doubt("buffered_stream", text, bounds=bounds)
    yield Doubt("buffered_stream", text, [GAPS], scopes=scopes)


def _silent_s(requests: Columns) -> NDArray[np.float64]:
    return np.where(np.isnan(requests["ttft_s"]), requests["elapsed_s"], requests["silent_s"])


def _stalled(cell: CellData) -> Iterator[Doubt]:
    """A request that was cut after a long silence might have gone on for any time, or failed."""

    def is_stalled(rows: Columns) -> Mask:
        usual_s = np.where(np.isnan(rows["ttft_s"]), 3 * longest_ttft_s, 0)
        cut = (rows["status"] == "cut") & (rows["phase"] != "drain")
        return np.asarray(cut & (_silent_s(rows) >= np.maximum(STALL_S, usual_s)))

    def bounds(rows: Columns) -> Bounds:
        stalled, tpot_s, failed = is_stalled(rows), rows["tpot_s"], rows["failed"]
        slowest_s = np.where(stalled & np.isfinite(rows["ttft_s"]), np.inf, tpot_s)
        return {**_without_end(rows, stalled), "tpot_s": (tpot_s, slowest_s), "failed": (failed, failed | stalled)}

    requests = cell.requests
    longest_ttft_s = np.nanmax(requests["ttft_s"], initial=0)
    if len(stalled := requests.where(is_stalled)):
        text = (
            f"{_of(stalled, requests)} had been silent for up to {quantity(float(_silent_s(stalled).max()), 's')} when"
            " the cell ended, so how they would have ended is unknown."
            " If the server is up, a longer load.drain would tell."
        )
        yield Doubt("stalled_requests", text, bounds=bounds)


def _was_cut(requests: Columns) -> Mask:
    return np.asarray((requests["phase"] == "measure") & (requests["status"] == "cut") & (requests["elapsed_s"] > 0))


def _unfinished(cell: CellData) -> Iterator[Doubt]:
    """A cut request's time so far can break a limit, but not hold one, unless it was going like the others."""

    def is_overdue(rows: Columns) -> Mask:
        tokens_left = np.nan_to_num(rows["asked_output_tokens"] - rows["output_tokens"]).clip(0)
        pace_s = np.where(rows["output_tokens"] >= _LONG_REPLY_TOKENS, rows["tpot_s"], usual_tpot_s)
        too_long = rows["elapsed_s"] + tokens_left * pace_s > _LONGER * longest_s
        return np.asarray(_was_cut(rows) & (too_long | (waits_count & np.isnan(rows["ttft_s"]))))

    requests = cell.requests
    if not len(cut := requests.where(_was_cut)):
        return
    waits_s = cut["elapsed_s"][np.isnan(cut["ttft_s"])]
    many = len(waits_s) >= max(_FEW, _NOTICEABLE * np.sum(requests["phase"] == "measure"))
    waits_count = many or (waits_s > _LONGER * np.nanmax(requests["ttft_s"], initial=0)).any()
    usual_tpot_s = distribution("", requests.where(requests["status"] == "ok")["tpot_s"])[".p50"] or 0
    longest_s = np.nanmax(requests["e2e_s"], initial=0)
    if len(overdue := cut.where(is_overdue)):
        text = (
            f"{_of(overdue, requests)} were cut while they queued, or were set to outlast every reply that ended, so"
            " their times are only lower bounds. A longer load.drain would measure them."
        )
        yield Doubt("unfinished_requests", text, bounds=lambda rows: _without_end(rows, is_overdue(rows)))


def _without_end(requests: Columns, rows: Mask) -> Bounds:
    """What these requests had not reached, they might have reached at any time."""
    return {
        name: (requests[name], np.where(rows & np.isnan(requests[name]), np.inf, requests[name]))
        for name in ("ttft_s", "answer_s", "e2e_s")
    }


def unchecked(requests: Columns) -> dict[str, str]:
    if requests["tokens_estimated"][requests["status"] == "ok"].all():
        kinds = ("prompt_truncated", "miscounted_prompts", "miscounted_replies", "impossible_cache_hits")
        return dict.fromkeys(kinds, "no reply came with the server's token counts")
    return {}
