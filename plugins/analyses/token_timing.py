"""How long tokens took: the first, the gaps between them, and the whole reply."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from llmload.hooks import (
    STATS,
    CellData,
    Chart,
    Column,
    Columns,
    Declaration,
    Finding,
    GapHistogram,
    Mark,
    Metric,
    Section,
    Series,
    Slice,
    counted,
    distribution,
    hookimpl,
    quantity,
)

from .common import Floats, Lead, ended_s, finite, stats_table, timeline

_DISTRIBUTIONS = (
    Metric("ttft_s", "s", "lower", "TTFT", STATS, ("ttft_s.p50", "ttft_s.p99"), sources=("ttft_s",)),
    Metric("answer_s", "s", "lower", "Time to answer", STATS, sources=("answer_s",)),
    Metric("tpot_s", "s", "lower", "TPOT", STATS, ("tpot_s.p50",), sources=("tpot_s",)),
    Metric("itl_s", "s", "lower", "ITL", STATS, sources=("gaps",)),
    Metric("e2e_s", "s", "lower", "E2E", STATS, sources=("e2e_s",)),
    Metric("decode_tok_s", "tok/s", "higher", "Decode speed", STATS, sources=("tpot_s",)),
)
_SHARES = (
    Metric("unanswered_share", "share", "lower", "Replies with only reasoning", sources=()),
    Metric("itl_merged_share", "share", "lower", "Merged gaps behind ITL", sources=()),
)
_HARMLESS_MERGES = 0.002  # each one doubles a gap, so near 1% they would make the p99
_HUNG_S = 1.0  # a cut request that was silent for less may only have been between two chunks
_UNSEEN_TOKENS = 8
_POINTS = 300


@hookimpl
def declare() -> Declaration:
    return Declaration(metrics=(*_DISTRIBUTIONS, *_SHARES), findings=("late_first_chunk", "no_answer"), tab="Tokens")


@hookimpl
def measure(data: Slice) -> Mapping[str, float | None]:
    requests, starved, gaps = data.requests, data.starved, _least_merged_gaps(data)
    cut, ok = (requests.where(requests["status"] == status) for status in ("cut", "ok"))
    cut = cut.where(cut["elapsed_s"] > 0)  # the others were never sent
    open_gaps_s = finite(np.append(cut["silent_s"], starved["silent_s"]))
    hung = cut.where(cut["silent_s"] >= _HUNG_S)
    unanswered = np.isnan(ok["answer_s"])[np.isfinite(ok["ttft_s"])]
    speeds = distribution("decode_tok_s", 1 / ok["tpot_s"])
    with_hung = distribution("decode_tok_s", 1 / np.append(ok["tpot_s"], hung["tpot_s"]))

    def with_waits(name: str) -> dict[str, float | None]:
        cut_s = cut["elapsed_s"][np.isnan(cut[name])]
        starved_s = np.where(np.isnan(starved[name]), starved["elapsed_s"], starved[name])
        return distribution(name, np.append(ok[name], cut[name]), at_least=np.append(cut_s, starved_s))

    return {
        **with_waits("ttft_s"),
        **with_waits("answer_s"),
        **with_waits("e2e_s"),
        **distribution("tpot_s", ok["tpot_s"], at_least=hung["tpot_s"]),
        **{path: speed and min(speed, speeds[path] or speed) for path, speed in with_hung.items()},
        **gaps.distribution("itl_s", at_least=open_gaps_s),
        "unanswered_share": float(unanswered.mean()) if len(unanswered) else None,
        "itl_merged_share": gaps.merged_share,
    }


def _least_merged_gaps(data: Slice) -> GapHistogram:
    every, watched = data.gaps.merged_share or 0, data.watched_gaps.merged_share
    return data.watched_gaps if every > _HARMLESS_MERGES and watched is not None and watched < every else data.gaps


@hookimpl
def analyse_cell(cell: CellData) -> Section | None:
    figures, measured = cell.measured.metrics, cell.measured
    reasons = bool(figures["unanswered_share"]) or figures["answer_s.mean"] != figures["ttft_s.mean"]
    shown = [m for m in _DISTRIBUTIONS if figures[f"{m.name}.mean"] is not None and (m.name != "answer_s" or reasons)]
    note = ""
    if _least_merged_gaps(measured) is not measured.gaps:
        merged, kept = quantity(measured.gaps.merged_share, "share"), counted(len(measured.watched_gaps), "gap")
        note = f"{merged} of all gaps merged while unread, so ITL comes from the {kept} of the streams read eagerly."
    tables = [stats_table("Token timing", shown, figures, note)] if shown else []
    charts = [*_timelines(cell), *_by_workload(cell)]
    return Section("Token timing", tables, charts, list(_findings(measured))) if tables or charts else None


def _has_late_first_chunk(requests: Columns) -> NDArray[np.bool_]:
    first = requests["first_chunk_tokens"]
    per_chunk = (requests["output_tokens"] - first) / (requests["chunks"] - 1)
    return np.asarray(first >= np.maximum(_UNSEEN_TOKENS, 4 * per_chunk))


def _findings(data: Slice) -> Iterator[Finding]:
    ok = data.requests.where(data.requests["status"] == "ok")
    if len(first := ok.where(_has_late_first_chunk)["first_chunk_tokens"]) > len(ok) / 10:
        text = (
            f"For {len(first):,} of {counted(len(ok), 'request')}, {first.mean():,.0f} tokens on average had been"
            " made before the first chunk came, as with hidden reasoning or a tool parser. TTFT includes them, and"
            " TPOT leaves them out."
        )
        yield Finding("late_first_chunk", "info", text)
    if share := data.metrics["unanswered_share"]:
        text = (
            f"{quantity(share, 'share')} of replies spent their whole budget on reasoning and gave no answer; answer_s"
            " leaves them out. Allow more output tokens to measure it."
        )
        yield Finding("no_answer", "warning" if share > 0.1 else "info", text)


def _timelines(cell: CellData) -> Iterator[Chart]:
    traffic, requests = cell.traffic, cell.requests
    if not len(traffic):
        return
    start_s, end_s = traffic.compute(lambda rows: _second(rows)[0]).min(), traffic["t_s"].max()
    edges = np.linspace(start_s, end_s, int(np.clip(np.rint(end_s - start_s), 1, _POINTS)) + 1)
    middles = np.round((edges[1:] + edges[:-1]) / 2, 3).tolist()
    received = _mean_sum(edges, traffic, _second, lambda rows: rows["tokens"] / np.maximum(rows["span_s"], 1e-6))
    outages = [Mark("Outage", *outage) for outage in cell.outages]
    y = Column("Received", "tok/s")
    yield timeline("Output throughput at the client", y, middles, {y.title: received}, outages, Lead.OVER_TIME)
    if traffic.where(traffic["t_s"] == end_s)["in_flight"].any():  # some have no record yet
        in_flight = _mean_sum(edges, traffic, _second, lambda rows: rows["in_flight"])
    else:
        in_flight = _mean_sum(edges, requests, _flight, lambda rows: np.ones(len(rows)))
    yield timeline("Requests in flight", Column("In flight", "requests"), middles, {"In flight": in_flight})
    timed = requests.where(np.isfinite(requests["ttft_s"]))
    steps = np.split(timed["ttft_s"], np.searchsorted(timed["start_s"], edges[1:-1]))
    p50, p99 = np.transpose([np.percentile(step, (50, 99)) if len(step) else (np.nan, np.nan) for step in steps])
    waits_s = np.full(len(middles), np.nan)
    for rows in traffic.batches():
        np.fmax.at(waits_s, np.searchsorted(edges[1:-1], rows["t_s"]), rows["longest_wait_s"])
    lines = {"p50": p50, "p99": p99, "Still waiting": waits_s}
    yield timeline("TTFT by time of sending", Column("TTFT", "s"), middles, lines, outages, Lead.OVER_TIME)


def _by_workload(cell: CellData) -> Iterator[Chart]:
    scopes = [scope for scope in cell.parts if scope.kind == "workload"]
    for name, label in {"ttft_s": "TTFT", "tpot_s": "TPOT"}.items() if len(scopes) > 1 else ():
        series = []
        for stat in ("p50", "p99"):
            paths = [scope.path(f"{name}.{stat}") for scope in scopes]
            values = [None if path in cell.void else cell.metrics.get(path) for path in paths]
            series.append(Series(stat, [scope.name for scope in scopes], values))
        yield Chart(f"{label} by workload", "bars", Column("Workload"), Column(label, "s"), series, lead=Lead.MIX)


def _second(traffic: Columns) -> tuple[Floats, Floats]:
    return traffic["t_s"] - traffic["span_s"], traffic["t_s"]


def _flight(requests: Columns) -> tuple[Floats, Floats]:
    return requests["start_s"], ended_s(requests)


def _mean_sum(
    edges: Floats, rows: Columns, span: Callable[[Columns], tuple[Floats, Floats]], level: Callable[[Columns], Floats]
) -> list[float]:
    """Between each two edges, the mean of the sum of the rows' levels, which each hold from a start to an end."""
    areas = np.zeros(len(edges) - 1)
    for batch in rows.batches():
        moments, levels = np.concatenate([edges[:1], *span(batch)]), level(batch)
        order = np.argsort(moments, kind="stable")
        total = np.concatenate([[0], levels, -levels])[order].cumsum()
        area = np.concatenate([[0], np.cumsum(total[:-1] * np.diff(moments[order]))])
        areas += np.diff(np.interp(edges, moments[order], area))
    return list((areas / np.diff(edges)).round(2).clip(0))
