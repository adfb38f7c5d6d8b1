"""A trace, as requests in order of time."""

import heapq
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from llmload.model.author import Scene
from llmload.model.data_format import DataFormat, DataRow, UnusableRow
from llmload.model.units import PositiveSeconds, Seconds, Settings
from llmload.workloads.data.dataset import Dataset, formats_of, kept_open, parse_row, parsed_rows
from llmload.workloads.data.rows import Row, either

_SORTED_ROWS = 10_000


class TraceRequest(NamedTuple):
    t_s: float
    input_tokens: int
    output_tokens: int
    hash_ids: Sequence[int | str] = ()  # one for each block of the prompt; equal ids stand for equal text


class TraceWindow(Settings, frozen=True, rename={"start": "from", "end": "to"}):
    """In the trace's own time, from its first request."""

    start: Seconds = 0.0
    end: PositiveSeconds | None = None

    def __post_init__(self) -> None:
        if self.end is not None and self.end <= self.start:
            raise ValueError("the window is empty; `to` counts from the trace's start, so put it after `from`")


def open_trace(scene: Scene, path: Path, window: TraceWindow, block_tokens: int = 512) -> Dataset[TraceRequest]:
    """The requests in `window`, with times counted from its start."""
    return kept_open(scene, path, _read, window, block_tokens)


def _read(path: Path, formats: Sequence[DataFormat], window: TraceWindow, block_tokens: int) -> Iterator[Row]:
    wanted = formats_of(TraceRequest, formats)
    missing = f"no timestamp, input length and output length as {either([each.name for each in wanted])} name them"

    def parse(value: object) -> TraceRequest:
        request: TraceRequest = parse_row(DataRow(value if isinstance(value, dict) else {}), wanted, missing)
        if not request.output_tokens:
            raise UnusableRow("no output, which marks a failed request")
        if request.hash_ids and abs(len(request.hash_ids) - request.input_tokens / block_tokens) > 1:
            raise UnusableRow(f"hash_ids does not have an id for each {block_tokens} tokens, so set block_tokens")
        return request

    return _within(_in_order(parsed_rows(path, formats, parse)), window.start, window.end or math.inf)


def _in_order(rows: Iterator[Row]) -> Iterator[Row]:
    """Logs are written as requests end, so rows may be a little out of order. A skipped row keeps to its neighbour."""
    waiting: list[tuple[float, int, Row]] = []
    t_s = -math.inf
    for number, row in enumerate(rows):
        if isinstance(row.value, TraceRequest):
            t_s = row.value.t_s
        heapq.heappush(waiting, (t_s, number, row))
        yield heapq.heappop(waiting)[2] if len(waiting) > _SORTED_ROWS else Row(row.place, None)
    while waiting:
        yield heapq.heappop(waiting)[2]


def _within(rows: Iterator[Row], start_s: float, end_s: float) -> Iterator[Row]:
    first_s, latest_s = None, 0.0
    for row in rows:
        value = row.value
        if isinstance(value, TraceRequest):
            first_s = value.t_s if first_s is None else first_s
            t_s = round(value.t_s - first_s, 6)
            if t_s >= end_s:
                return
            if t_s < latest_s:
                value = UnusableRow(f"more than {_SORTED_ROWS} rows out of order, so sort the file by time")
            else:
                latest_s = t_s
                value = value._replace(t_s=t_s - start_s) if t_s >= start_s else None
        is_early = first_s is not None and latest_s < start_s
        yield Row(row.place, None if is_early else value, row.chars)
