"""A prediction beside the run that was made to confirm it: by how much it missed."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from llmload.analysis.judgement import passed
from llmload.compare.figures import THROUGHPUT
from llmload.compare.match import Match
from llmload.compare.tables import FEW_CELLS
from llmload.formatting import quantity
from llmload.model.metric_index import MetricIndex
from llmload.model.repeats import Repeats
from llmload.model.report import CellReport, Report
from llmload.model.sections import Column, Table, TableEntry, Value
from llmload.report.summary import Remark
from llmload.wording import counted

_SAME_SIZE = 0.05
_SIZES = {"kv_cache_size_tokens": "GPU cache, in tokens,", "kv_offloading_size": "RAM tier, in GiB,"}


class Roles(NamedTuple):
    """The labels of the two runs."""

    predicted: str
    actual: str


class _Figure(NamedTuple):
    predicted: float
    actual: float

    @property
    def error(self) -> float:
        return self.predicted / self.actual - 1


def roles_of(runs: Mapping[str, Report]) -> Roles | None:
    predicted = [label for label, report in runs.items() if report.run.prediction]
    others = [label for label in runs if label not in predicted]
    return Roles(predicted[0], others[0]) if len(predicted) == len(others) == 1 else None


class Errors:
    """Over the cells that both runs have, from the figures that are sound in both."""

    def __init__(self, roles: Roles, matches: Sequence[Match], index: MetricIndex) -> None:
        self._roles, self._index = roles, index
        self._pairs = {each.name: (each.sides[roles.predicted], each.sides[roles.actual]) for each in matches}
        self._main = [*(path for path in index.headline if path.endswith(".p50")), THROUGHPUT]
        self._figures: dict[str, dict[str, _Figure]] = {}  # by cell and path
        for name, (predicted, actual) in self._pairs.items():
            limited = [check.path for cell in predicted for check in cell.checks if check.path]
            means = {path: (predicted.whole.mean(path), actual.whole.mean(path)) for path in [*self._main, *limited]}
            self._figures[name] = {path: _Figure(a, b) for path, (a, b) in means.items() if a is not None and b}

    def tables(self) -> list[Table]:
        """Few cells get a table each. Of more, there are only the errors."""
        note = f"An error is a share of the figure of {self._roles.actual}."
        if len(self._figures) <= FEW_CELLS:
            columns = [Column("Figure"), *map(Column, self._roles), Column("Error", numeric=True)]
            return [
                Table(f"Error of the prediction at {name}", columns, [*map(self._row, own, own.values())], note)
                for name, own in self._figures.items()
                if own
            ]
        paths = list(dict.fromkeys(path for own in self._figures.values() for path in own))
        columns = [Column("Cell"), *(Column(self._index.column(path).title, numeric=True) for path in paths)]
        rows = [
            [name, *(f"{own[path].error:+.1%}" if path in own else "-" for path in paths)]
            for name, own in self._figures.items()
        ]
        return [Table("Error of the prediction", columns, rows, note)]

    def verdict(self) -> str:
        if not self._pairs:
            return (
                "No cell of the prediction has the other run's workload, load and swept settings. Run the command that"
                " the prediction ends with, whose --set flags say which cell is meant."
            )
        errors = []
        for path in self._main:
            if sizes := [abs(own[path].error) for own in self._figures.values() if path in own]:
                errors.append(f"{quantity(median(sizes), 'share')} in {self._index.column(path).title}")
        if not errors:
            return "No figure is sound in both runs, so the prediction's error is unknown."
        over = f", as the median of {counted(len(self._pairs), 'cell')}" if len(self._pairs) > 1 else ""
        return f"The prediction was off by {', '.join(errors)}{over}. {self._outcomes()}".strip()

    def cautions(self) -> Iterator[Remark]:
        for name, (predicted, actual) in self._pairs.items():
            for label, what in _SIZES.items():
                ours, theirs = _size(predicted[0], label), _size(actual[0], label)
                if ours is not None and theirs is not None and abs(ours - theirs) > _SAME_SIZE * max(ours, theirs):
                    text = f"The {what} is {quantity(ours)} in the prediction and {quantity(theirs)} on the server."
                    yield Remark("warning", "other_server", text, name)

    def _row(self, path: str, figure: _Figure) -> list[TableEntry]:
        column = self._index.column(path)
        return [column.title, *(Value(number, column.unit) for number in figure), f"{figure.error:+.1%}"]

    def _outcomes(self) -> str:
        judged = {name: pair for name, pair in self._pairs.items() if all(e[0].settings["thresholds"] for e in pair)}
        both = {name: (_passed(a), _passed(b)) for name, (a, b) in judged.items()}
        words = {True: "pass", False: "fail", None: "be unknown"}
        for name, (predicted, actual) in both.items():
            if actual is None:
                return f"Whether {name} holds its thresholds is unknown in {self._roles.actual}."
            if predicted != actual:
                return f"Not confirmed: {name} was predicted to {words[predicted]}, and {words[actual]}ed."
        return "The thresholds came out as predicted." if both else ""


def _passed(cells: Repeats) -> bool | None:
    results = set(map(passed, cells))
    return False if False in results else None if None in results else True


def _size(cell: CellReport, label: str) -> float | None:
    """vLLM writes None for a RAM tier that it lacks, but also for one that was sized in another way."""
    text = cell.server.cache.get(label, "") if cell.server else ""
    if text == "None" and not (cell.metrics.get("kv.stored_bytes") or cell.metrics.get("kv.external_tokens")):
        return 0.0
    return float(text) if text.replace(".", "", 1).isdecimal() else None
