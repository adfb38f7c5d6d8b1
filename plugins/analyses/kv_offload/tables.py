"""The `kv.*` figures of a cell's phases, or of a run's cells, as tables and a chart."""

from collections.abc import Iterator, Mapping

import numpy as np

from llmload.hooks import Chart, Column, Series, Table

from .figures import SOURCES

Rows = Mapping[str, Mapping[str, float | None]]  # the metrics of each phase or cell, by its label

_TITLE = "Where prompt tokens came from"
_TRAFFIC = {
    "kv.live_tokens": Column("Live history", "tokens"),
    "server.kv_capacity_tokens": Column("GPU cache", "tokens"),
    "kv.live_share": Column("History / cache", "share"),
    "kv.loaded_bytes": Column("Loaded", "bytes"),
    "kv.stored_bytes": Column("Stored", "bytes"),
    "kv.disk_read_bytes": Column("Read from disk", "bytes"),
}


def by_phase(rows: Rows) -> Iterator[Table]:
    sources, note = _sources(rows), ""
    if "cached" in sources:
        note = "From the replies' own cached_tokens, which do not name the tier: that takes vLLM's /metrics."
    elif "external" in sources:
        note = "This server does not tell RAM from disk; vLLM's own offloading does, from 0.32 on."
    yield Table(_TITLE, *_grid("Phase", rows, _shares(rows)), note)
    counts = {f"kv.{source}_tokens": Column(SOURCES[source]) for source in sources}
    counts["kv.prompt_tokens"] = Column("All")
    yield Table("Prompt tokens by tier", *_grid("Phase", rows, counts), detail=True)
    known = {path: _TRAFFIC[path] for path in _TRAFFIC if any(row.get(path) is not None for row in rows.values())}
    if len(known) > 1:
        note = "A prefix that conversations share counts once for each of them."
        yield Table("History and offload traffic", *_grid("Phase", rows, known), note)


def by_cell(rows: Rows) -> Table:
    columns = _shares(rows) | {path: _TRAFFIC[path] for path in ("kv.live_share", "kv.disk_read_bytes")}
    return Table(f"{_TITLE}, by cell", *_grid("Cell", rows, columns))


def chart(rows: Rows, x_title: str) -> Chart:
    series = [
        Series(column.title, list(rows), [row.get(path) for row in rows.values()])
        for path, column in _shares(rows).items()
    ]
    return Chart(_TITLE, "stacked", Column(x_title), Column("Prompt tokens", "share"), series)


def _grid(first: str, rows: Rows, columns: Mapping[str, Column]) -> tuple[list[Column], list[list[float | str | None]]]:
    return [Column(first), *columns.values()], [[label, *map(row.get, columns)] for label, row in rows.items()]


def _shares(rows: Rows) -> dict[str, Column]:
    return {f"kv.{source}_share": Column(SOURCES[source], "share") for source in _sources(rows)}


def _sources(rows: Rows) -> list[str]:
    """The finest split that holds for every row."""
    known = [row for row in rows.values() if row.get("kv.prompt_tokens") is not None]
    if any(row.get("kv.gpu_tokens") is None for row in known):
        return ["cached", "recomputed"]
    for row in known:
        ram, disk, external = (row.get(f"kv.{source}_tokens") for source in ("ram", "disk", "external"))
        if ram is None or not np.isclose(ram + (disk or 0), external or 0):
            return ["gpu", "external", "recomputed"]
    return ["gpu", "ram", "disk", "recomputed"]
