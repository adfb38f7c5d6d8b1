"""The answer, in a few sentences."""

from collections.abc import Iterator, Sequence

from llmload.analysis.checks import ANY_ENDS, NONE_FAILS, SEARCH
from llmload.errors import Exit
from llmload.formatting import quantity
from llmload.model import core
from llmload.model.data import RunData
from llmload.model.metric_index import MetricIndex, finished
from llmload.model.repeats import Repeats
from llmload.model.report import OUTAGE, CellReport, Report
from llmload.wording import counted


def verdict(report: Report, run: RunData, from_plugins: Sequence[str], answering: Sequence[CellReport]) -> str:
    """`answering` are the cells that the answer is about."""
    search = [check.text for check in report.checks if check.rule == SEARCH]
    sentences = ["The run is going on"] if report.running else [*_outages(report, run), *_outcome(report, run)]
    if not report.running:
        sentences += _left_to_run(report)
    if not (search or report.running):
        sentences += [*_caveats(run), *from_plugins]
    figures = _Figures(report)
    throughput = [] if search else list(figures.throughput())
    sentences += search or [*throughput, *figures.extremes()]
    if short := [cell for cell in report.cells if cell.has("short_replies")]:
        sentences.append(f"Replies were shorter than asked{run.at(short)}, so the load was lighter")
    if prediction := report.run.prediction:
        sentences.append(f"These figures are predicted. {prediction.accuracy}")
        if outside := [cell for cell in answering if cell.has(core.OUTSIDE_FIT)]:
            sentences.append(f"The load is outside the fitted range{run.at(outside)}, so the error may be larger")
    elif report.run.simulated and not throughput:  # which says so itself
        sentences.append("The server was simulated")
    if voiding := [finding for cell in report.cells for finding in cell.findings if finding.voids]:
        first, *more = dict.fromkeys(name for finding in voiding for name in finding.voids)
        *others, last = dict.fromkeys(finding.kind for finding in voiding)
        kinds = f"{', '.join(others)} and {last}" if others else last
        sentences.append(f"{'Some figures are' if more else f'Only {first} is'} void: see {kinds}")
    return " ".join(f"{sentence.rstrip('.')}." for sentence in sentences)


def _outages(report: Report, run: RunData) -> Iterator[str]:
    if out := [cell for cell in report.cells if _had_outage(cell)]:
        yield f"There was an outage{run.at(out)}"
    elif repeats := sum(finding.kind == "outage" for finding in report.findings):
        yield f"An outage spoiled {counted(repeats, 'attempt')} at a cell, which was repeated"


def _had_outage(cell: CellReport) -> bool:
    return cell.flaw == OUTAGE or cell.has("outage")  # a stopped cell is not judged, and has only the finding


def _outcome(report: Report, run: RunData) -> Iterator[str]:
    searching, untrusted = report.run.is_search, report.exit_code == Exit.UNTRUSTED
    stopped = report.stopped or report.exit_code > 128 or (not report.complete and report.exit_code == Exit.OK)
    if stopped:
        yield "The run was stopped before its end"
        yield from _errors(run)
    placed = [("", check) for check in report.checks if check.rule != SEARCH]
    if not searching:
        several = len(report.cells) > 1
        placed += [(f"At {cell.name}: " if several else "", check) for cell in report.cells for check in cell.checks]
    if stopped:  # its errors have been told
        placed = [(where, check) for where, check in placed if check.rule != NONE_FAILS]
    limits = {rule for cell in report.cells for rule in cell.settings.get("thresholds", ())}
    if broken := [(where, check) for where, check in placed if check.outcome == ("void" if untrusted else "fail")]:
        # That no request ended follows from any other.
        where, check = next(((where, check) for where, check in broken if check.rule != ANY_ENDS), broken[0])
        is_limit = check.outcome == "fail" and check.rule in limits
        breaks = f", which breaks {check.wanted or check.rule}" if is_limit else ""
        others = f" ({counted(len(broken) - 1, 'more check')} did not pass)" if len(broken) > 1 else ""
        yield f"{where}{check.text.rstrip('.')}{breaks}{others}"
        if untrusted:
            yield "The result can't be trusted"
    elif not (searching or stopped):
        yield "Every threshold held" if limits else "No request failed"


