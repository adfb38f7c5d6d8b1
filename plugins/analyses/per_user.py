"""Every user's own speed: who was slowest, how fair it was, and whether users fell into two groups."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmload.hooks import (
    STATS,
    CellData,
    CellReport,
    Chart,
    Column,
    Columns,
    Declaration,
    Finding,
    Mark,
    Metric,
    RunData,
    Section,
    Series,
    Slice,
    Table,
    counted,
    distribution,
    hookimpl,
    quantity,
)

from .common import Lead, cell_label, finite, table_of

_GAP = 1.25  # between neighbouring speeds
_SMALLEST_GROUP = 2
_CLEAREST = 1.5  # how much wider the gap between the groups is than any inside one, in logarithms
_WIDEST_GROUP = 2  # its fastest over its slowest
_EVERYONE = "all users"
_SPEED = Column("Speed", "tok/s")
_MOST_STRIPS = 4
_ROUNDS_SHOWN, _LANES, _POINTS, _LISTED = 8, 64, 200, 32


@hookimpl
def declare() -> Declaration:
    metrics = (
        Metric(
            "user_tok_s",
            "tok/s",
            "higher",
            "User speed",
            STATS,
            headline=("user_tok_s.min", "user_tok_s.mean"),
            sources=("output_tokens", "elapsed_s", "load"),
            extremes=("slowest user", "fastest"),
        ),
        Metric("fairness", "", "higher", "Fairness", sources=("user_tok_s",)),
    )
    return Declaration(metrics=metrics, findings=("two_groups",), tab="Users")


@hookimpl
def measure(data: Slice) -> Mapping[str, float | None]:
    users = _users(data)
    speeds, peers = users["speed"], users["peers"].astype(np.intp)
    # Jain's index. Users who all got nothing were not treated fairly or unfairly.
    jain = finite(np.bincount(peers, speeds) ** 2 / (np.bincount(peers) * np.bincount(peers, speeds**2)))
    return {**distribution("user_tok_s", speeds), "fairness": min(jain.min(), 1) if len(jain) else None}


def _users(data: Slice) -> Columns:
    """A row for each user, or user and round. Those with the same `peers` did the same work at the same time."""
    sent, overlapping = data.requests, data.overlapping
    all_failed = len(sent) and (sent["status"] == "error").all() and data.scope.kind != "window"
    if not data.closed_loop or all_failed:
        return Columns({})
    # A user whose earlier request outlasts the whole window sends nothing in it, and may be the slowest of all.
    senders = np.unique(sent["user"])
    stuck = overlapping.where(lambda rows: ~np.isin(rows["user"], senders) & (rows["phase"] != "drain"))
    parts = [*map(_totals, sent.batches(by_user=True)), _totals(stuck)]
    users = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    users["peers"] = _peers(users["round"], Columns(users))
    return Columns(users).where(np.lexsort((users["user"], users["speed"], users["peers"])))


def _peers(rounds: NDArray[np.int64], rows: Columns) -> NDArray[np.intp]:
    names, workloads = rows.codes("workload")
    return np.unique(rounds * len(names) + workloads, return_inverse=True)[1]


def _totals(requests: Columns) -> dict[str, NDArray[Any]]:
    rounds, elapsed_s = np.nan_to_num(requests["round"]).astype(np.int64), requests["elapsed_s"]
    status, lengths = requests["status"], requests["output_tokens"]
    ids = np.unique(requests["user"], return_inverse=True)[1]
    _, first, row = np.unique(_peers(rounds, requests) * len(ids) + ids, return_index=True, return_inverse=True)
    wait_s = np.bincount(row, np.fmin(requests["ttft_s"], elapsed_s))
    tokens, in_flight_s, firsts = np.bincount(row, lengths), np.bincount(row, elapsed_s), requests.where(first)
    return {
        "round": rounds[first],
        "user": firsts["user"],
        "workload": firsts["workload"],
        "start_s": firsts["start_s"],
        "speed": np.where(tokens > 0, tokens / in_flight_s, 0),
        "tokens": tokens.astype(np.int64),
        "reply_tokens": np.bincount(row, lengths * (status == "ok")) / np.bincount(row, status == "ok"),
        "wait_s": wait_s,
        "decode_s": in_flight_s - wait_s,
        "requests": np.bincount(row),
        "failed": np.bincount(row, status == "error").astype(np.int64),
        "cut": np.bincount(row, status == "cut").astype(np.int64),
    }


class _Split(NamedTuple):
    ratio: float
    slow: Columns  # slowest first
    fast: Columns


@hookimpl
def analyse_cell(cell: CellData) -> Section:
    users = _users(cell.measured)
    if not len(users):
        return Section("Users", unchecked={"two_groups": "run a closed loop (load.users) whose requests are served"})
    mixed = len(set(users["workload"])) > 1
    groups = [peers for _, peers in users.groups("peers")]
    trusted = "user_tok_s.mean" not in cell.void
    splits = {place: split for place, peers in enumerate(groups) if trusted and (split := _split(peers))}
    widest = max(splits, key=lambda place: splits[place].ratio, default=None)
    slowest = int(users["peers"][users["speed"].argmin()])
    shown = sorted({*range(min(len(groups), _ROUNDS_SHOWN)), slowest, widest or 0, len(groups) - 1})
    named = {place: _name(groups[place], mixed) for place in shown}
    note = f"{len(shown)} of {len(groups):,} rounds, the slowest among them." if len(shown) < len(groups) else ""

    focus, marks, findings = slowest, [], []
    if widest is not None:
        focus, split, name = widest, splits[widest], named[widest]
        edge = len(split.slow) + 0.5
        marks = [Mark(f"Slow, {name}", 0.5, edge), Mark("Fast", edge, edge + len(split.fast))]
        findings = [_two_groups(split.slow, split.fast, name, len(splits), len(groups))]
    series = [_sorted_speeds(named[place], groups[place]) for place in shown]
    lead = Lead.ROUNDS if trusted and users["round"].any() else 0
    speeds = Chart("Each user's speed", "points", Column("Rank"), _SPEED, series, marks, note=note, lead=lead)
    tables = [_summary([(named[place], groups[place], splits.get(place)) for place in shown], note), _every_user(users)]
    unchecked = {}
    if not trusted:
        unchecked["two_groups"] = "measure the users' speeds, which are void here"
    elif not findings and not all(map(_comparable, groups)):
        unchecked["two_groups"] = "give all users replies of one length (workload.output_tokens)"
    return Section("Users", tables, [speeds, *_lanes(groups[focus], named[focus])], findings, unchecked)


@hookimpl
def analyse_run(run: RunData) -> Section | None:
    """The rounds of all cells side by side."""
    in_rounds = [cell for cell in run.cells if "round.1.fairness" in cell.metrics and "per_user" in cell.sections]
    if len(in_rounds) < 2:
        return None
    rows = []
    for cell in in_rounds:
        table = cell.sections["per_user"].tables[0]
        for row in table.rows:
            kept = {column: entry for column, entry in zip(table.columns, row, strict=True) if column.title != "Who"}
            rows.append({Column("Cell"): cell_label(cell), **kept})
    said_elsewhere = len(in_rounds) == 2 or run.info.is_search
    table = table_of("Speed per user, by cell and round", rows, detail=said_elsewhere)
    chart = _speeds_by_cell(in_rounds, 0 if run.info.is_search else Lead.ROUNDS)
    split = [cell for cell in in_rounds if cell.has("two_groups")]
    verdict = f"Users fell into a slow and a fast group{run.at(split)}" if split else ""
    return Section("Users", [table], [chart], verdict=verdict)


def _speeds_by_cell(cells: Sequence[CellReport], lead: int) -> Chart:
    """The points of each cell's own chart, in a row."""
    own = [(cell, cell.sections["per_user"].charts[0]) for cell in cells]
    names = list(dict.fromkeys(series.name for _, chart in own for series in chart.series))
    apart = names if len(names) <= _MOST_STRIPS else names[: _MOST_STRIPS - 1]
    strips: dict[str, tuple[list[str], list[float | None]]] = {}
    for cell, chart in own:
        doubt = "void" if cell.is_void("user_tok_s.mean") else cell.flaw
        for series in chart.series:
            rows, speeds = strips.setdefault(series.name if series.name in apart else "other rounds", ([], []))
            rows += [cell_label(cell) + (f" ({doubt})" if doubt else "")] * len(series.y)
            speeds += series.y
    limits = {check.limit for cell in cells for check in cell.checks if check.path == "user_tok_s.min"}
    note = "Of a cell with many rounds, a few, with its slowest." if any(chart.note for _, chart in own) else ""
    drawn = [Series(name, *points) for name, points in strips.items()]
    title, limit = "Each user's speed, by cell and round", limits.pop() if len(limits) == 1 else None
    return Chart(title, "points", Column("Cell"), _SPEED, drawn, note=note, limit=limit, lead=lead)


