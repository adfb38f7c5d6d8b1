"""Opens a data file as a dataset, whose rows the plugins' formats read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from llmload.model.author import Scene
from llmload.model.data_format import DataFormat, DataRow, UnusableRow
from llmload.workloads.data.dataset import Dataset
from llmload.workloads.data.rows import Row, either, read_rows

T = TypeVar("T")


def open_dataset(scene: Scene, path: Path, row_type: type[T], hints: Mapping[str, str] | None = None) -> Dataset[T]:
    """The rows that the formats of `row_type` can read. `hints` says, by a column of theirs, what other rows are."""
    return kept_open(scene, path, _read, row_type, tuple((hints or {}).items()))


def _read(path: Path, formats: Sequence[DataFormat], row_type: type, hints: Sequence[tuple[str, str]]) -> Iterator[Row]:
    wanted = formats_of(row_type, formats)
    missing = "no " + either([" with ".join(f"`{column}`" for column in each.columns) for each in wanted])

    def parse(value: object) -> object:
        row = DataRow({"prompt": value} if isinstance(value, str) else value)
        if (parsed := parse_row(row, wanted)) is None:
            raise UnusableRow(next((hint for column, hint in hints if column in row), missing))
        return parsed

    return parsed_rows(path, formats, parse)


def formats_of(row_type: type, formats: Sequence[DataFormat]) -> list[DataFormat]:
    return sorted((each for each in formats if each.row_type is row_type), key=lambda each: -len(each.columns))


def parse_row(row: DataRow, formats: Sequence[DataFormat]) -> Any:
    """None if no format reads it."""
    for each in formats:
        if all(map(row.__contains__, each.columns)) and (parsed := each.parse(row)) is not None:
            return parsed
    return None


def parsed_rows(path: Path, formats: Sequence[DataFormat], parse: Callable[[object], object]) -> Iterator[Row]:
    for row in read_rows(path, [each.csv_column for each in formats if each.csv_column]):
        try:
            yield row if isinstance(row.value, UnusableRow) else Row(row.place, parse(row.value), row.chars)
        except UnusableRow as why:
            yield Row(row.place, why)


def kept_open(scene: Scene, path: Path, read: Callable[..., Iterator[Row]], *arguments: object) -> Dataset[Any]:
    """The rows of `read(path, formats, *arguments)`. Later cells get the same dataset, and need not read it again."""
    key = (read, path, tuple(scene.data_formats), *arguments)
    return scene.keep(key, lambda: _open(_file_version(path), *key))


@lru_cache(maxsize=4)
def _open(_version: object, read: Callable[..., Iterator[Row]], path: Path, *arguments: object) -> Dataset[Any]:
    return Dataset(path, partial(read, path, *arguments))


def _file_version(path: Path) -> tuple[int, int] | None:
    """Part of the cache's key, so that a file that is edited between two runs from the web UI is read again."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
