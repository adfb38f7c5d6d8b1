"""Whether two runs of a cell did the same work. If they did not, their figures can't be set against each other."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from llmload.formatting import quantity
from llmload.model.core import OVERLOADED
from llmload.model.metric_index import ANY_COLUMN, MetricIndex
from llmload.model.repeats import Repeats

_ERROR_MARGIN, _CUT_MARGIN, _LENGTH_MARGIN = 0.01, 0.05, 0.05
# Each length, what it is the length of, and the rate that gives it when no plugin measures that column.
_LENGTHS = {"output_tokens": ("Replies", "output_tok_s"), "input_tokens": ("Prompts", "input_tok_s")}
_IN_TOKENS = (*_LENGTHS, "tpot_s", ANY_COLUMN)  # the columns that an estimate affects


class Difference(NamedTuple):
    kind: str
    text: str
    candidate_worse: bool = False  # it can hide a regression, but can't be the cause of a false one


def slo_of(repeats: Repeats) -> str:
    settings = repeats[0].settings
    return repr([settings.get("slo"), *(workload.get("slo") for workload in settings.get("workload") or ())])


def is_estimate(path: str, repeats: Repeats, metric_index: MetricIndex) -> bool:
    """Whether the figure rests on token counts that the server did not give."""
    return repeats.has("estimated_tokens") and not metric_index.rests_on(path).isdisjoint(_IN_TOKENS)


def differences(sides: tuple[Repeats, Repeats], labels: tuple[str, str]) -> Iterator[Difference]:
    """Between the baseline and a candidate, beyond what chance explains."""
    sizes = [sum(cell.requests.total for cell in side) for side in sides]
    errors, cut = ([_share(side, status) for side in sides] for status in ("error", "cut"))

    def shares(what: str, values: Sequence[float]) -> str:
        before, after = (quantity(value, "share") for value in values)
        return f"{after} of requests {what} in {labels[1]}, against {before} in {labels[0]}."

    # A server that fails nothing sets the standard; but which requests a cell's end cuts is chance on both sides.
    if abs(errors[1] - errors[0]) > max(_ERROR_MARGIN, 3 * _share_noise(min(errors), sizes)):
        yield Difference("errors", shares("failed", errors), errors[1] > errors[0])
    if abs(cut[1] - cut[0]) > max(_CUT_MARGIN, 2.5 * _share_noise(fmean(cut), sizes)):
        yield Difference("cut_requests", shares("were cut", cut), cut[1] > cut[0])
    for label, side in zip(labels, sides, strict=True):
        if side.has("stalled_requests"):
            yield Difference("stalled_requests", f"Requests hung in {label}.", side is sides[1])
    if (overloaded := sides[1].has(OVERLOADED)) != sides[0].has(OVERLOADED):
        yield Difference(OVERLOADED, f"The server was overloaded in {labels[1 if overloaded else 0]} only.", overloaded)
    if (estimated := sides[1].has("estimated_tokens")) != sides[0].has("estimated_tokens"):
        yield Difference("estimated_tokens", f"Token counts are estimates in {labels[1 if estimated else 0]} only.")
    else:
        yield from lengths(sides, labels)


def lengths(sides: tuple[Repeats, Repeats], labels: tuple[str, str]) -> Iterator[Difference]:
    for name, (what, rate) in _LENGTHS.items():
        before, after = (_mean_length(side, name, rate) for side in sides)
        if not before or after is None:
            continue
        # Replies that were cut short spread their own side's lengths, so the steadier side limits what chance can do.
        spreads = [_spread(side, name) for side in sides]
        spread = min(fmean(spreads), 2 * min(spreads))
        noise = spread * math.sqrt(sum(1 / max(1, sum(cell.requests.ok for cell in side)) for side in sides))
        if abs(after - before) > max(_LENGTH_MARGIN * before, 4 * noise):
            text = (
                f"{what} had {quantity(after, 'tokens')} on average in {labels[1]}, against {quantity(before)} in"
                f" {labels[0]}."
            )
            yield Difference(name, text)


def _share(repeats: Repeats, status: str) -> float:
    total = sum(cell.requests.total for cell in repeats)
    return sum(getattr(cell.requests, status) for cell in repeats) / total if total else 0


def _share_noise(share: float, sizes: Sequence[int]) -> float:
    """The standard error of the difference between two samples' shares."""
    return math.sqrt(share * (1 - share) * sum(1 / max(1, size) for size in sizes))


def _mean_length(repeats: Repeats, name: str, rate: str) -> float | None:
    if means := repeats.measured(f"{name}.mean"):
        return fmean(means)
    tokens, requests = sum(repeats.measured(rate)), sum(repeats.measured("requests_per_s"))
    return tokens / requests if tokens and requests else None


def _spread(repeats: Repeats, name: str) -> float:
    """About the standard deviation of one request's length, from percentiles."""
    low, median, p90, p99 = (fmean(repeats.measured(f"{name}.{stat}") or [0]) for stat in ("min", "p50", "p90", "p99"))
    return max((median - low) / 2, (p90 - median) / 1.28, (p99 - median) / 2.33)
