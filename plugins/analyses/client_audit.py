"""Whether the load generator kept up, and which figures are off if it did not.

Tokens carry the kernel's stamp, so a busy client does no harm until it sends late, or reads so late that stamps merge.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from llmload.hooks import (
    STATS,
    CellData,
    CellSettings,
    Column,
    Columns,
    Declaration,
    Doubt,
    Metric,
    Section,
    Slice,
    Table,
    counted,
    distribution,
    hookimpl,
    quantity,
)

from .common import by_subagent

_METRICS = (
    Metric("client.cpu_share", "share", "lower", "Client CPU, busiest worker", sources=()),
    Metric("client.loop_lag_s", "s", "lower", "Client loop lag, worst", sources=()),
    Metric("client.send_lag_s", "s", "lower", "Send lag", STATS, sources=()),
    Metric("client.merged_share", "share", "lower", "Merged gaps", sources=()),
    Metric("client.late_first_share", "share", "lower", "Late first reads", sources=()),
)
_BUSY_SHARE, _EASY_SHARE = 0.85, 0.5  # of a core
_SLOW_LOOP_S = 0.02  # on average
_RARE = 0.01  # a smaller share can't move a p99
_NO_FLUKE = 3  # late first reads, on a client that is not busy
_NOTICEABLE_S, _NOTICEABLE_SHARE = 0.005, 0.05


class _WorkerUse:
    def __init__(self, rows: Columns) -> None:
        span_s = max(rows["span_s"].sum(), 1)  # a sliver of a second can hold any share of CPU
        self.cpu_share: float = rows["cpu_s"].sum() / span_s
        self.mean_lag_s: float = rows["mean_loop_lag_s"] @ rows["span_s"] / span_s
        self.stall_s = float(np.median(rows["loop_lag_s"]))  # the worst lag of a typical second
        self.is_busy = self.cpu_share >= _BUSY_SHARE or self.mean_lag_s >= _SLOW_LOOP_S


@hookimpl
def declare() -> Declaration:
    reads = ("ttft_s", "itl_s", "itl_merged_share")
    return Declaration(metrics=_METRICS, reads=reads, findings=("client_bound", "merged_reads"), tab="Client")


@hookimpl
def measure(data: Slice) -> Mapping[str, float | None]:
    if data.scope.is_traffic_share:
        return {}
    return {
        "client.cpu_share": max((use.cpu_share for use in _uses(data)), default=None),
        "client.loop_lag_s": max(data.workers["loop_lag_s"], default=None),
        **distribution("client.send_lag_s", _own_lag_s(data.requests)),
        "client.merged_share": data.gaps.merged_share,
        "client.late_first_share": _late_first_share(data.requests),
    }


def _uses(data: Slice) -> list[_WorkerUse]:
    return [_WorkerUse(rows) for _, rows in data.workers.groups("worker")]


def _own_lag_s(requests: Columns) -> NDArray[np.float64]:
    """Waiting under max_in_flight, or for a far server to accept a connection, is not the client's fault."""
    sent = requests.where(requests["status"] != "error")
    return sent.compute(lambda rows: np.maximum(rows["lag_s"] - rows["held_s"] - rows["connect_s"], 0))


def _late_first_share(requests: Columns) -> float | None:
    doubtful = requests["ttft_doubtful"][np.isfinite(requests["ttft_s"])]
    return float(doubtful.mean()) if len(doubtful) else None


@hookimpl
def doubt(cell: CellData) -> Iterator[Doubt]:
    """The faults all get one kind and one text, so that they make one finding."""
    data = cell.measured
    if not len(data.requests) or not data.window_s:
        return
    busy = [use for use in _uses(data) if use.is_busy]
    stall_s = max((use.stall_s for use in busy), default=0.0)
    late_sends = list(_late_sends(data, bool(busy)))
    if not (faults := [*late_sends, *_late_reads(cell, stall_s), *_merges(data, bool(busy))]):
        return
    causes = "; ".join(fault.text for fault in faults)
    if late_sends or busy:
        kind, text = "client_bound", f"The client distorted this cell: {causes}. {_advice(data)}"
    else:
        kind = "merged_reads"
        text = (
            f"{causes}. The client was not busy, so something else held it up now and then,"
            " such as other work on its machine."
        )
    for fault in faults:
        yield replace(fault, kind=kind, text=text, transient=True)


@hookimpl
def analyse_cell(cell: CellData) -> Section | None:
    data = cell.measured
    if not len(data.requests) or not data.window_s:
        return None
    return Section("Client", [_asked(data), _by_worker(cell)])


def _late_sends(data: Slice, busy: bool) -> Iterator[Doubt]:
    users, lag_s = len(np.unique(data.overlapping["user"])), _own_lag_s(data.requests)
    if not len(lag_s):
        return
    if data.closed_loop:
        lost = lag_s.sum() / (users * data.window_s or math.inf)
        # The median, so that one hiccup in a short cell is not taken for the client's pace.
        if lost > _NOTICEABLE_SHARE and (busy or np.median(lag_s) > _SLOW_LOOP_S):
            text = f"users spent {quantity(min(lost, 1), 'share')} of their time waiting for it to send"
            yield Doubt("client_bound", f"{text}, so the load fell short", ["load"])
    else:
        late_s = float(np.percentile(lag_s, 90 if busy else 50))
        if late_s > max(0.05, (data.metrics["ttft_s.p50"] or 0) / 10):
            text = f"{'a tenth' if busy else 'half'} of the requests left {quantity(late_s, 's')} or more late"
            yield Doubt("client_bound", f"{text}, so the server did not get the load that was asked for", ["load"])


