"""The answer, in a few sentences."""

from collections.abc import Iterator, Sequence

from llmload.analysis.checks import ANY_ENDS, SEARCH
from llmload.errors import Exit
from llmload.formatting import MISSING, quantity
from llmload.model.metric_index import MetricIndex, by_name, counting, measured, over_repeats
from llmload.model.report import CellReport, Report
from llmload.wording import counted

_USUAL_ATTAINMENT = 0.99
_LISTED = 6


def verdict(report: Report) -> str:
    running = report.running
    server = "The simulated server" if report.run.simulated else "The server"
    search = [check.text for check in report.checks if check.rule == SEARCH]
    sentences = ["The run is going on"] if running else [*_outages(report), *_outcome(report, bool(search))]
    if len({axis for cell in report.cells for axis in cell.axes}) == 1 and not (search or running):
        sentences += [finding.text for finding in report.findings if finding.kind == "knee"]
    if not (search or running):
        sentences += [*_caveats(report.cells), *_slo(report.cells)]
    sentences += search or _figures(
        report.cells[-1:] if running else report.cells, MetricIndex(report.declared), server
    )
    if short := [cell for cell in report.cells if cell.has("short_replies")]:
        sentences.append(f"Replies were shorter than asked{_where(short, report.cells)}, so the load was lighter")
    if report.run.simulated and not any(server in sentence for sentence in sentences):
        sentences.append("The server was simulated")
    if voiding := [finding for cell in report.cells for finding in cell.findings if finding.voids]:
        first, *more = dict.fromkeys(name for finding in voiding for name in finding.voids)
        kinds = " and ".join(dict.fromkeys(finding.kind for finding in voiding))
        sentences.append(f"{'Some figures are' if more else f'Only {first} is'} void: see {kinds}")
    return " ".join(f"{sentence.rstrip('.')}." for sentence in sentences)


def _where(some: Sequence[CellReport], cells: Sequence[CellReport]) -> str:
    first, *more = by_name(some)
    if len(by_name(cells)) == 1:
        return ""
    return f" at {first} and {more[0] if len(more) == 1 else f'{len(more)} more'}" if more else f" at {first}"


def _outages(report: Report) -> Iterator[str]:
    if out := [cell for cell in report.cells if cell.flaw == "an outage"]:
        yield f"There was an outage{_where(out, report.cells)}"
    elif repeats := sum(finding.kind == "outage" for finding in report.findings):
        yield f"An outage spoiled {counted(repeats, 'attempt')} at a cell, which was repeated"


def _outcome(report: Report, searching: bool) -> Iterator[str]:
    if report.exit_code > 128 or (not report.complete and report.exit_code == Exit.OK):
        yield "The run was stopped before its end"
        return
    untrusted = report.exit_code == Exit.UNTRUSTED
    placed = [("", check) for check in report.checks if check.rule != SEARCH]
    if not searching:
        placed += [(cell.name if report.cells[1:] else "", check) for cell in report.cells for check in cell.checks]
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
    if overloaded := [cell for cell in cells if cell.has("overloaded")]:
        yield f"The server was overloaded{_where(overloaded, cells)}"


def _slo(cells: Sequence[CellReport]) -> Iterator[str]:
    """An SLO fails no run by itself, so a pass must say where it was met."""
    judged = [cell for cell in cells if cell.sound("slo_attainment") is not None and not cell.is_void("slo_met")]
    if not judged:
        return
    worst = min(judged, key=lambda cell: cell.metrics["slo_attainment"] or 0)
    kept = f"{quantity(worst.metrics['slo_attainment'], 'share')} of requests kept to it"
    missed = [cell for cell in judged if not _meets_slo(cell)]
    met = [cell for cell in judged if cell.name not in by_name(missed)]
    if not missed:
        everywhere = " in every cell" if len(judged) == len(cells) else _where(met, cells)
        yield f"The SLO was met{everywhere if len(by_name(cells)) > 1 else ''}"
    elif met:
        *others, last = by_name(met)
        places = f"{', '.join(others)} and {last}" if 0 < len(others) < _LISTED else _where(met, cells)[4:]
        yield f"The SLO was met at {places}, and missed{_where(missed, cells)}; at {worst.name}, {kept}"
    else:
        yield f"The SLO was missed{' in every cell; at worst,' if len(by_name(cells)) > 1 else ':'} {kept}"


def _meets_slo(cell: CellReport) -> bool:
    met = cell.metrics.get("slo_met")  # by the diagnosis plugin's `attainment`
    return (cell.metrics["slo_attainment"] or 0) >= _USUAL_ATTAINMENT if met is None else bool(met)


def _figures(cells: Sequence[CellReport], catalogue: MetricIndex, server: str) -> Iterator[str]:
    """Repeats are averaged, as in the headline, but the slowest and the fastest are those of all repeats."""
    repeats = {name: counting(group) for name, group in by_name(cells).items()}
    whole = {
        name: group for name, group in repeats.items() if not any(cell.flaw or cell.has("overloaded") for cell in group)
    }
    several, left_out = len(repeats) > 1, bool(whole) and len(whole) < len(repeats)
    repeats = whole or repeats

    def value(cell: str, path: str) -> float | None:
        values = measured(path, repeats[cell])
        return over_repeats(path, values) if values and not catalogue.void(path, repeats[cell]) else None

    def said(cell: str, path: str) -> str:
        return quantity(value(cell, path), catalogue.column(path).unit)

    def at(cell: str) -> str:
        return f", at {cell}" if several else ""

    def having(path: str) -> list[str]:
        return [cell for cell in repeats if value(cell, path) is not None]

    if known := having("output_tok_s"):
        best = max(known, key=lambda cell: value(cell, "output_tok_s") or 0)
        at_most = "at most " if len(known) == len(repeats) > 1 and not left_out else ""
        text = f"{server} gave {at_most}{said(best, 'output_tok_s')}{at(best)}"
        if best in having("ttft_s.p99") and best in having("ttft_s.p50"):
            text += f", with a median TTFT of {said(best, 'ttft_s.p50')} (p99 {said(best, 'ttft_s.p99')})"
        yield text
    if known := having("user_tok_s.min"):
        worst = min(known, key=lambda cell: value(cell, "user_tok_s.min") or 0)
        slowest, fastest = said(worst, "user_tok_s.min"), said(worst, "user_tok_s.max")
        others = f" and the fastest {fastest}" if fastest not in (slowest, MISSING) else ""
        yield f"The slowest user got {slowest}{others}{at(worst)}"
