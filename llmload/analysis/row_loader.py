"""Loads the rows of some cells, in one pass over each file."""

import gc
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from llmload.analysis.slicer import Slicer
from llmload.errors import UsageError
from llmload.model.columns import Columns
from llmload.model.rows import Health, Record, Sample, Traffic
from llmload.store.columns import ColumnBuilder
from llmload.store.folder import Tail, row_files
from llmload.store.run_log import CellLog

Row = TypeVar("Row", Record, Traffic, Health, Sample)

_DISORDER_S = 10.0  # workers send batches, so a file is only roughly in the order of time


@contextmanager
def _without_gc() -> Iterator[None]:
    """Rows hold no cycles, and looking for some takes a quarter of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def last_stored_s(folder: Path) -> float:
    def last(name: str, row_type: type[Row]) -> float:
        tail = Tail[Row](folder / name, row_type)
        tail.skip(lambda _: True)
        return max(map(_written_s, tail.read()), default=0.0)

    return max(last("requests.jsonl", Record), last("traffic.jsonl", Traffic), last("workers.jsonl", Health))


class RowLoader:
    """`since_s` skips what was written before it."""

    def __init__(self, folder: Path, logs: Sequence[CellLog], since_s: float = -math.inf) -> None:
        self.damaged: Counter[str] = Counter()  # lines, by file
        self._folder, self._logs, self._since_s = folder, logs, since_s

    def slicers(self, now_s: float, *, live: bool = False) -> Iterator[Slicer]:
        requests = self._load("requests.jsonl", Record)
        since_s = self._since_s if live else -math.inf
        slicers = {log.started.cell: Slicer(log, requests[log.started.cell], now_s, since_s) for log in self._logs}

        def add_gaps(row: Traffic) -> None:
            try:
                slicers[row.cell].add_gaps(row)
            except (ValueError, IndexError, OverflowError):
                self.damaged["traffic.jsonl"] += 1

        traffic = self._load("traffic.jsonl", Traffic, add_gaps)
        workers = self._load("workers.jsonl", Health)
        samples = {
            name.removeprefix("samples-").removesuffix(".jsonl"): self._load(name, Sample)
            for name in row_files(self._folder)
            if name.startswith("samples-")
        }
        for cell in list(slicers):
            slicer = slicers.pop(cell)
            slicer.attach(traffic[cell], workers[cell], {plugin: rows[cell] for plugin, rows in samples.items()})
            yield slicer

    @_without_gc()
    def _load(self, name: str, row_type: type[Row], visit: Callable[[Row], None] | None = None) -> dict[int, Columns]:
        tail, builder = Tail[Row](self._folder / name, row_type), ColumnBuilder(row_type, self._folder)
        tail.skip(lambda row: _written_s(row) < self._since_s - _DISORDER_S)
        wanted = {log.key for log in self._logs}
        for block in tail.blocks():
            rows = [row for row in block if (row.cell, row.attempt) in wanted]
            try:
                builder.extend(rows)
            except OverflowError:
                raise UsageError(f"{tail.path} is damaged: it holds a count that does not fit in 64 bits") from None
            if visit:
                for row in rows:
                    visit(row)
        self.damaged += Counter({name: tail.damaged})
        columns = builder.build()
        return {cell: columns.where(slice(0)) for cell, _ in wanted} | dict(columns.groups("cell"))


def _written_s(row: Record | Traffic | Health | Sample) -> float:
    return row.start_s + row.elapsed_s if isinstance(row, Record) else row.t_s
