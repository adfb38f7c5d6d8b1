"""`llmload.load`: a stored run as columns, for pandas or any other tool that takes a mapping of them."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmload.analysis.judgement import passed
from llmload.analysis.run import analyse
from llmload.model.report import CellReport, Report
from llmload.model.rows import Record
from llmload.model.sections import voids_all
from llmload.registry import load_registry
from llmload.store.columns import ColumnBuilder
from llmload.store.folder import Tail
from llmload.store.run_log import RunLog
from llmload.wording import listed

_INTERNAL = ("prefix",)
_NAMED_CELLS = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class Results:
    """`pandas.DataFrame` takes `cells` and `requests` as they are. Times are in seconds, and shares run from 0 to 1."""

    name: str
    verdict: str
    note: str
    labels: dict[str, str]
    cells: dict[str, list[Any]] = field(repr=False)  # a row for each cell. A figure that is void is NaN
    requests: dict[str, NDArray[Any]] = field(repr=False)  # a row for each request of any phase, as it was recorded


def load(folder: str | PathLike[str], *, plugins: Iterable[str] = ()) -> Results:
    """Reads a run folder, and writes nothing. `plugins` are files or modules, as for `--plugin`.

    It warns if the run is incomplete, or if a cell has void figures or was not measured whole.
    """
    path = Path(folder).expanduser()
    report = analyse(path, load_registry(plugins))
    for text in _warnings(report):
        warnings.warn(f"{folder}: {text}", stacklevel=2)
    run = report.run
    return Results(
        name=run.name,
        verdict=report.verdict,
        note=run.note,
        labels=run.labels,
        cells=_columns([_described(cell, report) | _outcome(cell) | _figures(cell) for cell in report.cells]),
        requests=_requests(path, report),
    )


def _warnings(report: Report) -> Iterable[str]:
    def named(cells: Sequence[CellReport]) -> str:
        return listed(list(map(report.title_of, cells)), _NAMED_CELLS)

    faults = [check.text.rstrip(".") for check in report.checks if check.outcome == "void"]
    if faults or not report.complete:
        yield f"the run is incomplete{''.join(f'. {fault}' for fault in faults)}."
    if cells := [cell for cell in report.cells if _void(cell)]:
        yield (
            f"some figures are void in {named(cells)}. They are NaN in `cells`, but `requests` is as it was recorded;"
            " the column `void` of both names them."
        )
    if cells := [cell for cell in report.cells if cell.flaw]:
        yield f"not measured whole: {named(cells)}. The column `flaw` says why."


def _is_untrusted(cell: CellReport) -> bool:
    return any(map(voids_all, cell.findings))


def _void(cell: CellReport) -> str:
    return "all" if _is_untrusted(cell) else " ".join(cell.void)


def _described(cell: CellReport, report: Report) -> dict[str, Any]:
    """The columns that both tables have."""
    return {
        "run": report.run.name,
        "cell": cell.index,
        "cell_name": cell.name,
        "repeat": cell.repeat,
        **{f"labels.{name}": value for name, value in report.run.labels.items()},
        **{key: math.inf if value == "inf" else value for key, value in cell.axes.items()},
        "simulated": report.run.simulated,
        "predicted": report.run.prediction is not None,
        "flaw": cell.flaw or "",
        "void": _void(cell),
    }


def _outcome(cell: CellReport) -> dict[str, Any]:
    return {
        "outcome": cell.outcome,
        "passed": passed(cell),
        "findings": " ".join(dict.fromkeys(finding.kind for finding in cell.findings)),
        "window_s": cell.window_s or math.nan,
        "requests.ok": cell.requests.ok,
        "requests.error": cell.requests.error,
        "requests.cut": cell.requests.cut,
    }


def _figures(cell: CellReport) -> dict[str, float]:
    untrusted = _is_untrusted(cell)
    measured = {path: value for path, value in cell.metrics.items() if value is not None}
    return {path: math.nan if untrusted or cell.is_void(path) else value for path, value in measured.items()}


def _columns(rows: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name, math.nan) for row in rows] for name in names}


def _requests(folder: Path, report: Report) -> dict[str, NDArray[Any]]:
    """Of each cell's last attempt, which is the one that its figures are of."""
    places = {cell.index: place for place, cell in enumerate(report.cells)}
    attempts = {log.key for index, log in RunLog(folder).cells.items() if index in places}
    builder = ColumnBuilder(Record, folder)
    for block in Tail[Record](folder / "requests.jsonl", Record).blocks():
        builder.extend([record for record in block if (record.cell, record.attempt) in attempts])
    records = builder.build()
    records = records.where(np.argsort(records["start_s"], kind="stable"))
    own = {name: records[name] for name in records.names if name not in _INTERNAL}
    own["request_id"] = own["request_id"].astype(object)  # pandas does not know numpy's own strings
    of_cell = [places[index] for index in records["cell"].tolist()]
    described = _columns([_described(cell, report) for cell in report.cells])
    return {name: _array(values)[of_cell] for name, values in described.items()} | own


def _array(values: Sequence[Any]) -> NDArray[Any]:
    if all(isinstance(value, int | float) for value in values):
        return np.array(values)
    return np.fromiter(values, object, len(values))
