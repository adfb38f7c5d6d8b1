"""Whether llmload sends when it should: at its start, in a release, and on an open loop's schedule."""

import itertools
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import clients, product, rig, truth
from benchmarks.table import Row, milliseconds
from llmload.model.settings import Load
from llmload.scenario.arrivals import schedule

_TRIES = 5
_ROUNDS = 10
_TOKENS = 8


def startup(folder: Path) -> Iterator[Row]:
    firsts_s = []
    for here in (folder / str(number) for number in range(_TRIES)):
        with rig.metronome(here, ttft_ms=100, gap_ms=20) as host:
            usage = product.run(here, host, product.fixed(256, _TOKENS, users=1, requests=1))
        firsts_s.append(truth.read_replies(here, _TOKENS)[0].arrived_s - usage.started_s)
    helps_s = [rig.run([product.LLMLOAD, "--help"], folder).wall_s for _ in range(_TRIES)]
    for name, times_s in {
        "the first request of `llmload run`": firsts_s,
        "the end of `llmload --help`": helps_s,
    }.items():
        yield {
            "From the command to": name,
            "Median / worst, ms": milliseconds(statistics.median(times_s), max(times_s)),
        }


def release(folder: Path, against: str | None = None) -> Iterator[Row]:
    """Two commits take turns, each going first once, since the machine's speed drifts."""
    programs = {"this": product.LLMLOAD} | ({"other": clients.llmload_at(against)} if against else {})
    turns = ["this", "other", "other", "this"] if against else ["this"]
    for users, history_tokens in (100, 256), (1000, 256), (16, 128 * 1024):
        runs: dict[str, list[_Rounds]] = {name: [] for name in programs}
        for number, name in enumerate(turns):
            runs[name].append(_rounds(folder / f"{users}-{number}-{name}", programs[name], users, history_tokens))
        spreads_s = {name: [spread_s for run in runs[name] for spread_s in run.spreads_s] for name in programs}
        medians_s = {name: statistics.median(spreads_s[name]) for name in programs}
        row = {
            "Users": f"{users:,}",
            "History, tokens": f"{history_tokens:,}",
            "Spread of arrivals, median / worst, ms": milliseconds(medians_s["this"], max(spreads_s["this"])),
        }
        if against:
            row[f"At {against}"] = milliseconds(medians_s["other"], max(spreads_s["other"]))
            row["Ratio of the medians"] = f"{medians_s['this'] / medians_s['other']:.2f}"
        yield row | {
            "Own verdict": ", ".join(dict.fromkeys(product.verdict(run.folder) for run in runs["this"])),
            "Core stolen": f"{max(run.stolen_share for each in runs.values() for run in each):.1%}",
        }


class _Rounds(NamedTuple):
    folder: Path
    spreads_s: list[float]
    stolen_share: float


def _rounds(folder: Path, program: Path, users: int, history_tokens: int) -> _Rounds:
    with rig.metronome(folder, ttft_ms=60, gap_ms=20) as host:
        usage = product.run(folder, host, product.followup(users, history_tokens, _TOKENS, _ROUNDS), program=program)
    measured = {row["request_id"] for row in product.rows(folder, "requests.jsonl") if row["phase"] == "measure"}
    replies = [reply for reply in truth.read_replies(folder, _TOKENS) if reply.request_id in measured]
    if len(replies) != users * _ROUNDS:
        raise rig.Failed(f"the server finished {len(replies):,} replies of {users * _ROUNDS:,}; see {folder}")
    return _Rounds(folder, truth.spreads_s(replies, users), usage.stolen_share)


def rate(folder: Path) -> Iterator[Row]:
    """The schedule is drawn again here, so that only its origin is taken from the run."""
    per_second, requests, tokens = 200, 4000, 246  # 5 s a reply
    offsets_s = list(itertools.islice(schedule(Load(rate=per_second), seed="1/1"), requests))
    for processes in 1, 2:
        here = folder / str(processes)
        with rig.metronome(here, ttft_ms=100, gap_ms=20) as host:
            usage = product.run(here, host, product.fixed(256, tokens, rate=per_second, requests=requests), processes)
        arrived_s = {reply.request_id: reply.arrived_s for reply in truth.read_replies(here, tokens)}
        records = list(product.rows(here, "requests.jsonl"))
        arrivals_s = {row["user"]: arrived_s[row["request_id"]] for row in records}
        late_s = np.array([arrival_s - offsets_s[index] for index, arrival_s in arrivals_s.items()])
        yield {
            "Processes": str(processes),
            "Arrived": f"{len(arrivals_s):,} of {requests:,}",
            "Lag at the server, p50 / p99, ms": milliseconds(*np.percentile(late_s - late_s.min(), (50, 99))),
            "Lag in the records": milliseconds(*np.percentile([row["lag_s"] for row in records], (50, 99))),
            "Own verdict": product.verdict(here),
            "Core stolen": f"{usage.stolen_share:.1%}",
        }
