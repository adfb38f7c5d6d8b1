"""What a plugin has to say, as data that any renderer can draw."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from llmload.model.rows import Severity


class Value(Struct, frozen=True, omit_defaults=True):
    """A figure in a table that brings its own unit, where a column's units are mixed, or that may be void."""

    number: float | None
    unit: str = ""
    void: bool = False
    margin: float | None = None  # half the width of its confidence interval


TableEntry = Value | float | int | str | None  # a plain number has its column's unit


class Metric(Struct, frozen=True):
    """Declares a figure. Renderers scale the units s, bytes and share (0 to 1); any other is printed as it is."""

    name: str
    unit: str
    better: Literal["lower", "higher"] | None
    label: str
    stats: tuple[str, ...] = ()  # for a distribution, the names below it: mean, p99 and so on
    headline: tuple[str, ...] = ()  # the paths that belong in the headline table, such as ttft_s.p99
    # What it is computed from: columns of the records, other metrics, "load", "gaps" or "samples". When one of them is
    # in doubt, so is this. None stands for the load, every column, and whatever else its plugin is seen to read.
    # With "slo" among them, or a name that starts with slo_ or goodput_, `compare` gates it only under the same SLO.
    sources: tuple[str, ...] | None = None
    extremes: tuple[str, str] | None = None  # what the verdict calls those who got its min and its max


class Finding(Struct, frozen=True):
    kind: str
    severity: Severity
    text: str
    voids: tuple[str, ...] = ()  # the metrics that an invalid finding makes untrustworthy
    # Which case of its kind it is, in a few words without figures, such as "history was computed again". A report gives
    # only the worst cell's text in full, and tells the other cells apart by this.
    brief: str = ""


def voids_all(finding: Finding) -> bool:
    """An invalid finding that names no metric casts doubt on them all."""
    return finding.severity == "invalid" and not finding.voids


class Column(Struct, frozen=True):
    """A table's column or a chart's axis."""

    title: str
    unit: str = ""
    numeric: bool = False  # its texts, such as ranges, are aligned as numbers are


class Table(Struct, frozen=True):
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[TableEntry]]
    note: str = ""
    detail: bool = False  # left out of the console and report.md
    export: str | None = None  # also written in full, over all cells, to <export>.csv
    void_rows: Sequence[int] = ()  # filled in for you: the rows that start with the label of a void metric

    def __post_init__(self) -> None:
        if any(len(row) != len(self.columns) for row in self.rows):
            raise ValueError(f"table {self.title!r}: each row needs {len(self.columns)} values, one for each column")


class Series(Struct, frozen=True):
    name: str
    x: Sequence[float | str]
    y: Sequence[float | None]
    start: Sequence[float] = ()  # lanes only: the bar in lane x[i] runs from start[i] to y[i]
    # Lines and points only, by a point's index. The legend explains both, so their words should be few.
    marked: Mapping[str, int] = {}  # points with a ring around them, such as {"knee": 3}
    apart: Mapping[int, str] = {}  # points that are drawn hollow, each with the reason, such as {5: "overloaded"}


class Mark(Struct, frozen=True):
    """A labelled point on the x axis, or a span up to `end`. Names stand at 0, 1, 2; on lanes, a mark is a time."""

    label: str
    x: float
    end: float | None = None


class Chart(Struct, frozen=True):
    """Bars, stacks and lanes have names in `x`. Lines and points have numbers, or else names."""

    title: str
    kind: Literal["line", "points", "bars", "stacked", "lanes"]
    x: Column
    y: Column
    series: Sequence[Series]
    marks: Sequence[Mark] = ()
    log_x: bool = False
    timeline: bool = False  # x is seconds since the run began; the cells and phases are marked for you
    note: str = ""
    log_y: bool = False
    limit: float | None = None  # a value of y that is not to be crossed, drawn as a line
    # The report opens on the two charts with the highest lead, of the run's sections and of its cell if it has only
    # one. Ours range from 10, for any cell over time, to 50, for a search's trials. 0 leaves a chart in its section.
    lead: int = 0

    def __post_init__(self) -> None:
        for series in self.series:
            starts = len(series.x) if self.kind == "lanes" else 0
            if len(series.y) != len(series.x) or len(series.start) != starts:
                raise ValueError(f"chart {self.title!r}: {series.name!r} needs a y for each x; only lanes need a start")
            if any(not 0 <= n < len(series.x) for n in (*series.marked.values(), *series.apart)):
                raise ValueError(f"chart {self.title!r}: {series.name!r} marks a point that it does not have")


class Section(Struct, frozen=True):
    title: str
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    findings: Sequence[Finding] = ()
    unchecked: Mapping[str, str] = {}  # kinds of finding that it could not look for, each with what that would take
    verdict: str = ""  # of a run's section: a sentence for the verdict, unless the run is a search or still going

    @property
    def is_empty(self) -> bool:
        return not (self.tables or self.charts or self.findings)
