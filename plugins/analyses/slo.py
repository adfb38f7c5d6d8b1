"""How many requests kept to their limits, and how many such requests a second the server gave."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from llmload.hooks import (
    CellData,
    CellReport,
    CellSettings,
    Column,
    Columns,
    Declaration,
    Metric,
    Repeats,
    RunData,
    Section,
    Slice,
    Table,
    hookimpl,
    quantity,
)

_USUAL_ATTAINMENT = 0.99
_LISTED = 6


@hookimpl
def declare() -> Declaration:
    sources = ("ttft_s", "tpot_s", "e2e_s", "answer_s", "slo")
    metrics = (
        Metric("slo_attainment", "share", "higher", "SLO attainment", headline=("slo_attainment",), sources=sources),
        Metric("goodput_per_s", "req/s", "higher", "Goodput", headline=("goodput_per_s",), sources=sources),
    )
    return Declaration(metrics=metrics, tab="Tokens")


@hookimpl
def measure(data: Slice) -> Mapping[str, float | None]:
    settings = CellSettings.read(data.settings)
    if not _has_limits(settings):
        return {}
    good, missed = _judge(data.requests, settings)
    judged = int(good.sum() + missed.sum() + _judge(data.starved, settings)[1].sum())
    attainment = good.sum() / judged if judged else None
    good, missed = _judge(data.overlapping, settings)
    # A cut request that had missed nothing yet is taken to fare as the others did.
    served = float(data.served @ np.where(good | missed, good, attainment or 0))
    return {
        "slo_attainment": attainment,
        "goodput_per_s": None if data.metrics["requests_per_s"] is None else served / data.window_s,
    }


@hookimpl
def analyse_cell(cell: CellData) -> Section | None:
    settings, requests = CellSettings.read(cell.measured.settings), cell.measured.requests
    if not _has_limits(settings) or not len(requests):
        return None
    rows = []
    for workload, group in requests.groups("workload"):
        limits = _limits(settings, workload)
        misses = {
            f"{name} ≤ {quantity(limit, 's')}": group.compute(partial(_breaks, name, limit))
            for name, limit in limits.items()
        }
        misses["no error"] = group["status"] == "error"
        judged = np.logical_or(*_judge(group, settings)).sum()
        rows += [[workload, rule, int(missed.sum()), missed.sum() / judged] for rule, missed in misses.items()]
    note = (
        "Time spent waiting under max_in_flight counts. A cut request misses a limit that it had already passed, and"
        " is otherwise left out."
    )
    columns = [Column("Workload"), Column("Limit"), Column("Missed", "requests"), Column("Share", "share")]
    return Section("SLO", [Table("What missed the SLO", columns, rows, note, detail=not any(row[2] for row in rows))])


@hookimpl
def analyse_run(run: RunData) -> Section | None:
    """An SLO fails no run by itself, so a pass must say where it was met."""
    judged = [cell for cell in run.cells if cell.sound("slo_attainment") is not None and not cell.is_void("slo_met")]
    if not judged:
        return None
    worst = min(judged, key=lambda cell: cell.metrics["slo_attainment"] or 0)
    kept = f"{quantity(worst.metrics['slo_attainment'], 'share')} of requests kept to it"
    missed = [cell for cell in judged if not _meets(cell)]
    met = [cell for cell in judged if cell.name not in Repeats.by_name(missed)]
    if len(Repeats.by_name(run.cells)) == 1:
        outcome = f"missed: {kept}" if missed else "met"
    elif not missed:
        outcome = "met in every cell" if len(judged) == len(run.cells) else f"met{run.at(met)}"
    elif met:
        *others, last = Repeats.by_name(met)
        places = f" at {', '.join(others)} and {last}" if 0 < len(others) < _LISTED else run.at(met)
        outcome = f"met{places}, and missed{run.at(missed)}; at {worst.name}, {kept}"
    else:
        outcome = f"missed in every cell; at worst, {kept}"
    return Section("SLO", verdict=f"The SLO was {outcome}")


def _meets(cell: CellReport) -> bool:
    met = cell.metrics.get("slo_met")  # by the diagnosis plugin's `attainment`
    return (cell.metrics["slo_attainment"] or 0) >= _USUAL_ATTAINMENT if met is None else bool(met)


def _has_limits(settings: CellSettings) -> bool:
    return any(_limits(settings, name) for name in [None, *(workload.name for workload in settings.workload)])


def _limits(settings: CellSettings, name: str | None) -> dict[str, float]:
    """A workload's own limit replaces the scenario's limit on the same figure."""
    slos = [settings.slo, *(workload.slo for workload in settings.workload if workload.name == name)]
    return {key: limit for slo in slos if slo for key, limit in asdict(slo).items() if limit}


def _judge(requests: Columns, settings: CellSettings) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which requests met their limits, and which missed them."""
    good, missed = requests.compute(lambda rows: np.column_stack(_judge_batch(rows, settings))).T
    return good, missed


def _judge_batch(requests: Columns, settings: CellSettings) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    status = requests["status"]
    missed = status == "error"
    workloads, codes = requests.codes("workload")
    for code, workload in enumerate(workloads):
        for name, limit in _limits(settings, workload).items():
            missed[codes == code] |= _breaks(name, limit, requests.where(codes == code))
    return (status == "ok") & ~missed, missed


def _breaks(name: str, limit: float, requests: Columns) -> NDArray[np.bool_]:
    ok, cut, elapsed_s = requests["status"] == "ok", requests["status"] == "cut", requests["elapsed_s"]
    if name == "tpot_s":
        seconds = requests["tpot_s"]
    else:
        # What a finished reply never reached, such as an answer after its reasoning, it did not reach in time.
        seconds = np.where(np.isnan(requests[name]), np.where(ok, np.inf, elapsed_s), requests[name])
        seconds = seconds + requests["held_s"]
    broken: NDArray[np.bool_] = (ok | cut) & (seconds > limit)
    return broken
