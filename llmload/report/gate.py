"""`--fail-on METRIC:TOLERANCE`: a cell has regressed if it is worse by more than both the tolerance and its noise."""

import difflib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from llmload.errors import Exit, UsageError
from llmload.report.catalogue import Catalogue, measured
from llmload.report.contrast import LEAST_REPEATS, Contrast, beyond_noise, contrast
from llmload.report.digest import Remark
from llmload.report.matching import Match
from llmload.report.model import CellReport
from llmload.report.units import quantity


class Gate(NamedTuple):
    path: str
    tolerance: float
    sign: int  # of a change for the worse
    unit: str


def parse(text: str, catalogue: Catalogue) -> Gate:
    path, _, amount = (part.strip() for part in text.rpartition(":"))
    try:
        tolerance = float(amount.removesuffix("%")) / (100 if amount.endswith("%") else 1)
    except ValueError:
        tolerance = math.nan
    if not path or not 0 <= tolerance < math.inf:
        raise UsageError(f"--fail-on {text}: write a metric and a tolerance, such as ttft_s.p99:10%")
    if tolerance >= 1 and not amount.endswith("%"):
        raise UsageError(f"--fail-on {text}: write {amount}% or {tolerance * 100:g}%, whichever you mean")
    metric = catalogue.metric(path)
    if metric is None:
        near = difflib.get_close_matches(path, catalogue.metrics, 1)
        hint = f"did you mean {near[0]}?" if near else "cells.csv lists those that they have"
        raise UsageError(f"--fail-on {text}: these runs have no metric {path}; {hint}")
    if metric.better is None:
        raise UsageError(f"--fail-on {text}: {path} is neither better when higher nor when lower; choose another")
    if metric.better == "higher" and tolerance >= 1:
        raise UsageError(f"--fail-on {text}: {path} can't fall by more than 100%; give a smaller tolerance")
    return Gate(path, tolerance, 1 if metric.better == "lower" else -1, metric.unit)


def judge(gates: Sequence[Gate], matches: Sequence[Match], labels: Sequence[str], catalogue: Catalogue) -> list[Remark]:
    """Each later run against the first. A cell that passes outright gets no remark."""
    matched = [match for match in matches if all(match.sides)]
    tests = len(gates) * len(matched) * (len(labels) - 1)
    remarks: list[Remark] = []
    for gate in gates:
        rule = f"{gate.path}:{quantity(gate.tolerance, 'share')}"
        pairs = []
        for match in matched:
            flaws = [flaw(gate.path, side, catalogue) for side in match.sides]
            for label, reason in zip(labels, flaws, strict=True):
                remarks += [Remark("void", rule, f"{gate.path} is {reason} in {label}.", match.name)] if reason else []
            before, *others = (measured(gate.path, side) for side in match.sides)
            if not any(flaws):
                pairs += [
                    (match, label, contrast(before, after)) for label, after in zip(labels[1:], others, strict=True)
                ]
        standing = beyond_noise([pair[2] for pair in pairs], tests) if pairs else []
        for (match, label, change), clear in zip(pairs, standing, strict=True):
            if gate.sign * (change.after - change.before) > gate.tolerance * abs(change.before) * (1 + 1e-9):
                level = "warning" if clear is False else "fail"
                remarks.append(Remark(level, rule, _worsening(gate, change, label, clear), match.name))
    return remarks


def flaw(path: str, repeats: Sequence[CellReport], catalogue: Catalogue) -> str | None:
    if len(measured(path, repeats)) < len(repeats):
        return "not measured"
    return "void" if catalogue.void(path, repeats) else None


def gaps(matches: Sequence[Match], labels: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """The kind, the sentence and the cell, for each thing that leaves a comparison incomplete."""
    for match in matches:
        for label, side in zip(labels, match.sides, strict=True):
            if not side:
                yield "unmatched", f"{label} has no cell with this workload and load.", match.name
            for outcome in dict.fromkeys(cell.outcome for cell in side if cell.outcome != "finished"):
                yield "incomplete", f"The cell did not finish in {label} ({outcome}).", match.name
            for finding in (finding for cell in side for finding in cell.findings):
                if finding.severity == "invalid" and not finding.voids:  # it casts doubt on every figure
                    yield finding.kind, f"In {label}: {finding.text}", match.name


def exit_code(remarks: Sequence[Remark]) -> Exit:
    levels = {remark.level for remark in remarks}
    return Exit.UNTRUSTED if "void" in levels else Exit.FAILED if "fail" in levels else Exit.OK


def _worsening(gate: Gate, change: Contrast, label: str, clear: bool | None) -> str:
    size = f", {quantity(abs(change.ratio - 1), 'share')} worse" if change.ratio is not None else ""
    noise = {
        True: "That is more than the repeats vary.",
        False: "The repeats vary enough to explain that; add more to settle it.",
        None: f"No interval: that takes {LEAST_REPEATS} repeats a side.",
    }[clear]
    return (
        f"{gate.path} went from {quantity(change.before, gate.unit)} to {quantity(change.after, gate.unit)} in {label}"
        f"{size}; the tolerance is {quantity(gate.tolerance, 'share')}. {noise}"
    )