def _name(peers: Columns, mixed: bool) -> str:
    number, workload = peers["round"][0], peers["workload"][0]
    if number:
        return f"round {number}, {workload}" if mixed else f"round {number}"
    return str(workload) if mixed else _EVERYONE


def _split(peers: Columns) -> _Split | None:
    if not _comparable(peers):
        return None
    peers = peers.where(peers["failed"] < peers["requests"])  # a failure is reported as that
    speeds = peers["speed"][_SMALLEST_GROUP - 1 : len(peers) - _SMALLEST_GROUP + 1]
    ratios = np.nan_to_num(speeds[1:] / speeds[:-1], nan=1)
    if not len(ratios) or ratios.max() < _GAP:
        return None
    gap, slow = float(ratios.max()), int(ratios.argmax()) + _SMALLEST_GROUP
    groups = peers.where(slice(slow)), peers.where(slice(slow, None))
    return _Split(gap, *groups) if all(_is_one_group(group["speed"], gap) for group in groups) else None


def _is_one_group(speeds: NDArray[np.float64], gap: float) -> bool:
    """Sorted speeds lie together, but for a tenth of them at each end. Users who are admitted in many waves do not."""
    strays = len(speeds) // 10
    speeds = speeds[strays : len(speeds) - strays]
    step = np.nan_to_num(speeds[1:] / speeds[:-1], nan=1).max()
    return bool(step < _GAP and step**_CLEAREST <= gap and speeds[-1] <= _WIDEST_GROUP * speeds[0])


