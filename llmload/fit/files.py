"""Measurements from a file: a CSV of cells or of requests, or what `vllm bench serve` or AIPerf saved."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from llmload.errors import UsageError
from llmload.fit.measurement import MOST_TOKENS, Findings, Measurement, Sent, closed_loop, in_groups, of_means
from llmload.model.data_format import DataRow, UnusableRow
from llmload.store.peers import PeerResult, read_results, result_files
from llmload.workloads.data.rows import read_rows

REQUESTS_PER_USER = 10  # of a cell that does not say
_CELL = ("users", "input_tokens", "output_tokens", "ttft_s", "tpot_s")
_REQUEST = ("start_s", "input_tokens", "output_tokens", "ttft_s", "e2e_s")
_LONGEST_TPOT_S = 5.0  # any more is surely in milliseconds
_TOO_MANY_TOKENS = 200_000_000  # of output in a cell; its replay would take minutes
SPECULATIVE = "The server used speculative decoding, which is not modelled: its gain is in the step costs as if fixed."
_PEER = "The other tool's means don't say how lengths varied or what was cached, so neither is in the fit."


def read_file(path: Path, found: Findings) -> None:
    """A row that can't be read is an error: a fit has too few to do without one."""
    if not read_peers(path, found):
        _read_table(path, found)


def read_peers(path: Path, found: Findings) -> bool:
    """Other tools' results, from a file or a folder. False if it holds none."""
    before = len(found.measurements)
    for file in result_files(path):
        for number, result in enumerate(read_results(file), 1):
            try:
                found.measurements.append(_peer(result, found))
            except UnusableRow as why:
                raise UsageError(f"{file}, result {number}: {why}") from None
    return len(found.measurements) > before


def _read_table(path: Path, found: Findings) -> None:
    requests, before = [], len(found.measurements)
    for place, value, _ in read_rows(path, [*_CELL, *_REQUEST]):
        try:
            if isinstance(value, UnusableRow):
                raise value
            row = DataRow(value if isinstance(value, dict) else {})
            if all(column in row for column in _REQUEST) and "users" not in row:
                requests.append(_request(row))
            else:
                found.measurements.append(_cell(row))
        except UnusableRow as why:
            raise UsageError(f"{path}, {place}: {why}") from None
    if requests:
        found.measurements.append(_trace(path.name, requests))
    if len(found.measurements) == before:
        raise UsageError(f"{path} holds no measurement")


def _require_cell(row: DataRow) -> None:
    if all(column in row for column in _CELL):
        return
    missing = min(([column for column in each if column not in row] for each in (_CELL, _REQUEST)), key=len)
    raise UnusableRow(
        f"it has no {', '.join(missing)}. A CSV of cells has the columns {', '.join(_CELL)}, and one of requests "
        f"{', '.join(_REQUEST)}. A run folder, and the JSON of `vllm bench serve` or AIPerf, will do too"
    )


def _cell(row: DataRow) -> Measurement:
    _require_cell(row)
    users, *lengths = (_count(row, column) for column in _CELL[:3])
    count = _count(row, "requests") if str(row.get("requests") or "").strip() else REQUESTS_PER_USER * users
    return _closed(users, count, lengths, _seconds(row, "ttft_s"), _seconds(row, "tpot_s"))


