"""When a cell's server served nothing, told from the records and the per-second rows."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmload.analysis.by_time import InFlight, ended_s
from llmload.formatting import quantity
from llmload.model.columns import Columns
from llmload.model.data import CellData, Span, merged
from llmload.model.rows import Setback
from llmload.model.sections import Finding
from llmload.stats import distribution
from llmload.wording import counted


class _LeastSilence(NamedTuple):
    """How long a silence must last."""

    in_reply_s: float
    waiting_s: float  # before first tokens
    waiting_factor: float  # times the longest wait at other times
    waiting_requests: int


_OUTAGE, _STALL = _LeastSilence(5, 3, 10, 2), _LeastSilence(0.9, 0.3, 3, 1)
_LAST_WAIT_S, _LAST_WAIT_FACTOR = 2.0, 5  # for a silence that never ends
_LISTED = 10
_REFUSALS = ("http_400", "http_413", "http_429", "filtered", "endless_reply")


def find(requests: Columns, traffic: Columns) -> list[Span]:
    return merged([*_failing(_load(requests), _REFUSALS), *_silences(requests, traffic, _OUTAGE)], within_s=1)


def stall(cell: CellData, least_s: float) -> Setback | None:
    """The first silence of that length. It may be too brief for an outage, and yet break a limit."""
    for span in merged(_silences(cell.requests, cell.traffic, _STALL)):
        if span.end_s - span.start_s > least_s:
            return Setback("stall", f"Nobody got a token {_during(span)} of the run.")
    return None


def throttling(requests: Columns) -> Setback | None:
    """The first time that it turned everyone away, if only with HTTP 429. A limit on the load lets some through."""
    span = next(_failing(_load(requests), set(_REFUSALS) - {"http_429"}), None)
    return Setback("throttled", f"The server refused every request {_during(span)} of the run.") if span else None


def _during(span: Span) -> str:
    return f"from {span.start_s:,.1f} s to {span.end_s:,.1f} s"


def _load(requests: Columns) -> Columns:
    was_sent = requests.where(lambda rows: (rows["status"] != "cut") | (rows["elapsed_s"] > 0))
    return was_sent.where(lambda rows: rows["phase"] != "build")


def _silences(requests: Columns, traffic: Columns, least: _LeastSilence) -> list[Span]:
    if not len(load := _load(requests)):
        return []
    return [*_silent(traffic, load, least.in_reply_s), *_unanswered(requests, least)]


def recovery_s(outage: Span, requests: Columns) -> float | None:
    """From its start to the end of the first whole reply after it. None if there was none."""
    ends_s = requests.where(requests["status"] == "ok").compute(ended_s)
    after_s = ends_s[ends_s >= outage.end_s]
    return float(after_s.min() - outage.start_s) if len(after_s) else None


def finding(outages: Sequence[Span], requests: Columns) -> Finding:
    listed = [_during(outage) for outage in outages[:_LISTED]]
    if len(outages) > _LISTED:
        listed.append(f"and {len(outages) - _LISTED:,} more")
    total = quantity(sum(end - start for start, end in outages), "s")
    text = f"{counted(len(outages), 'outage')}, {total} in all, with nothing served: {', '.join(listed)} of the run."
    if recovery_s(outages[-1], requests) is None:
        return Finding("outage", "warning", f"{text} No request succeeded after that.")
    longest = max(outages, key=lambda outage: outage.end_s - outage.start_s)
    took = quantity(recovery_s(longest, requests), "s")
    return Finding("outage", "warning", f"{text} The server took {took} to recover and finish a reply.")


def _failing(requests: Columns, refusals: Collection[str]) -> Iterator[Span]:
    """From a failure to the next request that got through.

    That is where the port was closed, nothing at all got through, or more failed in between than chance explains.
    """
    if not len(errors := requests.where(requests["status"] == "error")):
        return
    alive = requests.where(lambda rows: (rows["status"] == "ok") | np.isfinite(rows["ttft_s"]))
    (kinds, codes), ends_s = errors.codes("error_kind"), errors.compute(ended_s)
    # A server that refuses a request is there to refuse it.
    refused = np.isin(codes, [code for code, kind in enumerate(kinds) if kind in refusals])
    failed_s = np.sort(ends_s[~refused])
    busy_until_s = np.maximum.accumulate(np.append(0, alive.compute(ended_s)))
    sent_s = alive["start_s"]
    after = np.searchsorted(sent_s, failed_s)
    idle = failed_s >= busy_until_s[after]
    spells, firsts, sizes = np.unique(after[idle], return_index=True, return_counts=True)
    chance = (len(spells) - 1) / (len(spells) + len(sent_s) or 1)
    down_s = ends_s[errors["error_kind"] == "connect_failed"]
    broken = all(kind.startswith(("connect", "disconnected", "http_5", "http_429")) for kind in kinds)
    down = set(np.searchsorted(sent_s, down_s).tolist())
    for spell, first_s, size in zip(spells, failed_s[idle][firsts], sizes, strict=True):
        end_s = sent_s[spell] if spell < len(sent_s) else failed_s[-1]
        unlikely = size >= 3 and end_s - first_s >= 1 and len(spells) * chance ** (size - 1) < 0.001
        if unlikely or spell in down or (size > 1 and broken and not len(sent_s)):
            yield Span(float(first_s), float(end_s))


def _silent(traffic: Columns, requests: Columns, least_s: float) -> Iterator[Span]:
    """No token for seconds on end, while a reply was under way or until a request failed. A long prefill is neither."""
    last_end_s, usual_s = requests.compute(ended_s).max(), 3 * (distribution("", requests["ttft_s"])[".p50"] or 0)
    if not (unheard := _unheard(traffic, last_end_s, max(least_s, usual_s))):
        return
    in_flight = InFlight(requests)
    for last_s, next_s in unheard:
        near = in_flight.during(Span(last_s, next_s))
        start_s, ends_s = near["start_s"], ended_s(near)
        first_s = np.where(near["status"] == "error", start_s, start_s + near["ttft_s"])
        first_s[near["finish_reason"] == "tool_calls"] = np.nan  # its parser may have held the tokens back
        waited = (np.minimum(ends_s, next_s) - np.maximum(first_s, last_s)) >= least_s
        if waited.any():
            yield Span(float(max(last_s, first_s[waited].min())), float(min(next_s, ends_s[waited].max())))


def _unheard(traffic: Columns, until_s: float, least_s: float) -> list[Span]:
    """From a second with tokens to the next, where that took long."""
    heard = traffic.where(traffic["tokens"] > 0)
    heard = heard.where(np.argsort(heard["t_s"]))
    lasts_s = heard["t_s"]
    nexts_s = np.append(heard.where(slice(1, None)).compute(lambda rows: rows["t_s"] - rows["span_s"]), until_s)
    return [Span(lasts_s[place], nexts_s[place]) for place in np.flatnonzero(nexts_s - lasts_s >= least_s)]


def _unanswered(requests: Columns, least: _LeastSilence) -> Iterator[Span]:
    """Requests waited and nobody got a token, for far longer than any prompt of that size took at other times."""
    if not len(served := requests.where(np.isfinite(requests["ttft_s"]))):
        return
    *quiet, last = _without_replies(served, requests.compute(ended_s).max())
    for span in [*quiet, last]:
        is_last = span is last
        least_s = _LAST_WAIT_S if is_last else least.waiting_s
        if span.end_s - span.start_s < least_s:
            continue
        waiting = requests.where(requests.compute(partial(_waited_s, span)) >= least_s)
        alike = served.where(partial(_is_alike, span, set(waiting["workload"])))
        # One late reply is only slow, and one that hangs while later ones are served is only stalled.
        if is_last:
            telling = len(alike) > 0 and requests["status"][requests["start_s"].argmax()] != "ok"
        else:
            telling = least.waiting_requests <= len(waiting) <= len(alike) / 2
        if not telling:
            continue
        # A history that the cache has lost is much more work than a prompt of the same size that it still holds.
        larger, more_computed = (waiting.compute(size).max() / alike.compute(size).max() for size in (_size, _computed))
        usual_s = alike["ttft_s"].max() * max(1, larger**2, more_computed)
        if _waited_s(span, waiting).max() >= (_LAST_WAIT_FACTOR if is_last else least.waiting_factor) * usual_s:
            from_s, to_s = _waits_s(waiting)
            yield Span(float(max(span.start_s, from_s.min())), float(min(span.end_s, to_s.max())))


def _without_replies(served: Columns, until_s: float) -> list[Span]:
    """The longest times in which no reply was under way, and then the time after the last one."""
    first_s = served.compute(lambda rows: rows["start_s"] + rows["ttft_s"])
    last_s = served.compute(lambda rows: ended_s(rows) - np.nan_to_num(rows["silent_s"]))
    first_s.sort()
    last_s.sort()
    quiet = np.flatnonzero(last_s[:-1] < first_s[1:])  # as many had ended as had begun
    # Only the longest silence can be far longer than all other waits.
    longest = quiet[np.argsort(last_s[quiet] - first_s[quiet + 1])[:_LISTED]]
    return [*map(Span, last_s[longest], first_s[longest + 1]), Span(last_s[-1], until_s)]


def _waits_s(requests: Columns) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """From when to when each waited: for its first token or, if it hung, for its next."""
    start_s, end_s, silent_s = requests["start_s"], ended_s(requests), np.nan_to_num(requests["silent_s"])
    answered = np.isfinite(requests["ttft_s"]) & (silent_s == 0)
    return np.where(silent_s > 0, end_s - silent_s, start_s), np.where(answered, start_s + requests["ttft_s"], end_s)


def _waited_s(span: Span, requests: Columns) -> NDArray[np.float64]:
    from_s, to_s = _waits_s(requests)
    return np.asarray(np.minimum(to_s, span.end_s) - np.maximum(from_s, span.start_s))


def _is_alike(span: Span, workloads: Collection[str], served: Columns) -> NDArray[np.bool_]:
    """Of those workloads, and with a TTFT from another time."""
    at_other_time = (_waited_s(span, served) <= 0) | (served["silent_s"] > 0)
    return np.asarray(at_other_time & np.isin(served["workload"], list(workloads)))


def _size(requests: Columns) -> NDArray[np.float64]:
    return np.asarray(np.nan_to_num(np.fmax(requests["input_tokens"], requests["asked_input_tokens"]), nan=1))


def _computed(requests: Columns) -> NDArray[np.float64]:
    """1 if the server did not tell."""
    return np.asarray(np.fmax(requests["input_tokens"] - requests["cached_tokens"], 1))
