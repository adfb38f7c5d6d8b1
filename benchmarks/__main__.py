"""python -m benchmarks PART: runs one part and prints its table."""

import argparse
import resource
import sys
import time
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path

from benchmarks import agents, agreement, cache_curve, footprint, pacing, prediction, rig, soak, streams, week
from benchmarks.clients import CLIENTS
from benchmarks.table import MISSED, Row, markdown


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parts = parser.add_subparsers(required=True, metavar="PART")

    def add(name: str, part: Callable[..., Iterator[Row]], text: str) -> argparse.ArgumentParser:
        options = parts.add_parser(name, help=text, description=text)
        options.add_argument("--folder", type=Path, default=Path("results", f"benchmark-{name}-{time.time():.0f}"))
        options.set_defaults(part=part)
        return options

    options = add("streams", streams.side_by_side, "llmload and its peers against the server's own times")
    options.add_argument("--load", choices=streams.LOADS, default="1000")
    options.add_argument("--clients", choices=CLIENTS, nargs="+", default=list(CLIENTS))
    options.add_argument("--requests", type=int, help="in place of the load's own number")
    add("startup", pacing.startup, "the time to the first request, and of --help")
    options = add("release", pacing.release, "how close together a round's requests arrive")
    options.add_argument("--against", metavar="COMMIT", help="installs that commit, and measures it side by side")
    add("rate", pacing.rate, "how closely an open loop keeps its schedule")
    add("growth", footprint.growth, "CPU and memory at ten times the users, and ten times the history")
    add("heartbeat", footprint.heartbeat, "workers' longest stall while 500 long histories are made")
    add("sessions", agents.sessions, "200 recorded sessions with contexts of 100K tokens, in one process")
    options = add("apis", agents.apis, "CPU per token through chat, Messages and Responses")
    options.add_argument("--runs", type=int, default=3)
    add("predict", prediction.hour, "the time and memory that predicting an hour of 40 agents takes")
    add("real-time", prediction.real_time, "predictions against real-time runs on the simulator")
    options = add("published", prediction.published, "fits against published runs on GPUs")
    options.add_argument("--samples", type=Path, required=True, help="the folder of the three files")
    options = add("calibrated", prediction.calibrated, "calibrate, fit and predict against a real server")
    options.add_argument("--host", required=True)
    options = add("soak", footprint.soak, "memory over a long run, and the cost of its report")
    options.add_argument("--requests", type=int, default=1_000_000)
    options = add("faults", soak.with_faults, "a soak with the web UI open and three faults: memory, and the report")
    options.add_argument("--minutes", type=float, default=60, help="at least 3 (default: %(default)s)")
    add("week", week.week, "the size of a made-up week's run folder, and the cost of its report")
    add("prefixes", cache_curve.cost, "the CPU and the bytes that recording prefixes takes")
    options = add("curve", cache_curve.on_simulator, "the cache curve against the simulator at other cache sizes")
    options.add_argument("--workloads", choices=cache_curve.WORKLOADS, nargs="+", default=list(cache_curve.WORKLOADS))
    options.add_argument("--tiers", choices=("GPU", "RAM"), nargs="+", default=["GPU", "RAM"])
    options = add("real-curve", cache_curve.on_server, "the cache curve against `tests/vllm-cpu/serve --offload`")
    options.add_argument("--host", required=True)
    options = add("agreement", agreement.agreement, "llmload and vllm bench serve in turns on a real server")
    options.add_argument("--host", required=True)
    options.add_argument("--tokenizer", required=True, help="the served model's name on the hub, or its folder")
    options.add_argument("--runs", type=int, default=5)
    return parser


def main() -> int:
    flags = vars(_parser().parse_args())
    if rig.CLIENT_CORE == rig.SERVER_CORE:
        sys.exit("The benchmarks need two cores: one for the client, and one for the server.")
    if flags["folder"].exists():
        sys.exit(f"{flags['folder']} exists already. Give --folder a new name.")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # not every client raises its own
    try:
        rows = list(flags.pop("part")(**flags))
    except rig.Failed as failure:
        sys.exit(f"Not measured: {failure}")
    print("\n\n".join(markdown(list(table)) for _, table in groupby(rows, lambda row: next(iter(row)))))
    return 1 if any(row.get("Target") == MISSED for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