def _comparable(peers: Columns) -> bool:
    """Without rounds, users differ by what they happened to ask, unless all replies are of one length."""
    return bool(peers["round"][0]) or len(set(finite(peers["reply_tokens"]))) <= 1


def _two_groups(slow: Columns, fast: Columns, name: str, count: int, of: int) -> Finding:
    def group(users: Columns) -> str:
        low, high = users["speed"][[0, -1]].tolist()
        speeds = dict.fromkeys([quantity(low), quantity(high)])
        return f"{counted(len(users), 'user')} got {' to '.join(speeds)} tok/s"

    def wait(users: Columns) -> str:
        return quantity(float(np.median(users["wait_s"] / users["requests"])), "s")

    where = "" if name == _EVERYONE else f" in {name}"
    text = (
        f"Users fell into two groups{where}: {group(slow)} and {group(fast)}, so the mean describes neither."
        f" The slow ones typically waited {wait(slow)} for a first token, the fast ones {wait(fast)}."
    )
    return Finding("two_groups", "warning", f"{text} They split in {count:,} of {of:,} rounds." if count > 1 else text)


def _evenly(count: int, most: int) -> NDArray[np.intp]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def _sorted_speeds(name: str, peers: Columns) -> Series:
    ranks = _evenly(len(peers), _POINTS)
    return Series(name, (ranks + 1).tolist(), peers["speed"][ranks].tolist())


def _lanes(peers: Columns, name: str) -> Iterator[Chart]:
    if peers["round"][0]:
        shown = peers.where(_evenly(len(peers), _LANES))
        lanes = [f"user {user}" for user in shown["user"]]
        sent_s = shown["start_s"] - peers["start_s"].min()
        first_s = sent_s + shown["wait_s"]
        series = [
            Series("Wait", lanes, first_s.tolist(), sent_s.tolist()),
            Series("Decode", lanes, (first_s + shown["decode_s"]).tolist(), first_s.tolist()),
        ]
        note = f"{len(shown)} of {len(peers):,} users, evenly by speed." if len(shown) < len(peers) else ""
        title = f"Wait and decode, {name}"
        yield Chart(title, "lanes", Column("User"), Column("Since release", "s"), series, note=note)


def _summary(groups: Sequence[tuple[str, Columns, _Split | None]], note: str) -> Table:
    rows = []
    for name, peers, split in groups:
        speeds, (slowest, fastest) = peers["speed"], peers["user"][[0, -1]]
        jain = speeds.sum() ** 2 / (len(speeds) * speeds @ speeds)
        sizes = f"{len(split.slow)} slow, {len(split.fast)} fast" if split else None
        ends = [speeds[0], f"user {slowest}", speeds[-1], f"user {fastest}"]
        rows.append([name, len(peers), *ends, speeds.mean(), np.median(speeds), jain, sizes])
    speed = [Column(title, "tok/s") for title in ("Slowest", "Fastest", "Mean", "Median")]
    columns = [Column("Group"), Column("Users"), speed[0], Column("Who"), speed[1], Column("Who"), *speed[2:]]
    return Table("Speed per user", [*columns, Column("Fairness"), Column("Split", numeric=True)], rows, note)


def _every_user(users: Columns) -> Table:
    columns = {
        "user": Column("User"),
        "workload": Column("Workload"),
        "speed": _SPEED,
        "wait_s": Column("Wait", "s"),
        "decode_s": Column("Decode", "s"),
        "tokens": Column("Tokens"),
        "requests": Column("Requests"),
        "failed": Column("Failed"),
        "cut": Column("Cut"),
    }
    rounds = [number or None for number in users["round"].tolist()]
    rows = list(zip(rounds, *(users[name].tolist() for name in columns), strict=True))
    listed = any(rounds) and len(rows) <= _LISTED
    note = "Wait, Decode and Tokens are totals over a user's requests." if users["requests"].max() > 1 else ""
    return Table("Every user", [Column("Round"), *columns.values()], rows, note, detail=not listed, export="users")