def _errors(run: RunData) -> Iterator[str]:
    if failing := [cell for cell in run.cells if cell.has("errors")]:
        failed, ended = sum(cell.requests.error for cell in failing), sum(cell.requests.ended for cell in failing)
        how_many = (
            f"{failed:,} of {counted(ended, 'measured request')}" if failed else "Requests that were not measured"
        )
        yield f"{how_many} failed{run.at(failing)}"


def _left_to_run(report: Report) -> Iterator[str]:
    """Of a run with several cells that ended early, for whatever reason."""
    info, started = report.run, {cell.index for cell in report.cells}
    missing = [name for index, name in enumerate(info.planned) if index not in started]
    cut = [report.title_of(cell) for cell in report.cells if cell.outcome in ("stopped", "unfinished")]
    parts = [f"{cut[-1]} was cut short"] if cut and len(info.planned) > 1 else []
    if missing:
        names = list(dict.fromkeys(missing))
        named = " and ".join(names) if len(names) <= 2 else f"{names[0]} to {names[-1]}"
        parts.append(f"{len(missing):,} of {counted(len(info.planned), 'cell')} did not run ({named})")
    if parts:
        yield f"{'The cell ' if cut else ''}{', and '.join(parts)}"
    if (parts or (info.is_search and report.stopped)) and not info.prediction:
        yield "To finish, run it again with --resume, and this run's folder as --results"


def _caveats(run: RunData) -> Iterator[str]:
    """What fails no rule by itself, but must not hide behind "no request failed"."""
    if cut := sum(cell.requests.cut for cell in run.cells):
        yield f"{cut:,} of {counted(sum(cell.requests.total for cell in run.cells), 'request')} did not end"
    if overloaded := [cell for cell in run.cells if cell.has(core.OVERLOADED)]:
        yield f"The server was overloaded{run.at(overloaded)}"


class _Figures:
    """Quotes the sound cells, or else all that had no outage. Repeats are taken together as in the headline."""

    def __init__(self, report: Report) -> None:
        self._index = MetricIndex(report.declared)
        self._server = f"The {report.label} server" if report.label else "The server"
        cells = report.cells[-1:] if report.running else report.cells
        self._all = {name: finished(repeats) for name, repeats in Repeats.by_name(cells).items()}
        sound = {name: each for name, each in self._all.items() if not (each.flaws or each.has(core.OVERLOADED))}
        # A server that went away may well have been fast until then.
        served = {name: each for name, each in self._all.items() if report.running or not any(map(_had_outage, each))}
        self._quoted = sound or served

    def throughput(self) -> Iterator[str]:
        if not (rates := self._by_cell("output_tok_s")):
            return
        best = max(rates, key=rates.__getitem__)
        at_most = "at most " if len(rates) == len(self._all) > 1 else ""
        text = f"{self._server} gave {at_most}{quantity(rates[best], 'tok/s')}{self._at(best)}"
        # The first distribution that has both its median and its tail in the headline.
        both = [m for m in self._index.metrics.values() if {f"{m.name}.p50", f"{m.name}.p99"} <= set(m.headline)]
        for metric in both[:1]:
            p50, p99 = (self._by_cell(f"{metric.name}.{stat}").get(best) for stat in ("p50", "p99"))
            if p50 is not None and p99 is not None:
                median, tail = quantity(p50, metric.unit), quantity(p99, metric.unit)
                text += f", with a median {metric.label} of {median} (p99 {tail})"
        yield text

    def extremes(self) -> Iterator[str]:
        for path, metric in self._index.metrics.items():
            if metric.extremes and path == f"{metric.name}.min" and (minima := self._by_cell(path)):
                cell = min(minima, key=minima.__getitem__)
                highest = self._by_cell(f"{metric.name}.max").get(cell)
                low, high = quantity(minima[cell], metric.unit), quantity(highest, metric.unit)
                other = f" and the {metric.extremes[1]} {high}" if highest is not None and high != low else ""
                yield f"The {metric.extremes[0]} got {low}{other}{self._at(cell)}"

    def _by_cell(self, path: str) -> dict[str, float]:
        values = {name: self._index.value(path, repeats) for name, repeats in self._quoted.items()}
        return {name: value.number for name, value in values.items() if value.number is not None and not value.void}

    def _at(self, cell: str) -> str:
        return f", at {cell}" if len(self._all) > 1 else ""