def _late_reads(cell: CellData, stall_s: float) -> Iterator[Doubt]:
    """A late stamp is off by up to a stall."""
    data = cell.measured
    share, gap_s = data.metrics["client.late_first_share"] or 0, data.metrics["itl_s.p50"] or 0
    about: tuple[str, ...] = ()
    if cell.clock != "kernel" or CellSettings.read(data.settings).target.client == "openai":
        text = f"it has no kernel timestamps, and read tokens up to {quantity(stall_s, 's')} late"
        all_late = True
        about = ("gaps",) if stall_s > _NOTICEABLE_SHARE * gap_s else ()
    elif share > _RARE and (stall_s or data.requests["ttft_doubtful"].sum() >= _NO_FLUKE):
        stall_s = max(stall_s, data.metrics["itl_s.mean"] or 0)  # such a token has the stamp of a later one
        text = f"{quantity(share, 'share')} of first tokens were read late, by about {quantity(stall_s, 's')}"
        all_late = False
    else:
        return
    if stall_s > _NOTICEABLE_S:
        yield Doubt("merged_reads", text, about, partial(_bounds_of_late_reads, stall_s, all_late))


def _bounds_of_late_reads(
    stall_s: float, all_late: bool, requests: Columns
) -> dict[str, tuple[NDArray[np.float64], NDArray[np.float64]]]:
    """Unless all tokens were read late, only the first ones that are marked were."""
    first_s, last_s = np.where(requests["ttft_doubtful"] | all_late, stall_s, 0.0), stall_s if all_late else 0.0
    late_s = {"ttft_s": first_s, "answer_s": first_s, "e2e_s": last_s, "elapsed_s": last_s}
    bounds = {name: (requests[name] - late, requests[name]) for name, late in late_s.items()}
    tpot_s, decode_s = requests["tpot_s"], requests["elapsed_s"] - requests["ttft_s"]
    bounds["tpot_s"] = tpot_s * (1 - last_s / decode_s), tpot_s * (1 + first_s / decode_s)
    return bounds


def _merges(data: Slice, busy: bool) -> Iterator[Doubt]:
    share = data.metrics["itl_merged_share"] or 0
    mean_s, p50_s, p99_s = (data.metrics[f"itl_s.{stat}"] or 0 for stat in ("mean", "p50", "p99"))
    # A merge doubles a gap, so a few of them did no harm if the p99 shows no such gap.
    shows = share > 10 * _RARE or (share > _RARE and p99_s > 1.5 * p50_s)
    # Tokens that come faster than the reader looks always merge, and are then off by no more than its pace.
    if shows and (busy or mean_s > _NOTICEABLE_S):
        text = f"{quantity(share, 'share')} of the gaps between tokens merged while unread"
        yield Doubt("merged_reads", text, ["gaps"])


def _advice(data: Slice) -> str:
    shares = [use.cpu_share for use in _uses(data)] or [0.0]
    processes = max(len(shares) + 1, math.ceil(sum(shares) / _EASY_SHARE))
    busiest = f"Its busiest process used {quantity(max(shares), 'share')} of a core"
    if max(shares) >= _BUSY_SHARE:
        return f"{busiest}: run it with --processes {processes} or more, with a free core for each."
    return f"{busiest}, so it may be short of cores: free some, or run it with --processes {processes} where there are."


def _asked(data: Slice) -> Table:
    load, requests = CellSettings.read(data.settings).load, data.requests
    rows: list[list[float | str | None]] = []
    if load.users:
        rows.append(["Users", load.users, len(np.unique(data.overlapping["user"]))])
    if load.rate and math.isfinite(load.rate):
        begun = requests.where(lambda rows: (rows["turn"] == 1) & (rows["elapsed_s"] > 0) & ~by_subagent(rows))
        begun_s = begun["start_s"]
        length_s = data.window_s if load.duration or len(begun_s) < 2 else np.ptp(begun_s) / (1 - 1 / len(begun_s))
        rows.append(["Conversations started a second", load.rate, len(begun_s) / length_s])
    if load.requests:
        rows.append(["Requests", load.requests, len(requests)])
    rows.append(["Mean requests in flight", None, data.metrics["concurrency"]])
    note = ""
    if held := int(np.count_nonzero(requests["held_s"])):
        longest = quantity(requests["held_s"].max(), "s")
        note = f"{counted(held, 'request')} waited under max_in_flight, for up to {longest}."
    return Table("Load", [Column("Load"), Column("Asked"), Column("Achieved")], rows, note, detail=not held)


def _by_worker(cell: CellData) -> Table:
    columns = [Column("Worker"), Column("Users"), Column("Requests"), Column("CPU", "share")]
    columns += [Column("Mean loop lag", "s"), Column("Worst loop lag", "s"), Column("Send lag p99", "s")]
    columns += [Column("Merged gaps", "share"), Column("Late first reads", "share"), Column("Memory", "bytes")]
    data, rows = cell.measured, []
    for worker, health in data.workers.groups("worker"):
        sent, use = data.requests.where(data.requests["worker"] == worker), _WorkerUse(health)
        traffic = cell.traffic.where((cell.traffic["worker"] == worker) & (cell.traffic["phase"] == "measure"))
        merged = traffic["merged_gaps"].sum() / traffic["gaps"].sum()
        load = [worker, health["users"].max(), len(sent), use.cpu_share]
        lags = [use.mean_lag_s, health["loop_lag_s"].max(), distribution("lag_s", _own_lag_s(sent))["lag_s.p99"]]
        rows.append([*load, *lags, merged, _late_first_share(sent), health["memory_bytes"].max()])
    return Table("By worker", columns, rows, detail=True)
