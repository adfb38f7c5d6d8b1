"""The answer, in a few sentences."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from llmload.errors import Exit
from llmload.report.catalogue import Catalogue, by_name, counting, measured
from llmload.report.model import CellReport, Report
from llmload.report.units import quantity
from llmload.results.checks import ANY_ENDS, SEARCH
from llmload.results.wording import counted


def verdict(report: Report) -> str:
    running = report.running
    server = "The simulated server" if report.run.simulated else "The server"
    search = [check.text for check in report.checks if check.rule == SEARCH]
    sentences = ["The run is going on"] if running else list(_outcome(report, bool(search)))
    if len({axis for cell in report.cells for axis in cell.axes}) == 1 and not (search or running):
        sentences += [finding.text for finding in report.findings if finding.kind == "knee"]
    if not (search or running):
        sentences += _caveats(report.cells)
    sentences += search or _figures(report.cells[-1:] if running else report.cells, Catalogue(report.declared), server)
    if report.run.simulated and not any(server in sentence for sentence in sentences):
        sentences.append("The server was simulated")
    if voiding := [finding for cell in report.cells for finding in cell.findings if finding.voids]:
        first, *more = dict.fromkeys(name for finding in voiding for name in finding.voids)
        kinds = " and ".join(dict.fromkeys(finding.kind for finding in voiding))
        sentences.append(f"{'Some figures are' if more else f'Only {first} is'} void: see {kinds}")
    return " ".join(f"{sentence.rstrip('.')}." for sentence in sentences)


def _outcome(report: Report, searching: bool) -> Iterator[str]:
    if report.exit_code > 128 or (not report.complete and report.exit_code == Exit.OK):
        yield "The run was stopped before its end"
        return
    untrusted = report.exit_code == Exit.UNTRUSTED
    placed = [("", check) for check in report.checks if check.rule != SEARCH]
    if untrusted or not searching:
        placed += [(cell.name * (len(report.cells) > 1), check) for cell in report.cells for check in cell.checks]
    limits = {rule for cell in report.cells for rule in cell.settings.get("thresholds", ())}
    broken = [(name, check) for name, check in placed if check.outcome == ("void" if untrusted else "fail")]
    if broken:
        name, check = min(broken, key=lambda each: each[1].rule == ANY_ENDS)  # that one follows from any other
        text = check.text.rstrip(".") + f", which breaks {check.rule}" * (
            check.outcome == "fail" and check.rule in limits
        )
        text = f"At {name}: {text}" if name else text
        yield text + f" ({counted(len(broken) - 1, 'more check')} did not pass)" * (len(broken) > 1)
        if untrusted:
            yield "The result can't be trusted"
    elif not searching:
        yield "Every threshold held" if limits else "No request failed"


def _caveats(cells: Sequence[CellReport]) -> Iterator[str]:
    """What fails no rule by itself, but must not hide behind "no request failed"."""
    if cut := sum(cell.requests.cut for cell in cells):
        every = cut + sum(cell.requests.ok + cell.requests.error for cell in cells)
        yield f"{cut:,} of {counted(every, 'request')} did not end"
    if names := list(by_name(cell for cell in cells if any(one.kind == "overloaded" for one in cell.findings))):
        where = f" at {names[0]}" + f" and {len(names) - 1} more" * (len(names) > 1)
        yield "The server was overloaded" + where * (len(by_name(cells)) > 1)


def _figures(cells: Sequence[CellReport], catalogue: Catalogue, server: str) -> Iterator[str]:
    """Repeats are averaged, as in the headline."""
    repeats = {name: counting(group) for name, group in by_name(cells).items()}

    def value(cell: str, path: str) -> float | None:
        values = measured(path, repeats[cell])
        return fmean(values) if values and not catalogue.void(path, repeats[cell]) else None

    def said(cell: str, path: str) -> str:
        return quantity(value(cell, path), catalogue.column(path).unit)

    def at(cell: str) -> str:
        return f", at {cell}" if len(repeats) > 1 else ""

    def having(path: str) -> list[str]:
        return [cell for cell in repeats if value(cell, path) is not None]

    if known := having("output_tok_s"):
        best = max(known, key=lambda cell: value(cell, "output_tok_s") or 0)
        text = f"{server} gave {'at most ' * (len(known) == len(repeats) > 1)}{said(best, 'output_tok_s')}{at(best)}"
        if best in having("ttft_s.p99"):
            text += f", with a median TTFT of {said(best, 'ttft_s.p50')} (p99 {said(best, 'ttft_s.p99')})"
        yield text
    if known := having("user_tok_s.min"):
        worst = min(known, key=lambda cell: value(cell, "user_tok_s.min") or 0)
        slowest, fastest = said(worst, "user_tok_s.min"), said(worst, "user_tok_s.max")
        yield f"The slowest user got {slowest}{f' and the fastest {fastest}' * (fastest != slowest)}{at(worst)}"
