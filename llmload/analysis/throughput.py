"""The core's metrics: how much was served in a slice's spans.

Work counts when it is done, whichever phase sent the request: an output token when it arrives, a prompt at its first
token, and a request by the share of its tokens that arrived in the spans.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmload.analysis.by_time import ended_s
from llmload.model.columns import Columns
from llmload.model.data import Slice, Span, overlap_s
from llmload.store.run_log import StoredPhase

_INSTANT_S = 1e-6  # stored times are rounded to this
_TICK_S = 1.25  # Traffic rows are about a second apart


class Work(NamedTuple):
    """The functions take any batch of the slice's overlapping requests."""

    served: Callable[[Columns], NDArray[np.float64]]
    prefilled: Callable[[Columns], NDArray[np.bool_]]
    output_tokens: float | None
    in_flight_s: float | None


def of_records(data: Slice, measured: Sequence[Span] | None) -> Work:
    """`measured` is the cell's window, or None if all that the slice's requests received lies in its spans."""

    def tokens(rows: Columns) -> NDArray[np.float64]:
        if data.spans == measured:
            return rows["window_tokens"]
        # One time window: a request's tokens are taken to arrive evenly.
        first_s, end_s = _first_s(rows) - _INSTANT_S, ended_s(rows)
        here_s, all_s = (overlap_s(spans, first_s, end_s) for spans in (data.spans, measured or ()))
        return np.asarray(rows["window_tokens"] * here_s / np.maximum(all_s, _INSTANT_S / 10))

    def served(rows: Columns) -> NDArray[np.float64]:
        total, here, asked = rows["output_tokens"], tokens(rows), rows["asked_output_tokens"]
        shares = _is_ok(rows) * np.where(total > 0, here / np.maximum(total, 1), _within(data.spans, ended_s(rows)))
        if not ok_count:
            return np.asarray(shares)
        # A request at the first edge gets only its share. Unless cut ones get theirs too, the rate comes out low.
        whole = np.fmax(np.where(np.isnan(asked), ok_tokens / ok_count, asked), total + 1)
        return np.where(rows["status"] == "cut", here / whole, shares)

    def prefilled(rows: Columns) -> NDArray[np.bool_]:
        return _is_answered(rows) & _within(data.spans, _first_s(rows))

    requests = data.overlapping
    in_flight_s = _total(requests, lambda rows: overlap_s(data.spans, rows["start_s"], ended_s(rows)))
    if measured is None:
        return Work(
            lambda rows: _is_ok(rows).astype(np.float64),
            _is_answered,
            float(requests["output_tokens"].sum()),
            in_flight_s,
        )
    ok = requests.where(_is_ok)
    ok_count, ok_tokens = len(ok), ok["output_tokens"].sum()
    return Work(served, prefilled, _total(requests, tokens), in_flight_s)


def of_traffic(data: Slice, traffic: Columns) -> Work:
    """For a window that is still open, or was when the run was killed. A request counts when it ends."""

    def is_done(rows: Columns) -> NDArray[np.bool_]:
        return _is_ok(rows) & _within(data.spans, ended_s(rows))

    def inside_s(rows: Columns) -> NDArray[np.float64]:
        return overlap_s(data.spans, rows["t_s"] - rows["span_s"], rows["t_s"])

    work = Work(lambda rows: is_done(rows).astype(np.float64), is_done, None, None)
    if not len(traffic):
        return work
    # The last second has no row yet, and is taken to be like the rest.
    unwritten_s = data.spans[-1].end_s - traffic["t_s"].max()
    scale = data.window_s / (data.window_s - unwritten_s) if 0 < unwritten_s < min(_TICK_S, data.window_s) else 1
    start_s, end_s = data.spans[0].start_s, data.spans[-1].end_s
    near = traffic.where(lambda rows: (rows["t_s"] > start_s) & (rows["t_s"] - rows["span_s"] < end_s))
    tokens = _total(near, lambda rows: rows["tokens"] * inside_s(rows) / np.maximum(rows["span_s"], _INSTANT_S))
    in_flight_s = _total(near, lambda rows: rows["in_flight"] * inside_s(rows))
    return work._replace(output_tokens=float(tokens * scale), in_flight_s=float(in_flight_s * scale))


