"""Whether llmload sends when it should: at its start, in a release, and on an open loop's schedule."""

import itertools
import statistics
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import product, rig, truth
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


def release(folder: Path) -> Iterator[Row]:
    for users, history_tokens in (100, 256), (1000, 256), (16, 128 * 1024):
        here = folder / str(users)
        with rig.metronome(here, ttft_ms=60, gap_ms=20) as host:
            usage = product.run(here, host, product.followup(users, history_tokens, _TOKENS, _ROUNDS))
        measured = {row["request_id"] for row in product.rows(here, "requests.jsonl") if row["phase"] == "measure"}
        replies = [reply for reply in truth.read_replies(here, _TOKENS) if reply.request_id in measured]
        spreads_s = truth.spreads_s(replies, users)
        yield {
            "Users": f"{users:,}",
            "History, tokens": f"{history_tokens:,}",
            "Spread of arrivals, median / worst, ms": milliseconds(statistics.median(spreads_s), max(spreads_s)),
            "Own verdict": product.verdict(here),
            "Core stolen": f"{usage.stolen_share:.1%}",
        }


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
