"""What a developer feels of an agent: the wait after a tool, the wait after a pause, and what pauses cost the cache."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmload.hooks import (
    STATS,
    CellData,
    CellSettings,
    Chart,
    Column,
    Columns,
    Declaration,
    Finding,
    Metric,
    Section,
    Series,
    Slice,
    Table,
    counted,
    distribution,
    hookimpl,
    quantity,
)

from .common import by_subagent, ended_s, previous_rows, stats_table
from .reply_cache import replies_tell_hits

_AFTER_TOOL, _AFTER_PERSON = "wait_after_tool_s", "wait_after_person_s"
_METRICS = (
    Metric(_AFTER_TOOL, "s", "lower", "Wait after a tool", STATS, sources=("ttft_s",)),
    Metric(_AFTER_PERSON, "s", "lower", "Wait after a person", STATS, sources=("ttft_s",)),
)
_SHORTEST_S = {"under 1 s": 0, "1-10 s": 1, "10-60 s": 10, "1-5 min": 60, "5-30 min": 300, "over 30 min": 1800}
_FINDINGS = ("lost_in_pauses", "load_still_growing")
_PAUSE, _CACHED = Column("Pause"), Column("Cached", "share")
_FEWEST_REQUESTS = 5  # on each side of a comparison
_NOTICEABLE_SHARE = 0.2


class _AfterPause(NamedTuple):
    label: str
    requests: int
    cached_share: float | None
    ttft_p50_s: float | None
    ttft_p90_s: float | None


class _Tally:
    """Of the requests after pauses of one length."""

    def __init__(self) -> None:
        self.prompt_tokens = self.cached_tokens = 0.0
        self.ttft_s: list[NDArray[np.float64]] = []
        self.unanswered_s: list[NDArray[np.float64]] = []

    def add(self, requests: Columns) -> None:
        ok = requests.where(requests["status"] == "ok")
        self.prompt_tokens += float(np.nansum(ok["input_tokens"]))
        self.cached_tokens += float(np.nansum(ok["cached_tokens"]))
        self.ttft_s.append(requests["ttft_s"])
        self.unanswered_s.append(_unanswered_s(requests))


@hookimpl
def declare() -> Declaration:
    return Declaration(metrics=_METRICS, findings=_FINDINGS, tab="Tokens")


@hookimpl
def measure(data: Slice) -> Mapping[str, float | None]:
    figures: dict[str, float | None] = {}
    sent = data.requests.where(_was_tried)
    starved = data.starved
    for name, follows in {_AFTER_TOOL: _follows_tool, _AFTER_PERSON: _follows_person}.items():
        own, waiting = sent.where(follows), starved.where(follows)
        at_least = np.append(_unanswered_s(own), np.fmin(waiting["ttft_s"], waiting["elapsed_s"]))
        figures |= distribution(name, own["ttft_s"], at_least=at_least)
    return figures


def _was_tried(requests: Columns) -> NDArray[np.bool_]:
    return np.asarray((requests["status"] != "error") & (requests["elapsed_s"] > 0))


def _follows_person(requests: Columns) -> NDArray[np.bool_]:
    return np.asarray((requests["tags.step"] == 1) & ~by_subagent(requests))


def _follows_tool(requests: Columns) -> NDArray[np.bool_]:
    """A sub-agent is itself a tool, and never waits for a person."""
    steps = requests["tags.step"]
    later = steps > 1 if steps.dtype.kind == "f" else np.zeros(len(requests), np.bool_)  # a plugin's tag may be text
    return np.asarray(later | by_subagent(requests))


def _unanswered_s(requests: Columns) -> NDArray[np.float64]:
    return requests.where(np.isnan(requests["ttft_s"]))["elapsed_s"]


@hookimpl
def analyse_cell(cell: CellData) -> Section:
    figures = cell.measured.metrics
    if not (shown := [metric for metric in _METRICS if figures[f"{metric.name}.mean"] is not None]):
        return Section("Agents", unchecked=dict.fromkeys(_FINDINGS, "play agents, such as coding or sessions"))
    note = "Each is the time to the first token. The first request of a session counts as after a person."
    tables = [stats_table("What a developer waits for", shown, figures, note)]
    charts, unchecked = [], {}
    rows = list(_by_pause(cell.requests, is_cache_known=replies_tell_hits(cell)))
    if rows:
        columns = [_PAUSE, Column("Requests"), _CACHED, Column("TTFT p50", "s"), Column("TTFT p90", "s")]
        note = "A pause runs from a conversation's last token to its next request. Compacted prompts are left out."
        tables.append(Table("By the pause before a request", columns, rows, note, export="pauses"))
    if known := [row for row in rows if row.cached_share is not None]:
        series = Series("Cached", [row.label for row in known], [row.cached_share for row in known])
        charts.append(Chart("Cached share by the length of the pause", "bars", _PAUSE, _CACHED, [series]))
    comparable = [row for row in known if row.requests >= _FEWEST_REQUESTS]
    if len(comparable) < 2:
        unchecked["lost_in_pauses"] = "run for longer, on a server that reports each request's cached tokens"
    return Section("Agents", tables, charts, [*_lost_in_pauses(comparable), *_still_growing(cell)], unchecked)


def _by_pause(requests: Columns, is_cache_known: bool) -> Iterator[_AfterPause]:
    tallies = [_Tally() for _ in _SHORTEST_S]
    for batch in requests.batches(by_user=True):
        places = _kinds_of_pause(batch)
        for place, tally in enumerate(tallies):
            tally.add(batch.where(places == place))
    for label, tally in zip(_SHORTEST_S, tallies, strict=True):
        if len(ttft_s := np.concatenate(tally.ttft_s)):
            waits = distribution("", ttft_s, at_least=np.concatenate(tally.unanswered_s))
            share = tally.cached_tokens / tally.prompt_tokens if is_cache_known and tally.prompt_tokens else None
            yield _AfterPause(label, len(ttft_s), share, waits[".p50"], waits[".p90"])


def _kinds_of_pause(requests: Columns) -> NDArray[np.intp]:
    """The place in `_SHORTEST_S` of the pause before each request; -1 for one that does not count."""
    before, has_before = previous_rows(requests)
    pauses_s = requests["start_s"] - ended_s(before)
    shrank = requests["input_tokens"] < before["input_tokens"] / 2
    counts = has_before & (before["status"] == "ok") & ~shrank & (_follows_tool(requests) | _follows_person(requests))
    counts &= (requests["phase"] == "measure") & _was_tried(requests)
    return np.where(counts, np.digitize(np.maximum(pauses_s, 0), list(_SHORTEST_S.values())) - 1, -1)


def _still_growing(cell: CellData) -> Iterator[Finding]:
    """An open loop starts with no session, and has its whole load only once the first sessions have ended."""
    data, requests = cell.measured, cell.requests
    if data.closed_loop or not CellSettings.read(data.settings).load.duration or not data.spans:
        return
    third_s, (start_s, end_s) = data.window_s / 3, data.spans[0]
    oldest_s, late, too_old = start_s + third_s - requests["start_s"].min(), 0, 0
    for batch in requests.batches(by_user=True):
        sent_s, (names, users) = batch["start_s"], batch.codes("user")
        began_s = np.full(len(names), np.inf)
        np.minimum.at(began_s, users, sent_s)
        ages_s = (sent_s - began_s[users])[(sent_s > end_s - third_s) & (batch["phase"] == "measure")]
        late, too_old = late + len(ages_s), too_old + int(np.sum(ages_s > oldest_s))
    if too_old >= max(_FEWEST_REQUESTS, _NOTICEABLE_SHARE * late):
        text = (
            f"In the last third of the measured window, {quantity(too_old / late, 'share')} of the"
            " requests came from sessions older than any in its first third, so the load was still growing and the"
            " figures are too good for this rate. Lengthen load.warmup, or use load.users and start: steady."
        )
        yield Finding("load_still_growing", "warning", text)


def _lost_in_pauses(rows: list[_AfterPause]) -> Iterator[Finding]:
    worst = min(rows[1:], key=lambda row: row.cached_share or 0, default=None)
    if worst and (rows[0].cached_share or 0) - (worst.cached_share or 0) >= _NOTICEABLE_SHARE:
        short = rows[0]
        text = (
            f"After pauses of {worst.label} ({counted(worst.requests, 'request')}), the cache served"
            f" {quantity(worst.cached_share, 'share')} of the prompt and the median wait was"
            f" {quantity(worst.ttft_p50_s, 's')}; after pauses of {short.label},"
            f" {quantity(short.cached_share, 'share')} and {quantity(short.ttft_p50_s, 's')}. Either the cache dropped"
            " those histories, which a larger one would cure, or the agent rewrote them."
        )
        yield Finding("lost_in_pauses", "info", text)
