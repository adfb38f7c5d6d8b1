"""The answer, in a few sentences."""

from collections.abc import Iterator, Sequence

from llmload.errors import Exit
from llmload.report.catalogue import Catalogue
from llmload.report.model import CellReport, Report
from llmload.report.units import quantity
from llmload.results.checks import SEARCH
from llmload.results.wording import counted


def verdict(report: Report) -> str:
    running = report.running
    server = "The simulated server" if report.run.simulated else "The server"
    search = [check.text for check in report.checks if check.rule == SEARCH]
    sentences = ["The run is going on"] if running else list(_outcome(report, bool(search)))
    knees = [finding.text for finding in report.findings if finding.kind == "knee"]
    if len(knees) == 1 and not (search or running):
        sentences += knees
    sentences += search or _figures(report.cells[-1:] if running else report.cells, Catalogue(report.declared), server)
    if report.run.simulated and not any(server in sentence for sentence in sentences):
        sentences.append("The server was simulated")
    voiding = {finding.kind: finding for cell in report.cells for finding in cell.findings if finding.voids}
    sentences += [f"Some figures are void: see the {kind} finding" for kind in voiding]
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
        name, check = broken[0]
        text = check.text.rstrip(".") + f", which breaks {check.rule}" * (
            check.outcome == "fail" and check.rule in limits
        )
        text = f"At {name}: {text}" if name else text
        yield text + f" ({counted(len(broken) - 1, 'more check')} did not pass)" * (len(broken) > 1)
        if untrusted:
            yield "The result can't be trusted"
    elif not searching:
        yield "Every threshold held" if limits else "No request failed"


def _figures(cells: Sequence[CellReport], catalogue: Catalogue, server: str) -> Iterator[str]:
    def value(cell: CellReport, path: str) -> float | None:
        return None if catalogue.void(path, [cell]) else cell.metrics.get(path)

    def said(cell: CellReport, path: str) -> str:
        return quantity(value(cell, path), catalogue.column(path).unit)

    def at(cell: CellReport) -> str:
        return f", at {cell.name}" if len(cells) > 1 else ""

    def having(path: str) -> list[CellReport]:
        return [cell for cell in cells if value(cell, path) is not None]

    if known := having("output_tok_s"):
        best = max(known, key=lambda cell: value(cell, "output_tok_s") or 0)
        text = f"{server} gave {'at most ' * (len(cells) > 1)}{said(best, 'output_tok_s')}{at(best)}"
        if best in having("ttft_s.p99"):
            text += f", with a median TTFT of {said(best, 'ttft_s.p50')} (p99 {said(best, 'ttft_s.p99')})"
        yield text
    if known := having("user_tok_s.min"):
        worst = min(known, key=lambda cell: value(cell, "user_tok_s.min") or 0)
        slowest, fastest = said(worst, "user_tok_s.min"), said(worst, "user_tok_s.max")
        yield f"The slowest user got {slowest}{f' and the fastest {fastest}' * (fastest != slowest)}{at(worst)}"