def _peer(result: PeerResult, found: Findings) -> Measurement:
    def mean(name: str) -> float:
        return _positive(result.metrics.get(f"{name}.mean"), f"the mean of {name}")

    if result.failed:
        raise UnusableRow(f"{result.failed} of its requests failed, so its means leave out the slowest")
    if result.other_load or not result.is_whole:
        raise UnusableRow(f"it had {result.other_load or 'an early end'}, which can't be played again")
    count, rate, cap = int(_positive(result.ok, "its number of requests")), result.rate, result.concurrency
    lengths, times_s = [round(mean("input_tokens")), round(mean("output_tokens"))], [mean("ttft_s"), mean("tpot_s")]
    found.notes += [_PEER, *([SPECULATIVE] if result.is_speculative else [])]
    found.models[result.tool] |= {result.model} if result.model else set()
    if rate == math.inf:
        return _closed(min(cap or count, count), count, lengths, *times_s)
    load = rate * (times_s[0] + times_s[1] * lengths[1])
    if cap and cap < 2 * load:
        raise UnusableRow("both its rate and its max_concurrency limited it, and the wait for the latter is not in it")
    if count * lengths[1] > _TOO_MANY_TOKENS:
        raise UnusableRow(f"it has more than {_TOO_MANY_TOKENS:,} output tokens in all")
    starts_s = np.random.default_rng(0).gamma(min(result.burstiness, 1e6), size=count).cumsum()
    requests = [Sent(lengths[0], lengths[1], at_s) for at_s in (starts_s * count / rate / starts_s[-1]).tolist()]
    return of_means(f"{rate:g}/s of {lengths[0]:,} + {lengths[1]:,}", requests, load, *times_s)


def _closed(users: int, count: int, lengths: Sequence[int], ttft_s: float, tpot_s: float) -> Measurement:
    input_tokens, output_tokens = lengths
    if output_tokens < 2:
        raise UnusableRow("a reply of one token has no TPOT")
    if tpot_s > _LONGEST_TPOT_S:
        raise UnusableRow(f"a TPOT of {tpot_s:g} s can't be right; times are in seconds, not milliseconds")
    if count < users or count * output_tokens > _TOO_MANY_TOKENS:
        raise UnusableRow(f"it needs a request for each user, and at most {_TOO_MANY_TOKENS:,} output tokens in all")
    requests = closed_loop(users, count, input_tokens, output_tokens)
    return of_means(f"{users:,} x {input_tokens:,} + {output_tokens:,}", requests, users, ttft_s, tpot_s)


def _request(row: DataRow) -> tuple[float, int, int, float, float]:
    ttft_s, e2e_s = _seconds(row, "ttft_s"), _seconds(row, "e2e_s")
    if e2e_s < ttft_s:
        raise UnusableRow("its e2e_s is below its ttft_s")
    return row.seconds("start_s", 1), _count(row, "input_tokens"), _count(row, "output_tokens"), ttft_s, e2e_s


def _trace(name: str, rows: list[tuple[float, int, int, float, float]]) -> Measurement:
    """The file may stop before the traffic did. Later requests can have slowed only what outlasted the last prefill."""
    table = np.array(sorted(rows))
    start_s, inputs, outputs, ttft_s, e2e_s = table[table[:, 2].cumsum() - table[:, 2] < MOST_TOKENS].T
    known = (start_s + e2e_s <= (start_s + ttft_s).max()) & (outputs > 1)
    tpot_s = np.where(known, (e2e_s - ttft_s) / np.maximum(outputs - 1, 1), np.nan)
    requests = [Sent(int(i), int(o), float(t)) for i, o, t in zip(inputs, outputs, start_s - start_s[0], strict=True)]
    in_flight = np.arange(1, len(start_s) + 1) - np.searchsorted(np.sort(start_s + e2e_s), start_s, side="right")
    figures = [*in_groups("ttft", ttft_s.tolist()), *in_groups("tpot", tpot_s.tolist())]
    return Measurement(name=name, requests=requests, figures=figures, load=None if in_flight.max() >= 4 else 1)


def _count(row: DataRow, column: str) -> int:
    return int(_positive(row.whole_number(column), column))


def _seconds(row: DataRow, column: str) -> float:
    try:
        return _positive(row.seconds(column, 1) if ":" not in str(row[column]) else None, column)
    except UnusableRow:
        raise UnusableRow(f"{column} is not a number of seconds above 0, such as 0.125") from None


def _positive(value: Any, name: str) -> float:
    try:
        if float(value) > 0:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise UnusableRow(f"{name} is not a number above 0")
