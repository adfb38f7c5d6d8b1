"""What the server's logs say really happened, and how far a client's figures are from that."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.rig import Failed


class Reply(NamedTuple):
    request_id: str
    reply_id: str
    arrived_s: float  # the request's last byte, by the kernel's stamp
    ttft_s: float
    e2e_s: float

    @property
    def ended_s(self) -> float:
        return self.arrived_s + self.e2e_s


def read_replies(folder: Path, output_tokens: int) -> list[Reply]:
    """In order of arrival. Only those of that length, which leaves out a client's trial requests."""
    with (folder / "replies.csv").open() as file:
        rows = (row for row in csv.reader(file) if row[-1] == str(output_tokens))
        replies = [Reply(row[0], row[1], *map(float, row[2:5])) for row in rows]
    if not replies:
        raise Failed(f"the server finished no reply; see {folder}")
    return sorted(replies, key=lambda reply: reply.arrived_s)


def gap_p99_s(folder: Path) -> float:
    """Of the gaps between the server's own writes, which are not its nominal pace when it is busy."""
    gaps_s, counts = np.loadtxt(folder / "gaps.csv", delimiter=",", ndmin=2).T
    return float(np.percentile(gaps_s, 99, weights=counts, method="inverted_cdf"))


def ttft_errors_s(replies: Sequence[Reply], reported_s: Mapping[str, float]) -> list[float]:
    """`reported_s` is by either id. Every reply must be in it, or a client could hide its worst."""
    errors_s = []
    for reply in replies:
        ttft_s = reported_s.get(reply.request_id, reported_s.get(reply.reply_id))
        if ttft_s is None:
            raise Failed(f"the client reports no TTFT for {reply.request_id or reply.reply_id}")
        errors_s.append(abs(ttft_s - reply.ttft_s))
    return errors_s


def mean_in_flight(replies: Sequence[Reply], start_s: float, end_s: float) -> float:
    open_s = sum(max(min(reply.ended_s, end_s) - max(reply.arrived_s, start_s), 0) for reply in replies)
    return open_s / (end_s - start_s)


def spreads_s(replies: Sequence[Reply], users: int) -> list[float]:
    """From the first arrival to the last, for each round of that many."""
    return [replies[first + users - 1].arrived_s - replies[first].arrived_s for first in range(0, len(replies), users)]


def growth(memory_bytes: Sequence[int]) -> float:
    """From the end of the first tenth to the highest point after it."""
    tenth = len(memory_bytes) // 10
    return max(memory_bytes[tenth:]) / memory_bytes[tenth] - 1
