"""How figures change as conversations grow, how long reasoning takes, and how long an agent's whole task does."""

from collections.abc import Iterator, Mapping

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
    Table,
    distribution,
    hookimpl,
    quantity,
)

_METRICS = (
    Metric("input_tokens", "tokens", None, "Input tokens", STATS),
    Metric("output_tokens", "tokens", None, "Output tokens", STATS),
    Metric("reasoning_s", "s", "lower", "Reasoning", STATS),
    Metric("answering_s", "s", "lower", "Answering", STATS),
    Metric("task_s", "s", "lower", "Whole task", STATS, headline=("task_s.p50",)),
)
_COLUMNS = (
    Column("Requests"),
    Column("Input mean", "tokens"),
    Column("Cached", "share"),
    Column("TTFT p50", "s"),
    Column("TTFT p99", "s"),
    Column("Reasoning p50", "s"),
    Column("E2E p50", "s"),
)
_MOST_ROWS = 60


@hookimpl
def declare() -> Declaration:
    return Declaration(metrics=_METRICS, tab="Tokens")


@hookimpl
def measure(data: Slice) -> Mapping[str, float | None]:
    ok = data.requests.where(data.requests["status"] == "ok")
    reasoning_s = _reasoning_s(ok)
    whole_s, unfinished_s = _tasks_s(data.requests) if _holds_whole_tasks(data) else (np.zeros(0), np.zeros(0))
    return {
        **distribution("input_tokens", ok["input_tokens"]),
        **distribution("output_tokens", ok["output_tokens"]),
        **distribution("reasoning_s", reasoning_s),
        **distribution("answering_s", ok["e2e_s"] - ok["answer_s"] if len(reasoning_s) else ()),
        # Lower bounds alone would read as task times, and pass a threshold.
        **distribution("task_s", whole_s, at_least=unfinished_s if len(whole_s) else ()),
    }


def _holds_whole_tasks(data: Slice) -> bool:
    """A task's turns may go to several replicas, or fall in several time windows."""
    return "tags.task" in data.requests.names and not data.scope.startswith(("replica.", "window."))


def _reasoning_s(ok: Columns) -> NDArray[np.float64]:
    """From the first token to the first of the answer, or to the end if none came. Empty if no reply reasoned."""
    seconds: NDArray[np.float64] = np.fmin(ok["answer_s"], ok["e2e_s"]) - ok["ttft_s"]
    return seconds if (seconds > 0).any() else seconds[:0]


def _tasks_s(requests: Columns) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """From a task's first send to its last token, tools included; and the time so far of tasks that did not end."""
    numbers = requests.codes("tags.task")[1]
    turns = requests.where(numbers >= 0)
    key = turns.codes("conversation")[1] * len(turns) + numbers[numbers >= 0]
    tasks, task = np.unique(key, return_inverse=True)
    start_s, end_s = np.full(len(tasks), np.inf), np.zeros(len(tasks))
    np.minimum.at(start_s, task, turns["start_s"])
    np.maximum.at(end_s, task, turns["start_s"] + turns["elapsed_s"])

    def has(turn: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.bincount(task, turn, len(tasks)) > 0

    sound = has(turns["tags.step"] == 1) & ~has(turns["status"] == "error")
    ended = has((turns["tags.task_end"] == 1) & (turns["status"] == "ok"))
    return (end_s - start_s)[sound & ended], (end_s - start_s)[sound & ~ended]


@hookimpl
def analyse_cell(cell: CellData) -> Section | None:
    figures, requests = cell.measured.metrics, cell.measured.requests
    rows = [
        [
            metric.label,
            *(quantity(figures[f"{metric.name}.{stat}"], "s" if metric.unit == "s" else "") for stat in STATS),
        ]
        for metric in _METRICS
        if figures[f"{metric.name}.mean"] is not None
    ]
    if not rows:
        return None
    note = ""
    if "tags.task" in requests.names:
        whole, unfinished = map(len, _tasks_s(requests))
        note = f"Tasks that ran whole: {whole:,}. Still going at the end, and counted as lower bounds: {unfinished:,}."
    lengths_only = not note and figures["reasoning_s.mean"] is None
    tables = [Table("Lengths and times", [Column("Figure"), *map(Column, STATS)], rows, note, detail=lengths_only)]

    # The turns of a follow-up cell are its rounds, which have tables of their own.
    talk = requests.where((requests["status"] != "error") & np.isnan(requests["round"]))
    by_turn = {name: list(_by_turn(group)) for name, group in talk.groups("workload") if group["turn"].max() > 1}
    if not by_turn:
        return Section("Turns", tables)
    body = [[name, label, *row] for name, turns in by_turn.items() for label, _, row in turns]
    tables.append(Table("By turn", [Column("Workload"), Column("Turn"), *_COLUMNS], body, detail=True, export="turns"))
    charts = []
    for place, title in ((3, "TTFT"), (1, "Input length"), (2, "Cached share")):
        series = [Series(name, [t[1] for t in turns], [t[2][place] for t in turns]) for name, turns in by_turn.items()]
        if any(value is not None for line in series for value in line.y):
            charts.append(Chart(f"{title} by turn", "line", Column("Turn"), _COLUMNS[place], series))
    return Section("Turns", tables, charts)


def _by_turn(requests: Columns) -> Iterator[tuple[str, int, list[float | None]]]:
    """The label, first turn and `_COLUMNS` of each turn, or of several together in long conversations."""
    turn = requests["turn"]
    width = -(-int(turn.max()) // _MOST_ROWS)
    firsts = (turn - 1) // width * width + 1
    reported = np.isfinite(requests["cached_tokens"]).any()  # some servers leave it out when it is 0
    for first in np.unique(firsts).tolist():
        group = requests.where(firsts == first)
        ok = group.where(group["status"] == "ok")
        waits_s = group["elapsed_s"][np.isnan(group["ttft_s"]) & (group["status"] == "cut")]
        ttft = distribution("", group["ttft_s"], at_least=waits_s)
        prompt = np.nansum(ok["input_tokens"])
        figures = [
            len(group),
            distribution("", ok["input_tokens"])[".mean"],
            np.nansum(ok["cached_tokens"]) / prompt if reported and prompt else None,
            ttft[".p50"],
            ttft[".p99"],
            distribution("", _reasoning_s(ok))[".p50"],
            distribution("", ok["e2e_s"])[".p50"],
        ]
        yield str(first) if width == 1 else f"{first}-{first + width - 1}", first, figures
