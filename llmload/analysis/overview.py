"""The core's section of a cell: what became of its requests, and the headline figures for each of its parts."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from llmload.formatting import quantity
from llmload.model.columns import Columns
from llmload.model.data import CellData, Slice
from llmload.model.metric_index import MetricIndex
from llmload.model.scope import TRAFFIC_SHARES
from llmload.model.sections import Chart, Column, Finding, Section, Series, Table, TableEntry, Value
from llmload.store.run_log import CellLog
from llmload.wording import counted

_SHORT = 0.9  # of the asked length


def failures(requests: Columns) -> Columns:
    """Requests in `drain` only keep the load on."""
    errors = requests.where(requests["status"] == "error")
    return errors.where(errors["phase"] != "drain")


def findings(log: CellLog, requests: Columns, data: Slice) -> Iterator[Finding]:
    measured = data.requests
    notes = [note for note in log.notes if note.unsampled_since_s is None]  # the others are doubts
    yield from dict.fromkeys(Finding(note.kind, note.severity, note.text) for note in notes)
    for lost in log.lost:
        text = (
            f"Worker {lost.worker} was lost with {counted(lost.users, 'user')}, last heard {lost.last_heard_s:,.1f} s"
            " into the run. Its load from then on, and the requests that it had in flight, are missing."
        )
        yield Finding("worker_lost", "invalid", text)
    if len(failed := failures(requests)):
        where = ", ".join(f"{number:,} in {phase}" for phase, number in Counter(failed["phase"]).items())
        kind, rows = _by_cause(failed)[0]
        commonest = f"The commonest cause was {kind} ({len(rows):,}): {rows['error'][0] or ''}"
        text = f"{counted(len(failed), 'request')} failed ({where}). {commonest}"
        yield Finding("errors", "warning", text, brief=f"mostly {kind}")
    if len(cut := measured.where(measured["status"] == "cut")):
        unserved = cut["elapsed_s"][np.isnan(cut["ttft_s"])]
        waits_s = unserved[unserved > 0]
        unsent = int(np.sum((cut["elapsed_s"] == 0) & (cut["held_s"] > 0)))
        text = f"{len(cut):,} of {counted(len(measured), 'request')} had not ended when the cell did"
        if len(waits_s):
            text += f", and {len(waits_s):,} had no token yet after up to {quantity(float(waits_s.max()), 's')}"
        if unsent:
            text += f"; load.max_in_flight kept {unsent:,} of them from being sent"
        yield Finding("cut_requests", "warning", f"{text}. Their times so far count as lower bounds; see load.drain.")
    if starved := len(data.starved):
        text = f"{counted(starved, 'request')} from the warm-up hung, or got no token in the whole measured window."
        yield Finding("starved", "warning", f"{text} Those waits count as lower bounds.")
    if len(short := measured.where(_stopped_short)):
        got, asked = short["output_tokens"].mean(), short["asked_output_tokens"].mean()
        text = (
            f"{len(short):,} of {counted(len(measured), 'request')} stopped short, at {got:,.0f}"
            f" of {asked:,.0f} tokens on average. The figures count only what arrived, so the"
            " load was lighter than asked: the server or its API may not force lengths, or its context may be full."
        )
        yield Finding("short_replies", "warning", text)


def _stopped_short(requests: Columns) -> NDArray[np.bool_]:
    # An estimate counts chunks, which may each hold several tokens; "length" says that the reply was whole.
    known = (requests["status"] == "ok") & ~(requests["tokens_estimated"] & (requests["finish_reason"] == "length"))
    known &= ~(requests["bounds.least_output_tokens"] > requests["output_tokens"])  # the text shows more
    return np.asarray(known & (requests["output_tokens"] < _SHORT * requests["asked_output_tokens"]))


def section(cell: CellData, metric_index: MetricIndex, void: set[str]) -> Section:
    def shown(part: Slice, path: str) -> TableEntry:
        value = part.metrics[path]
        return Value(value, metric_index.column(path).unit, void=True) if part.scope.path(path) in void else value

    def table(kind: str, paths: list[str], *, least: int, detail: bool = False) -> Iterator[Table]:
        parts = {scope.name: part for scope, part in cell.parts.items() if scope.kind == kind}
        paths = [path for path in paths if any(part.metrics[path] is not None for part in parts.values())]
        if len(parts) >= least:
            columns = [metric_index.column(path) for path in paths]
            rows: list[list[TableEntry]] = [
                [name, len(part.requests), *(shown(part, path) for path in paths)] for name, part in parts.items()
            ]
            yield Table(f"By {kind}", [Column(kind.capitalize()), Column("Requests"), *columns], rows, detail=detail)

    tables = [each for kind in TRAFFIC_SHARES for each in table(kind, metric_index.headline, least=2)]
    tables += table("round", ["release_spread_s", *metric_index.headline], least=1, detail=True)
    charts = []
    if causes := _by_cause(failures(cell.requests)):
        columns = [Column("Cause"), Column("Requests"), Column("First sent", "s"), Column("Example")]
        listed = [(kind, len(rows), float(rows["start_s"][0]), rows["error"][0] or "") for kind, rows in causes]
        tables.append(Table("Errors by cause", columns, listed))
        series = Series("Failed", [kind for kind, _ in causes], [len(rows) for _, rows in causes])
        charts.append(Chart("Errors by cause", "bars", Column("Cause"), Column("Failed", "requests"), [series]))
    return Section("Requests", tables, charts, cell.findings)


def _by_cause(errors: Columns) -> list[tuple[str, Columns]]:
    """The commonest first."""
    kinds, codes = errors.codes("error_kind")
    groups = [(kind, errors.where(codes == code)) for code, kind in enumerate(["unknown", *kinds], -1)]
    return sorted(((kind, rows) for kind, rows in groups if len(rows)), key=lambda group: -len(group[1]))
