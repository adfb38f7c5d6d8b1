"""The rules that decide whether a cell and a run pass, and the exit code that follows from them."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from llmload.errors import Exit
from llmload.report.catalogue import Catalogue
from llmload.report.model import CellReport, Check
from llmload.report.sections import Finding
from llmload.report.units import quantity
from llmload.results import paths
from llmload.results.rows import RunEnded, RunInfo
from llmload.results.timeline import CellLog
from llmload.results.wording import counted
from llmload.scenario import thresholds

SEARCH = "some value passes"
ANY_ENDS = "a request ends"
_NONE_ENDED = "No measured request ended"


def is_search(info: RunInfo) -> bool:
    return bool(info.scenario.get("search"))


def of_cell(
    cell: CellReport, log: CellLog, catalogue: Catalogue, failed: int, silenced: Collection[str], searching: bool
) -> Iterator[Check]:
    reason = f": {log.ended.reason}" if log.ended and log.ended.reason else ""
    if cell.outcome == "failed":
        yield _failure("cell", reason)
    elif cell.outcome == "aborted":
        yield Check("the cell finishes", "fail", f"The cell was aborted{reason}")
    elif cell.outcome == "finished" and not cell.requests.ok + cell.requests.error:
        # A search expects to go too far; a value at which the server finishes nothing has simply failed.
        yield Check(ANY_ENDS, "fail" if searching and cell.requests.cut else "void", _NONE_ENDED)
    yield from _distrust(cell.findings)
    limited = set()
    for rule in log.rules.thresholds:
        try:
            threshold = thresholds.parse(rule)
        except ValueError as error:
            yield Check(rule, "void", str(error))
        else:
            limited.add(paths.split(threshold.path, catalogue.metrics)[1])
            yield _threshold(rule, threshold, cell, catalogue)
    if "error_rate" not in limited:
        text = f"{counted(failed, 'request')} failed; to allow some, set a threshold on error_rate"
        yield Check("no request fails", "fail" if failed else "pass", text if failed else "No request failed")
    for kind in dict.fromkeys([*log.rules.fail_on, *(["overloaded"] if searching else [])]):
        if found := _found(kind, cell.findings):
            yield found
        elif kind in silenced:
            yield Check(f"no {kind}", "void", f"The plugin that looks for {kind} failed")
        else:
            yield Check(f"no {kind}", "pass", f"No {kind} finding")


def of_run(
    ended: RunEnded | None,
    cells: Sequence[CellReport],
    findings: Sequence[Finding],
    fail_on: Collection[str],
    damaged: Mapping[str, int],
) -> Iterator[Check]:
    reason = f": {ended.reason}" if ended and ended.reason else ""
    if ended is None:
        yield Check("the run finishes", "void", "The run was killed, or is still going; requests in flight are missing")
    elif ended.outcome == "failed" and not (cells and cells[-1].checks[:1] == [_failure("cell", reason)]):
        yield _failure("run", reason)
    elif ended.outcome == "aborted":
        yield Check("the run finishes", "fail", f"The run was aborted{reason}")
    for name, lines in damaged.items():
        yield Check(f"{name} is intact", "void", f"{name} has {counted(lines, 'damaged line')}")
    # A signal in the build phase or the warm-up is reported as that signal.
    early = ended and ended.signal and any(cell.ended_requests for cell in cells)
    if not early and not any(cell.requests.ok + cell.requests.error for cell in cells):
        yield Check(ANY_ENDS, "void", _NONE_ENDED)
    yield from _distrust(findings)
    yield from filter(None, (_found(kind, findings) for kind in fail_on))


def exit_code(run: Sequence[Check], cells: Sequence[CellReport], signal: int | None, searching: bool) -> int:
    of_cells = {check.outcome for cell in cells for check in cell.checks}
    of_run = {check.outcome for check in run}
    if "void" in of_cells | of_run:
        return Exit.UNTRUSTED.value
    if signal:
        return 128 + signal
    return (Exit.FAILED if "fail" in of_run or ("fail" in of_cells and not searching) else Exit.OK).value


def _failure(what: str, reason: str) -> Check:
    return Check(f"the {what} finishes", "void", f"The {what} failed{reason}")


def _threshold(rule: str, threshold: thresholds.Threshold, cell: CellReport, catalogue: Catalogue) -> Check:
    path, value = threshold.path, cell.metrics.get(threshold.path)
    if catalogue.void(path, [cell]):
        kinds = dict.fromkeys(finding.kind for finding in cell.findings if finding.voids)
        return Check(rule, "void", f"{path} is void ({', '.join(kinds)})")
    shown = "not measured" if value is None else quantity(value, catalogue.column(path).unit)
    return Check(rule, "pass" if threshold.holds(value) else "fail", f"{path} was {shown}")


def _found(kind: str, findings: Sequence[Finding]) -> Check | None:
    return next((Check(f"no {kind}", "fail", finding.text) for finding in findings if finding.kind == kind), None)


def _distrust(findings: Sequence[Finding]) -> Iterator[Check]:
    """An invalid finding that names no metric casts doubt on them all."""
    for finding in findings:
        if finding.severity == "invalid" and not finding.voids:
            yield Check(f"no {finding.kind}", "void", finding.text)
