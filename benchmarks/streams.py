"""Clients side by side, each holding the same streams against the same paced server."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks import rig, truth
from benchmarks.clients import CLIENTS, Load
from benchmarks.table import Row, megabytes, milliseconds

TTFT_MS = 100
LOADS = {
    "1000": Load(1000, 3000),
    "2000": Load(2000, 12000),
    "6400": Load(6400, 19200, gap_ms=100),
    "tls": Load(1000, 3000, tls=True),
}


def side_by_side(folder: Path, load: str, clients: Sequence[str], requests: int | None) -> Iterator[Row]:
    chosen = LOADS[load]._replace(requests=requests or LOADS[load].requests)
    if chosen.requests < 2 * chosen.streams:
        raise rig.Failed(f"a steady state needs --requests {2 * chosen.streams} or more")
    for client in clients:
        try:
            yield {"Client": client, **_measure(folder / client, client, chosen)}
        except rig.Failed as failure:
            yield {"Client": client, "Not measured": str(failure)}


def _measure(folder: Path, client: str, load: Load) -> Row:
    with rig.metronome(folder, TTFT_MS, load.gap_ms, load.tls) as host:
        usage, ttfts_s, gap_p99_s, verdict = CLIENTS[client](folder, host, load)
    replies = truth.read_replies(folder, load.output_tokens)
    if len(replies) != load.requests:
        raise rig.Failed(f"the server finished {len(replies):,} replies of {load.requests:,}; see {folder}")
    burst, steady = replies[: load.streams], replies[load.streams :]
    start_s, end_s = replies[0].arrived_s, max(reply.ended_s for reply in replies)
    tokens = load.requests * load.output_tokens

    def errors(part: Sequence[truth.Reply]) -> str:
        return milliseconds(*np.percentile(truth.ttft_errors_s(part, ttfts_s), (50, 99))) if ttfts_s else "-"

    held = truth.mean_in_flight(replies, burst[-1].arrived_s, steady[-1].arrived_s)
    return {
        "TTFT error in the burst, p50 / p99, ms": errors(burst),
        "In the steady state": errors(steady),
        "Gap p99, reported / true, ms": milliseconds(gap_p99_s, truth.gap_p99_s(folder)),
        "Streams held, steady / whole run": " / ".join(
            f"{streams / load.streams:.2%}" for streams in (held, truth.mean_in_flight(replies, start_s, end_s))
        ),
        "CPU a token, under load / whole command, us": " / ".join(
            f"{cpu_s / tokens * 1e6:.1f}" for cpu_s in (usage.cpu_between(start_s, end_s), usage.cpu_s)
        ),
        "Memory, MB": megabytes(usage.peak_bytes),
        "First request, s": f"{start_s - usage.started_s:.1f}",
        "Own verdict": verdict or "-",
        "Core stolen": f"{usage.stolen_share:.1%}",
    }
