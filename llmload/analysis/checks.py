"""The rules that decide whether a cell and a run pass, and the exit code that follows from them."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from llmload.analysis import outages, overview
from llmload.errors import Exit
from llmload.formatting import quantity
from llmload.model import core, paths
from llmload.model.columns import Columns
from llmload.model.data import CellData, Doubt
from llmload.model.metric_index import MetricIndex
from llmload.model.report import CellReport, Check, Outcome, Report
from llmload.model.rows import CellEnded, RunEnded
from llmload.model.sections import Finding, voids_all
from llmload.scenario import thresholds
from llmload.store.run_log import CellLog, RunLog
from llmload.wording import counted

SEARCH = "some value passes"
ANY_ENDS = "a request ends"
NONE_FAILS = "no request fails"
_NONE_ENDED = "No measured request ended"


class Evidence(NamedTuple):
    """What a cell is judged on, besides its report."""

    log: CellLog
    data: CellData
    metric_index: MetricIndex
    doubts: Sequence[Doubt]


def of_cell(cell: CellReport, evidence: Evidence, searching: bool) -> Iterator[Check]:
    log, data = evidence.log, evidence.data
    yield from _bad_end("cell", log.ended)
    if cell.outcome == "finished" and not cell.requests.ended:
        # A search expects to go too far; a value at which the server finishes nothing has simply failed.
        yield Check(ANY_ENDS, "fail" if searching and cell.requests.cut else "void", _NONE_ENDED)
    if cell.outcome == "finished" and data.outages and outages.recovery_s(data.outages[-1], data.requests) is None:
        since = f"from {data.outages[-1].start_s:,.1f} s into the run"
        yield Check("the server keeps serving", "fail", f"The server served nothing {since} to the end of the cell")
    yield from _distrust(cell.findings)
    error_limits = []
    for rule in log.rules.thresholds:
        try:
            threshold = thresholds.parse(rule, evidence.metric_index.unit)
        except ValueError as error:
            yield Check(rule, "void", str(error))
        else:
            outcome, text = _threshold(threshold, cell, evidence)
            wanted = thresholds.with_unit(rule, evidence.metric_index.unit(threshold.path) or "")
            yield Check(
                rule, outcome, text, threshold.path, wanted="" if wanted == rule else wanted, limit=threshold.limit
            )
            if paths.split(threshold.path, evidence.metric_index.metrics)[1] == "error_rate":
                error_limits.append(threshold)
    yield from _uncounted_failures(data.requests, error_limits)
    forbidden = list(log.rules.fail_on)
    if searching and not data.measured.closed_loop:  # a closed loop waits for the server, and so can't overload it
        forbidden.append(core.OVERLOADED)
    for kind in dict.fromkeys(forbidden):
        yield _forbidden(kind, cell.findings, cell.unchecked)


def of_run(
    run_log: RunLog, report: Report, unchecked: Mapping[str, str], damaged: Mapping[str, int]
) -> Iterator[Check]:
    ended, cells = run_log.ended, report.cells
    started = max([ended.cells if ended else 0, *(cell.index + 1 for cell in cells)])
    if started > len(cells):
        yield Check("every cell is stored", "void", f"events.jsonl holds {len(cells)} of {counted(started, 'cell')}")
    if ended is None:
        yield Check("the run finishes", "void", "The run was killed, or is still going; requests in flight are missing")
    elif not (ended.outcome == "failed" and cells and cells[-1].checks[:1] == list(_bad_end("cell", ended))):
        yield from _bad_end("run", ended)
    for name, lines in damaged.items():
        yield Check(f"{name} is intact", "void", f"{name} has {counted(lines, 'damaged line')}")
    # A stop before the first cell, or in the build phase or the warm-up is reported as that stop.
    early = ended and (ended.signal or report.stopped) and (not cells or any(cell.ended_requests for cell in cells))
    if not (early or (report.stopped and report.run.is_search)) and not any(cell.requests.ended for cell in cells):
        yield Check(ANY_ENDS, "void", _NONE_ENDED)
    yield from _distrust(report.findings)
    said = {check for cell in cells for check in cell.checks}
    fail_on = dict.fromkeys(kind for log in run_log.cells.values() for kind in log.rules.fail_on)
    forbidden = (_forbidden(kind, report.findings, unchecked) for kind in fail_on)
    yield from (check for check in forbidden if check not in said and check.outcome != "pass")


def exit_code(report: Report, signal: int | None) -> int:
    """A search's own check speaks for its cells."""
    outcomes = {check.outcome for check in report.checks if not is_open(check, report)}
    if not report.run.is_search:
        outcomes |= {check.outcome for cell in report.cells for check in cell.checks}
    code = exit_for(outcomes)
    return 128 + signal if signal and code != Exit.UNTRUSTED else code.value