def with_unrecorded(work: Work, traffic: Columns, stages: Sequence[StoredPhase]) -> Work:
    """For a build phase or a round in which requests were still in flight."""
    rounds = np.isin(np.nan_to_num(traffic["round"]), [stage.round or 0 for stage in stages])
    tokens = traffic["tokens"][rounds & (traffic["phase"] == stages[0].phase)].sum()
    return work._replace(output_tokens=max(work.output_tokens or 0, float(tokens)), in_flight_s=None)


def metrics(data: Slice, work: Work, users: int | None) -> dict[str, float | None]:
    failed = data.requests["status"] == "error"
    tried = failed | (data.requests["elapsed_s"] > 0)  # the others never got past max_in_flight
    # A time window in which everything failed served nothing, and must be able to be the worst one.
    known = data.window_s > 0 and (data.scope.kind == "window" or not (failed.any() and failed[tried].all()))

    def rate(amount: float | None) -> float | None:
        return amount / data.window_s if known and amount is not None else None

    served = prompt_tokens = 0.0
    uncounted = False
    for rows in data.overlapping.batches():
        shares, prompts = work.served(rows), rows["input_tokens"]
        served += float(shares.sum())
        prompt_tokens += float(np.nansum(prompts[work.prefilled(rows)]))
        uncounted |= bool(np.isnan(prompts[(shares > 0) & _is_ok(rows)]).any())
    output_tok_s = rate(work.output_tokens)
    input_tok_s = rate(None if uncounted else prompt_tokens)
    users = _users(data, users)
    return {
        "output_tok_s": output_tok_s,
        "input_tok_s": input_tok_s,
        "total_tok_s": None if output_tok_s is None or input_tok_s is None else output_tok_s + input_tok_s,
        "requests_per_s": rate(served),
        "fair_share_tok_s": output_tok_s / users if users and output_tok_s is not None else None,
        "concurrency": rate(work.in_flight_s),
        "error_rate": float(data.requests["failed"][tried].mean()) if tried.any() else None,
        "release_spread_s": _release_spread_s(data.requests.where(~failed)),
    }


def _total(rows: Columns, of_batch: Callable[[Columns], NDArray[Any]]) -> float:
    return sum(float(of_batch(batch).sum()) for batch in rows.batches())


def _is_ok(requests: Columns) -> NDArray[np.bool_]:
    return np.asarray(requests["status"] == "ok")


def _is_answered(requests: Columns) -> NDArray[np.bool_]:
    return np.asarray(_is_ok(requests) | np.isfinite(requests["ttft_s"]))


def _first_s(requests: Columns) -> NDArray[np.float64]:
    return np.asarray(requests["start_s"] + np.nan_to_num(requests["ttft_s"]))


def _within(spans: Sequence[Span], t_s: NDArray[Any]) -> NDArray[np.bool_]:
    return overlap_s(spans, t_s - _INSTANT_S, t_s) > _INSTANT_S / 2


def _users(data: Slice, configured: int | None) -> int | None:
    if not data.closed_loop or data.scope.kind in ("build", "model", "replica"):
        return None
    if configured and not (data.scope.kind == "workload" and len(data.settings.get("workload", ())) != 1):
        return configured
    return len(np.unique(data.overlapping["user"]))


def _release_spread_s(requests: Columns) -> float | None:
    """From the first send of a round to its last, in the round where that took longest."""
    if not len(requests := requests.where(np.isfinite(requests["round"]))):
        return None
    (rounds, codes), start_s = requests.codes("round"), requests["start_s"]
    first_s = np.full(len(rounds), np.inf)
    np.minimum.at(first_s, codes, start_s)
    return float((start_s - first_s[codes]).max())
