"""`--fail-on METRIC:TOLERANCE`: a cell has regressed if it is worse by more than both the tolerance and its noise.

It passes if it is within the tolerance, and both runs did the same work. Anything else is unknown.
"""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from llmload.compare import same_work
from llmload.compare.match import Match, Sides
from llmload.compare.statistics import Contrast, beyond_noise, contrast
from llmload.errors import UsageError
from llmload.formatting import quantity
from llmload.model.metric_index import MetricIndex
from llmload.model.repeats import Repeats
from llmload.report.summary import Remark
from llmload.stats import LEAST_REPEATS
from llmload.wording import did_you_mean

NO_INTERVAL = f"No interval: that takes {LEAST_REPEATS} repeats a side."
_UNSETTLED = "unsettled"  # stands in the way of a pass, but not of a regression that is clear


class Gate(NamedTuple):
    path: str
    tolerance: float
    sign: int  # of a change for the worse
    unit: str

    @property
    def rule(self) -> str:
        return f"{self.path}:{quantity(self.tolerance, 'share')}"

    def is_past(self, before: float, after: float) -> bool:
        allowed = self.tolerance * abs(before) * (1 + 1e-9) if math.isfinite(before) else 0
        return self.sign * (after - before) > allowed


def parse(text: str, metric_index: MetricIndex) -> Gate:
    path, _, amount = (part.strip() for part in text.rpartition(":"))
    try:
        tolerance = float(amount.removesuffix("%")) / (100 if amount.endswith("%") else 1)
    except ValueError:
        tolerance = math.nan
    if not path or not 0 <= tolerance < math.inf:
        raise UsageError(f"--fail-on {text}: write a metric and a tolerance, such as ttft_s.p99:10%")
    if tolerance >= 1 and not amount.endswith("%"):
        raise UsageError(f"--fail-on {text}: write {amount}% or {tolerance * 100:g}%, whichever you mean")
    metric = metric_index.metric(path)
    if metric is None:
        hint = did_you_mean(path, metric_index.metrics, otherwise="cells.csv lists those that they have")
        raise UsageError(f"--fail-on {text}: these runs have no metric {path}{hint}")
    if metric.better is None:
        raise UsageError(f"--fail-on {text}: {path} is neither better when higher nor when lower; choose another")
    if metric.better == "higher" and tolerance >= 1:
        raise UsageError(f"--fail-on {text}: {path} can't fall by more than 100%; give a smaller tolerance")
    return Gate(path, tolerance, 1 if metric.better == "lower" else -1, metric.unit)


def judge(gates: Sequence[Gate], matches: Sequence[Match], metric_index: MetricIndex) -> list[Remark]:
    """Each later run against the first. A cell that passes outright gets no remark."""
    pairs = [(match.name, pair) for match in matches for pair in match.pairs()]
    remarks: list[Remark] = []
    alike = []
    for name, pair in pairs:
        found = list(same_work.differences(pair))
        for each in found:
            text = f"{each.text} The runs did different work, so the gate can't pass."
            remarks.append(Remark(_UNSETTLED if each.candidate_worse else "void", each.kind, text, name))
        if all(each.candidate_worse for each in found):
            alike.append((name, pair))
    for gate in gates:
        remarks += _apply(gate, alike, len(gates) * len(pairs), metric_index)
    unsettled = "warning" if any(remark.level == "fail" for remark in remarks) else "void"
    return [each._replace(level=unsettled) if each.level == _UNSETTLED else each for each in dict.fromkeys(remarks)]


def _apply(gate: Gate, pairs: Sequence[tuple[str, Sides]], tests: int, metric_index: MetricIndex) -> Iterator[Remark]:
    changes = []
    for name, pair in pairs:
        if doubts := list(_doubts(gate, pair, metric_index)):
            yield from (Remark("void", gate.rule, text, name) for text in doubts)
        else:
            _, candidate = pair
            changes.append((name, candidate, contrast(*(side.measured(gate.path) for side in pair.values()))))
    standing = beyond_noise([change for _, _, change in changes], tests) if changes else []
    for (name, candidate, change), clear in zip(changes, standing, strict=True):
        if gate.is_past(change.before, change.after):
            text = _worsening(gate, change, candidate, clear)
            yield Remark(_UNSETTLED if clear is False else "fail", gate.rule, text, name)


def _doubts(gate: Gate, pair: Sides, metric_index: MetricIndex) -> Iterator[str]:
    """A figure that is in doubt still decides if both ends of its bounds lie on one side of the tolerance."""
    path, (_, candidate) = gate.path, pair
    if missing := [label for label, side in pair.items() if len(side.measured(path)) < len(side)]:
        yield from (f"{path} is not measured in {label}." for label in missing)
        return
    if same_work.has_other_slo(path, pair, metric_index):
        yield f"{path} is measured against another SLO in {candidate}."
    for label, side in pair.items():
        if same_work.is_estimate(path, side, metric_index):
            yield f"{path} rests on estimated token counts in {label}."
    before, after = (_bounds(path, side) for side in pair.values())
    if len({gate.is_past(old, new) for old in before for new in after}) == 1:
        return
    for (label, side), (low, high) in zip(pair.items(), (before, after), strict=True):
        if side.is_void(path):
            yield f"{path} is void in {label}."
        elif low < high:
            span = f"{quantity(low, gate.unit)} to {quantity(high, gate.unit)}"
            yield f"{path} may be anywhere from {span} in {label}, which is on both sides of the tolerance."


def _bounds(path: str, repeats: Repeats) -> tuple[float, float]:
    """Of the repeats' mean."""
    lows, highs = [], []
    for cell, value in zip(repeats, repeats.measured(path), strict=True):
        doubt = cell.uncertain.get(path)
        low, high = (doubt.low, doubt.high) if doubt else (value, value)
        lows.append(-math.inf if low is None else low)
        highs.append(math.inf if high is None else high)
    return fmean(lows), fmean(highs)


def _worsening(gate: Gate, change: Contrast, label: str, clear: bool | None) -> str:
    size = f", {quantity(abs(change.ratio - 1), 'share')} worse" if change.ratio is not None else ""
    if clear is None:
        noise = NO_INTERVAL
    elif clear:
        noise = "That is more than the repeats vary."
    else:
        # Noise shrinks with the root of the repeats, and a change stands out at about three times its noise.
        factor = max(2, math.ceil(9 * (change.noise or 0) / change.change**2))
        remedy = f"To settle it, run both sides with about {factor:,} times the load.repeats, or with longer cells."
        noise = f"The repeats vary enough to explain that. {remedy}"
    return (
        f"{gate.path} went from {quantity(change.before, gate.unit)} to {quantity(change.after, gate.unit)} in {label}"
        f"{size}; the tolerance is {quantity(gate.tolerance, 'share')}. {noise}"
    )
