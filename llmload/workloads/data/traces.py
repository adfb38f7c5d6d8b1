"""Mooncake, Azure and BurstGPT traces, as requests in order of time."""

import heapq
import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from llmload.workloads.data.dataset import Dataset, edition, parsed
from llmload.workloads.data.formats import Row, Unusable, fields, read_rows, whole_number

_SORTED_ROWS = 10_000
_DECIMAL_COMMA = re.compile(r",(?!\d{3}$)")  # 1,185 could be over a thousand

# The columns of input and output length, and what a plain number in `timestamp` counts.
_LAYOUTS = (
    ("inputlength", "outputlength", 0.001),  # Mooncake
    ("contexttokens", "generatedtokens", None),  # Azure
    ("requesttokens", "responsetokens", 1.0),  # BurstGPT
)


class Arrival(NamedTuple):
    t_s: float
    input_tokens: int
    output_tokens: int
    blocks: list[int | str]


def open_trace(path: Path, start_s: float, end_s: float, block_tokens: int) -> Dataset[Arrival]:
    """The requests from `start_s` until `end_s` after the trace's first, with times counted from `start_s`."""
    return _open(path, edition(path), start_s, end_s, block_tokens)


@lru_cache(maxsize=4)
def _open(path: Path, _edition: object, start_s: float, end_s: float, block_tokens: int) -> Dataset[Arrival]:
    def read() -> Iterator[Row]:
        rows = parsed(read_rows(path), lambda value: parse_arrival(value, block_tokens))
        return _within(_in_order(rows), start_s, end_s)

    return Dataset(path, read)


def parse_arrival(value: Any, block_tokens: int) -> Arrival:
    row = fields(value) if isinstance(value, dict) else {}
    for input_key, output_key, unit_s in _LAYOUTS:
        if "timestamp" in row and input_key in row and output_key in row:
            t_s = _seconds(row["timestamp"], unit_s)
            input_tokens = whole_number(row[input_key], "the input length")
            output_tokens = whole_number(row[output_key], "the output length")
            if not output_tokens:
                raise Unusable("no output, which marks a failed request")
            return Arrival(t_s, input_tokens, output_tokens, _blocks(row.get("hashids"), input_tokens, block_tokens))
    raise Unusable("no timestamp, input length and output length as Mooncake, Azure or BurstGPT name them")


def _seconds(value: Any, unit_s: float | None) -> float:
    text = str(value).strip()
    try:
        if unit_s is not None and ":" not in text:
            seconds = float(_DECIMAL_COMMA.sub(".", text)) * unit_s
        elif ":" in text:
            moment = datetime.fromisoformat(text.removesuffix(" UTC"))
            seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        else:
            seconds = math.nan
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds):
        raise Unusable(f"a timestamp that is not like {'1234.5' if unit_s else '2023-11-16 18:17:03.97'}")
    return seconds


def _blocks(ids: Any, input_tokens: int, block_tokens: int) -> list[int | str]:
    if not ids:
        return []
    if not isinstance(ids, list) or not all(isinstance(each, int | str) for each in ids):
        raise Unusable("hash_ids is not a list of ids")
    if abs(len(ids) - input_tokens / block_tokens) > 1:
        raise Unusable(f"hash_ids does not have an id for each {block_tokens} tokens, so set block_tokens")
    return ids


def _in_order(rows: Iterator[Row]) -> Iterator[Row]:
    """Logs are written as requests end, so rows may be a little out of order. A skipped row keeps to its neighbour."""
    waiting: list[tuple[float, int, Row]] = []
    t_s = -math.inf
    for number, row in enumerate(rows):
        if isinstance(row.value, Arrival):
            t_s = row.value.t_s
        heapq.heappush(waiting, (t_s, number, row))
        yield heapq.heappop(waiting)[2] if len(waiting) > _SORTED_ROWS else Row(row.place, None)
    while waiting:
        yield heapq.heappop(waiting)[2]


def _within(rows: Iterator[Row], start_s: float, end_s: float) -> Iterator[Row]:
    first_s, latest_s = None, 0.0
    for row in rows:
        value = row.value
        if isinstance(value, Arrival):
            first_s = value.t_s if first_s is None else first_s
            t_s = round(value.t_s - first_s, 6)
            if t_s >= end_s:
                return
            if t_s < latest_s:
                value = Unusable(f"more than {_SORTED_ROWS} rows out of order, so sort the file by time")
            else:
                value, latest_s = Arrival(t_s - start_s, *value[1:]), t_s
        yield Row(row.place, value if latest_s >= start_s or first_s is None else None, row.chars)