def is_open(check: Check, report: Report) -> bool:
    """Whether it is the question of a search that was stopped before it had an answer, which is nobody's fault."""
    return report.stopped and check.rule == SEARCH and check.outcome == "void"


def exit_for(outcomes: Collection[str]) -> Exit:
    return Exit.UNTRUSTED if "void" in outcomes else Exit.FAILED if "fail" in outcomes else Exit.OK


def _bad_end(what: str, ended: CellEnded | RunEnded | None) -> Iterator[Check]:
    reason = f": {ended.reason}" if ended and ended.reason else ""
    if ended and ended.outcome == "failed":
        yield Check(f"the {what} finishes", "void", f"The {what} failed{reason}")
    elif ended and ended.outcome == "aborted":
        yield Check(f"the {what} finishes", "fail", f"The {what} was aborted{reason}")


def _threshold(threshold: thresholds.Threshold, cell: CellReport, evidence: Evidence) -> tuple[Outcome, str]:
    path, unit = threshold.path, evidence.metric_index.unit(threshold.path) or ""
    value, uncertain = cell.metrics.get(path), cell.uncertain.get(path)
    if uncertain is None:
        if value is not None:
            return "pass" if threshold.holds(value) else "fail", f"{path} was {quantity(value, unit)}"
        if cell.requests.error and not cell.requests.ok:
            return "fail", f"{path} was not measured, since no request succeeded"
        return "void", f"{path} was not measured"
    low, high = uncertain.low, uncertain.high
    holds = threshold.holds_between(-math.inf if low is None else low, math.inf if high is None else high)
    kinds = ", ".join(uncertain.kinds)
    if low is None and high is None:
        found = f"{path} is void ({kinds})"
    elif low is None or high is None:
        found = f"{path} was {f'at least {quantity(low, unit)}' if high is None else f'at most {quantity(high, unit)}'}"
    elif holds is None or uncertain.void:
        found = f"{path} was between {quantity(low, unit)} and {quantity(high, unit)} ({kinds})"
    else:
        found = f"{path} was {quantity(value, unit)}"
    if holds is not None:
        return "pass" if holds else "fail", found
    # The finding of a void figure says why. A doubt that voids nothing has none.
    causes = [doubt.text for doubt in evidence.doubts if doubt.kind in uncertain.kinds and not uncertain.void]
    return "void", f"{found}. {causes[0]}" if causes else found


def _uncounted_failures(requests: Columns, limits: Sequence[thresholds.Threshold]) -> Iterator[Check]:
    """A threshold on an error rate allows only the failures that it counts."""
    failures = overview.failures(requests)
    phase = failures["phase"]
    allowed = np.zeros(len(failures), np.bool_)
    for limit in limits:
        scope = paths.split(limit.path, ["error_rate"])[0]
        if scope.kind == "build":
            allowed |= phase == "build"
        elif scope.name:
            name = int(scope.name) if scope.kind == "round" else scope.name
            allowed |= (phase == "measure") & (failures[scope.kind] == name)
        else:
            allowed |= phase == "measure"
        if not scope and (phase == "warmup").any():  # it has no scope of its own, so the cell's limit is put to it
            warmup = requests["failed"][requests["phase"] == "warmup"]
            allowed |= (phase == "warmup") & limit.holds(float(warmup.mean()))
    left = failures.where(~allowed)
    if not len(left):
        if not limits:
            yield Check(NONE_FAILS, "pass", "No request failed")
        return
    failed = f"{counted(len(left), 'request')} failed"
    if limits:
        where = ", ".join(f"{len(rows):,} in {phase}" for phase, rows in left.groups("phase"))
        yield Check(NONE_FAILS, "fail", f"{failed} ({where}) that no threshold on an error rate allows")
    else:
        path = "build.error_rate" if (left["phase"] == "build").all() else "error_rate"
        yield Check(NONE_FAILS, "fail", f"{failed}; to allow some, set a threshold on {path}", brief=failed)


def _forbidden(kind: str, findings: Sequence[Finding], unchecked: Mapping[str, str]) -> Check:
    if found := next((finding for finding in findings if finding.kind == kind), None):
        return Check(f"no {kind}", "fail", found.text)
    if kind in unchecked:
        return Check(f"no {kind}", "void", f"Nothing could have seen {kind}: {unchecked[kind].rstrip('.')}")
    return Check(f"no {kind}", "pass", f"No {kind} finding")


def _distrust(findings: Sequence[Finding]) -> Iterator[Check]:
    """An invalid finding that names no metric casts doubt on them all."""
    for finding in findings:
        if voids_all(finding):
            yield Check(f"no {finding.kind}", "void", finding.text)
