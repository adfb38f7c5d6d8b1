"""The core's metrics: how much was served in a slice's spans.

Work counts when it is done, whichever phase sent the request: an output token when it arrives, a prompt at its first
token, and a request by the share of its tokens that arrived in the spans.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmload.model.data import Columns, Slice, Span, overlap_s
from llmload.store.run_log import StoredPhase

_INSTANT_S = 1e-6  # stored times are rounded to this
_TICK_S = 1.25  # Traffic rows are about a second apart


class Work(NamedTuple):
    served: NDArray[np.float64]  # for each overlapping request
    prefilled: NDArray[np.bool_]
    output_tokens: float | None
    in_flight_s: float | None


def of_records(data: Slice, measured: Sequence[Span] | None) -> Work:
    """`measured` is the cell's window, or None if all that the slice's requests received lies in its spans."""
    rows = data.overlapping
    start_s, total = rows["start_s"], rows["output_tokens"]
    end_s, ok = start_s + rows["elapsed_s"], rows["status"] == "ok"
    in_flight_s = float(overlap_s(data.spans, start_s, end_s).sum())
    answered = ok | np.isfinite(rows["ttft_s"])
    if measured is None:
        return Work(ok.astype(np.float64), answered, float(total.sum()), in_flight_s)
    first_s, tokens = start_s + np.nan_to_num(rows["ttft_s"]), rows["window_tokens"]
    if data.spans != measured:  # one time window: a request's tokens are taken to arrive evenly
        here_s, all_s = (overlap_s(spans, first_s - _INSTANT_S, end_s) for spans in (data.spans, measured))
        tokens = tokens * here_s / np.maximum(all_s, _INSTANT_S / 10)
    served = ok * np.where(total > 0, tokens / np.maximum(total, 1), _within(data.spans, end_s))
    if ok.any():
        # A request at the first edge gets only its share. Unless cut ones get theirs too, the rate comes out low.
        asked = rows["asked_output_tokens"]
        whole = np.fmax(np.where(np.isnan(asked), total[ok].mean(), asked), total + 1)
        served = np.where(rows["status"] == "cut", tokens / whole, served)
    return Work(served, answered & _within(data.spans, first_s), float(tokens.sum()), in_flight_s)


def of_traffic(data: Slice, traffic: Columns) -> Work:
    """For a window that is still open, or was when the run was killed. A request counts when it ends."""
    rows = data.overlapping
    done = (rows["status"] == "ok") & _within(data.spans, rows["start_s"] + rows["elapsed_s"])
    if not len(traffic):
        return Work(done.astype(np.float64), done, None, None)
    inside_s = overlap_s(data.spans, traffic["t_s"] - traffic["span_s"], traffic["t_s"])
    # The last second has no row yet, and is taken to be like the rest.
    unwritten_s = data.spans[-1].end_s - traffic["t_s"].max()
    if 0 < unwritten_s < min(_TICK_S, data.window_s):
        inside_s *= data.window_s / (data.window_s - unwritten_s)
    tokens = traffic["tokens"] @ (inside_s / np.maximum(traffic["span_s"], _INSTANT_S))
    return Work(done.astype(np.float64), done, float(tokens), float(traffic["in_flight"] @ inside_s))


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

    prompts = data.overlapping["input_tokens"]
    uncounted = np.isnan(prompts[(work.served > 0) & (data.overlapping["status"] == "ok")]).any()
    output_tok_s = rate(work.output_tokens)
    input_tok_s = rate(None if uncounted else float(np.nansum(prompts[work.prefilled])))
    users = _users(data, users)
    return {
        "output_tok_s": output_tok_s,
        "input_tok_s": input_tok_s,
        "total_tok_s": None if output_tok_s is None or input_tok_s is None else output_tok_s + input_tok_s,
        "requests_per_s": rate(float(work.served.sum())),
        "fair_share_tok_s": output_tok_s / users if users and output_tok_s is not None else None,
        "concurrency": rate(work.in_flight_s),
        "error_rate": float(data.requests["failed"][tried].mean()) if tried.any() else None,
        "release_spread_s": _release_spread_s(data.requests.where(~failed)),
    }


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
    rounds, codes = requests.codes("round")
    if not rounds:
        return None
    start_s, codes = requests["start_s"][codes >= 0], codes[codes >= 0]
    first_s = np.full(len(rounds), np.inf)
    np.minimum.at(first_s, codes, start_s)
    return float((start_s - first_s[codes]).max())
