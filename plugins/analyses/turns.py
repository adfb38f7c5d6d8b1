"""How figures change as conversations grow, how long reasoning takes, and how long an agent's whole task does."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from llmload.hooks import (
    STATS,
    CellData,
    Chart,
    Column,
    Columns,
    Declaration,
    Metric,
    Section,
    Series,
    Slice,
    distribution,
    hookimpl,
)

from .common import Row, by_subagent, stats_table, table_of
from .reply_cache import replies_tell_hits
from .tasks import task_figures, tasks_s

_METRICS = (
    Metric("input_tokens", "tokens", None, "Input tokens", STATS, sources=("input_tokens",)),
    Metric("output_tokens", "tokens", None, "Output tokens", STATS, sources=("output_tokens",)),
    Metric("reasoning_s", "s", "lower", "Reasoning", STATS, sources=("ttft_s", "answer_s", "e2e_s", "load")),
    Metric("answering_s", "s", "lower", "Answering", STATS, sources=("answer_s", "e2e_s", "load")),
    Metric("task_s", "s", "lower", "Whole task", STATS, headline=("task_s.p50",), sources=("elapsed_s", "load")),
)
_INPUT, _CACHED, _TTFT = Column("Input mean", "tokens"), Column("Cached", "share"), Column("TTFT p50", "s")
_MOST_ROWS = 60


@hookimpl
def declare() -> Declaration:
    return Declaration(metrics=_METRICS, tab="Tokens")


@hookimpl
def measure(data: Slice) -> Mapping[str, float | None]:
    ok = data.requests.where(data.requests["status"] == "ok")
    reasoning_s = _reasoning_s(ok)
    # A task's turns may go to several replicas, or fall in several time windows.
    holds_whole_tasks = "tags.task" in data.requests.names and data.scope.kind not in ("replica", "window")
    whole_s, unfinished_s = tasks_s(data.requests) if holds_whole_tasks else (np.zeros(0), np.zeros(0))
    return {
        **distribution("input_tokens", ok["input_tokens"]),
        **distribution("output_tokens", ok["output_tokens"]),
        **distribution("reasoning_s", reasoning_s),
        **distribution("answering_s", ok["e2e_s"] - ok["answer_s"] if len(reasoning_s) else ()),
        **task_figures(whole_s, unfinished_s),
    }


def _reasoning_s(ok: Columns) -> NDArray[np.float64]:
    """From the first token to the first of the answer, or to the end if none came. Empty if no reply reasoned."""
    seconds = ok.compute(lambda rows: np.fmin(rows["answer_s"], rows["e2e_s"]) - rows["ttft_s"])
    return seconds if (seconds > 0).any() else np.zeros(0)


@hookimpl
def analyse_cell(cell: CellData) -> Section | None:
    figures, requests = cell.measured.metrics, cell.measured.requests
    if not (shown := [metric for metric in _METRICS if figures[f"{metric.name}.min"] is not None]):
        return None
    note = ""
    if "tags.task" in requests.names:
        whole, unfinished = map(len, tasks_s(requests))
        note = f"Tasks that ran whole: {whole:,}. Still going at the end, and counted as lower bounds: {unfinished:,}."
        if unfinished and figures["task_s.p50"] is None:
            note += " Too few ended for a median: run for longer."
    lengths_only = not note and figures["reasoning_s.mean"] is None
    tables = [stats_table("Lengths and times", shown, figures, note, detail=lengths_only)]

    # The turns of a follow-up cell are its rounds, which have tables of their own.
    conversations = requests.where(
        lambda rows: (rows["status"] != "error") & np.isnan(rows["round"]) & ~by_subagent(rows)
    )
    groups, has_hits = conversations.groups("workload"), replies_tell_hits(cell)
    by_turn = {name: _by_turn(group, has_hits) for name, group in groups if group["turn"].max() > 1}
    if not by_turn:
        return Section("Turns", tables)
    rows = [{Column("Workload"): name} | row for name, turns in by_turn.items() for row in turns.values()]
    tables.append(table_of("By turn", rows, detail=True, export="turns"))
    charts = []
    for title, y in {"TTFT": _TTFT, "Input length": _INPUT, "Cached share": _CACHED}.items():
        series = [Series(name, list(turns), [row[y] for row in turns.values()]) for name, turns in by_turn.items()]
        if any(value is not None for line in series for value in line.y):
            charts.append(Chart(f"{title} by turn", "line", Column("Turn"), y, series))
    return Section("Turns", tables, charts)


def _by_turn(requests: Columns, has_hits: bool) -> dict[int, Row]:
    """A row for each turn; in long conversations for several together, under the first of them."""
    width = math.ceil(requests["turn"].max() / _MOST_ROWS)
    firsts = requests.compute(lambda batch: (batch["turn"] - 1) // width * width + 1)
    reported = has_hits and np.isfinite(requests["cached_tokens"]).any()
    rows = {}
    for first in np.unique(firsts).tolist():
        group = requests.where(firsts == first)
        ok = group.where(group["status"] == "ok")
        waits_s = group["elapsed_s"][np.isnan(group["ttft_s"]) & (group["status"] == "cut")]
        ttft = distribution("", group["ttft_s"], at_least=waits_s)
        prompt = np.nansum(ok["input_tokens"])
        rows[first] = {
            Column("Turn", numeric=True): str(first) if width == 1 else f"{first}-{first + width - 1}",
            Column("Requests"): len(group),
            _INPUT: distribution("", ok["input_tokens"])[".mean"],
            _CACHED: np.nansum(ok["cached_tokens"]) / prompt if reported and prompt else None,
            _TTFT: ttft[".p50"],
            Column("TTFT p99", "s"): ttft[".p99"],
            Column("Reasoning p50", "s"): distribution("", _reasoning_s(ok))[".p50"],
            Column("E2E p50", "s"): distribution("", ok["e2e_s"])[".p50"],
        }
    return rows
