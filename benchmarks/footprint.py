"""What llmload needs as users, histories and the length of a run grow."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import product, rig, truth
from benchmarks.table import Row, megabytes, milliseconds

_K = 1024


def growth(folder: Path) -> Iterator[Row]:
    """A base, then ten times its users, then ten times its history."""
    for users, history_tokens in (100, 12 * _K), (1000, 12 * _K), (100, 120 * _K):
        here = folder / f"{users}x{history_tokens}"
        with rig.metronome(here, ttft_ms=1, gap_ms=20) as host:
            usage = product.run(here, host, product.followup(users, history_tokens, output_tokens=128, rounds=3))
        yield {
            "Users": f"{users:,}",
            "History, tokens": f"{history_tokens:,}",
            "CPU, s": f"{usage.cpu_s:.1f}",
            "Memory, MB": megabytes(usage.peak_bytes),
            "Own verdict": product.verdict(here),
        }


def heartbeat(folder: Path) -> Iterator[Row]:
    """A worker's heartbeat is due each second, and waits for its event loop like everything else."""
    with rig.metronome(folder, ttft_ms=1, gap_ms=20) as host:
        usage = product.run(folder, host, product.followup(500, 32 * _K, 16, rounds=2), processes=2)
    yield {
        "Workers lost": str(sum(row["event"] == "worker_lost" for row in product.rows(folder, "events.jsonl"))),
        "Longest stall, ms": milliseconds(max(row["loop_lag_s"] for row in product.rows(folder, "workers.jsonl"))),
        "Memory, MB": megabytes(usage.peak_bytes),
    }


def soak(folder: Path, requests: int) -> Iterator[Row]:
    tokens = 4
    with rig.metronome(folder, ttft_ms=20, gap_ms=10) as host:
        usage = product.run(folder, host, product.fixed(64, tokens, users=200, requests=requests))
    replies = truth.read_replies(folder, tokens)
    start_s, end_s = replies[0].arrived_s, replies[-1].arrived_s
    loaded = [sample.memory_bytes for sample in usage.samples if start_s <= sample.t_s <= end_s]
    for number, pid in enumerate(sorted(loaded[-1]), 1):
        sizes = [memory_bytes[pid] for memory_bytes in loaded if pid in memory_bytes]
        yield {
            "Process": f"{number}, in order of starting",
            "Time, s": f"{end_s - start_s:.0f}",
            "Memory, MB": megabytes(max(sizes)),
            "Growth after the first tenth": f"{truth.growth(sizes):.1%}",
        }
    report = rig.run([product.LLMLOAD, "report", "run"], folder, log="report.log")
    if report.exit_code:
        raise rig.Failed(f"the report ended with exit code {report.exit_code}; see {folder / 'report.log'}")
    yield {
        "Process": f"`llmload report` on {product.cell(folder)['requests']['ok']:,} requests",
        "Time, s": f"{report.wall_s:.1f}",
        "Memory, MB": megabytes(report.peak_bytes),
    }
