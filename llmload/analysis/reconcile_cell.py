"""Doubts about a cell as a whole: rows that are missing, load that was not sent, and time that nobody watched."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from llmload.analysis.by_time import ended_s
from llmload.formatting import quantity
from llmload.model.columns import Columns
from llmload.model.core import EVERYTHING, GAPS, LOAD, SAMPLES
from llmload.model.data import Bounds, CellData, Doubt, Span, merged, overlap_s
from llmload.store.run_log import CellLog
from llmload.wording import counted

_NOTICEABLE = 0.05  # of a slice's time, or of its requests
_FEW_UNSENT = 3
_PAUSE_S = 1.0


def doubts(cell: CellData, log: CellLog, samples: Mapping[str, Columns]) -> Iterator[Doubt]:
    yield from _missing_rows(cell, log, samples)
    yield from _unsent(cell)
    yield from _pauses(cell)
    yield from _unsampled(cell, log)


def _unsampled(cell: CellData, log: CellLog) -> Iterator[Doubt]:
    """Holes that are each too short to matter may add up."""
    notes = [(Span(note.unsampled_since_s, note.t_s), note) for note in log.notes if note.unsampled_since_s is not None]
    if notes:
        _, longest = max(notes, key=lambda each: each[0].end_s - each[0].start_s)
        text = longest.text + (f" That was the longest of {len(notes):,} such times." if len(notes) > 1 else "")
        scopes = _scopes_over(merged(span for span, _ in notes), cell)
        yield Doubt(longest.kind, text, [SAMPLES], scopes=scopes, transient=True, warns=True)


def _scopes_over(holes: Sequence[Span], cell: CellData) -> list[str]:
    """Those that lose a noticeable part of their time."""
    return [
        scope
        for scope, part in cell.slices.items()
        if part.spans and overlap_s(holes, *np.transpose(part.spans)).sum() > _NOTICEABLE * part.window_s
    ]


def _missing_rows(cell: CellData, log: CellLog, samples: Mapping[str, Columns]) -> Iterator[Doubt]:
    if not log.ended or log.lost:
        return
    files = {"requests.jsonl": cell.requests, "traffic.jsonl": cell.traffic, "workers.jsonl": cell.workers}
    files |= {f"samples-{plugin}.jsonl": rows for plugin, rows in samples.items()}
    for name, written in log.ended.rows.items():
        if (read := len(files.get(name, ()))) != written:
            text = f"{name} holds {counted(read, 'row')} of this cell, and the run wrote {written:,}. Restore the file."
            yield Doubt("rows_missing", text, [EVERYTHING])
            return
    if log.ended.outcome == "failed" or not len(cell.traffic):
        return
    recorded, received = int(cell.requests["output_tokens"].sum()), int(cell.traffic["tokens"].sum())
    text = f"The records hold {recorded:,} output tokens and the per-second rows {received:,}, so rows are missing."
    if received > recorded:
        yield Doubt("rows_missing", text, [EVERYTHING])
    elif 0 < received < (1 - _NOTICEABLE) * recorded:
        yield Doubt("rows_missing", text, [GAPS])


def _unsent(cell: CellData) -> Iterator[Doubt]:
    requests = cell.measured.requests
    cut = requests.where(lambda rows: rows["status"] == "cut")
    # What max_in_flight holds back is part of the load that was asked for.
    unsent = int(np.sum((cut["elapsed_s"] == 0) & (cut["lag_s"] > 2 * cut["held_s"])))
    if unsent >= _FEW_UNSENT and unsent > _NOTICEABLE * len(requests):
        text = (
            f"The client was too late to send {unsent:,} of {counted(len(requests), 'request')} that were due, so the"
            " server did not get the load that was asked for."
        )
        yield Doubt("unsent_requests", text, [EVERYTHING], transient=True)


def _pauses(cell: CellData) -> Iterator[Doubt]:
    """A worker writes a row as soon as it is back, so a pause ends at the row's time."""
    paused = cell.workers.where(cell.workers["loop_lag_s"] >= _PAUSE_S)
    holes = merged(map(Span, (paused["t_s"] - paused["loop_lag_s"]).tolist(), paused["t_s"].tolist()))
    scopes = _scopes_over(holes, cell)
    if not holes or not (scopes or any(_in_flight_s(holes, rows).any() for rows in cell.requests.batches())):
        return
    longest = max(holes, key=lambda hole: hole.end_s - hole.start_s)
    text = (
        f"The client stood still for {quantity(sum(end - start for start, end in holes), 's')}, the longest from"
        f" {longest.start_s:,.1f} s to {longest.end_s:,.1f} s of the run. It sent and read nothing then."
    )
    yield Doubt("client_paused", text, [LOAD], scopes=scopes, transient=True, warns=True)
    yield Doubt("client_paused", text, bounds=partial(_bounds_of_pauses, holes), transient=True)


def _in_flight_s(holes: Sequence[Span], requests: Columns) -> NDArray[np.float64]:
    return overlap_s(holes, requests["start_s"], ended_s(requests))


def _bounds_of_pauses(holes: Sequence[Span], requests: Columns) -> Bounds:
    start_s, in_flight_s = requests["start_s"], _in_flight_s(holes, requests)
    before_s = overlap_s(holes, start_s, start_s + np.nan_to_num(requests["ttft_s"]))
    decode_s = requests["elapsed_s"] - requests["ttft_s"]
    late_s = {"ttft_s": before_s, "answer_s": in_flight_s, "e2e_s": in_flight_s, "elapsed_s": in_flight_s}
    bounds = {name: (requests[name] - late, requests[name]) for name, late in late_s.items()}
    # Tokens that waited unread all have the time of the last one.
    slowest_s = np.where(in_flight_s > 0, requests["e2e_s"] / np.maximum(requests["output_tokens"] - 1, 1), np.nan)
    fastest_s = requests["tpot_s"] * (1 - (in_flight_s - before_s) / decode_s)
    bounds["tpot_s"] = fastest_s, np.fmax(requests["tpot_s"], slowest_s)
    return bounds
