"""Over a sweep: the knee, the peak and the best load that meets the SLO, in sentences and tables."""

import math
from collections.abc import Iterator, Mapping, Sequence

from llmload.hooks import CellReport, Chart, Column, Finding, Section, Table, counted, quantity

from . import charts
from .curves import LOADS, Curves, Point, along, swept
from .saturation import Saturation

_BY_LOAD = {
    "output_tok_s": Column("Output", "tok/s"),
    "requests_per_s": Column("Requests", "/s"),
    "ttft_s.mean": Column("Mean TTFT", "s"),
    "tpot_s.mean": Column("Mean TPOT", "s"),
    "fair_share_tok_s": Column("Fair share", "tok/s"),
    "concurrency": Column("In flight"),
    "server.kv_use.max": Column("Most KV used", "share"),
    "server.running.mean": Column("Mean running"),
    "server.running.max": Column("Most running"),
    "server.waiting.mean": Column("Mean waiting"),
    "server.waiting.max": Column("Most waiting"),
}
_MOST_NAMED = 6
_NO_CURVE = "sweep load.users or load.rate over three loads or more, each measured whole"
_NO_ATTAINMENT = "set an slo, and sweep load.users or load.rate over loads that are each measured whole"


def build(cells: Sequence[CellReport]) -> Section:
    cells = [cell for cell in cells if cell.outcome != "unfinished"]  # the running cell of a live view
    tables, drawn, findings, judged = list[Table](), list[Chart](), list[Finding](), list[Saturation]()
    for axis in swept(cells):
        if not (curves := along(cells, axis)):
            continue
        drawn += charts.against(axis, curves)
        if axis in LOADS:
            by_label = {label: Saturation(points) for label, points in curves.items()}
            drawn += charts.trade_off(axis, curves)
            tables += [_saturation(axis, by_label), _by_load(axis, curves)]
            findings += [finding for label, curve in by_label.items() for finding in _findings(axis, label, curve)]
            judged += by_label.values()
    return Section("Against load" if tables else "Across the sweep", tables, drawn, findings, _unchecked(judged))


def _unchecked(curves: Sequence[Saturation]) -> dict[str, str]:
    unchecked: dict[str, str] = {}
    if not curves or not all(curve.knee or (len(curve.sound) >= 3 and not curve.left_out) for curve in curves):
        unchecked |= {"knee": _NO_CURVE, "peak": _NO_CURVE}
    if not curves or not all(map(_nearest_to_slo, curves)):
        unchecked["best_load"] = _NO_ATTAINMENT
    return unchecked


def _load(axis: str, x: float) -> str:
    if axis == "load.users":
        return counted(x, "user")
    return f"{x:g} arrivals/s" if math.isfinite(x) else "all at once"


def _rate(point: Point) -> str:
    return quantity(point.output_tok_s, "tok/s")


def _findings(axis: str, label: str, curve: Saturation) -> Iterator[Finding]:
    texts = {"knee": _knee(axis, curve), "peak": _peak(axis, curve), "best_load": _best_load(axis, curve)}
    for kind, text in texts.items():
        if text:
            opened = f"With {label}, {text}" if label else text[0].upper() + text[1:]
            yield Finding(kind, "info", f"{opened} {_left_out(axis, curve)}".rstrip())


def _knee(axis: str, curve: Saturation) -> str | None:
    bend, top = curve.knee, curve.peak
    if not bend or not top:
        return None
    text = f"the knee is at {_load(axis, bend.x)}"
    if curve.knee_is_last_kept_up:
        text += f", the highest rate that the server kept up with, and gives {_rate(bend)}."
    else:
        text += " or below" if bend is curve.sound[0] else ""
        if bend is top:
            text += f", where throughput peaks at {_rate(top)}."
        else:
            text += f", with {_rate(bend)}; throughput peaks at {_rate(top)} at {_load(axis, top.x)}."
    before, after = bend.mean("ttft_s.p50"), curve.sound[-1].mean("ttft_s.p50")
    if before and after and after > 1.2 * before:
        text += (
            f" More load mostly adds waiting: median TTFT goes from {quantity(before, 's')} to"
            f" {quantity(after, 's')} at {_load(axis, curve.sound[-1].x)}."
        )
    return f"{text} A batch, sent all at once, gave {_rate(curve.batch)}." if curve.batch else text


def _peak(axis: str, curve: Saturation) -> str | None:
    top = curve.peak
    if not top or not curve.still_rising or len(curve.sound) < 3:
        return None
    largest = "largest load" if top is curve.points[-1] else "largest load that counts"
    return (
        f"throughput was highest at the {largest}, {_rate(top)} at {_load(axis, top.x)}, so the peak may lie beyond it."
    )


def _best_load(axis: str, curve: Saturation) -> str | None:
    best = curve.best_load
    if not (shown := best or _nearest_to_slo(curve)):
        return None
    within = f"{quantity(shown.attainment, 'share')} of requests within it"
    if best:
        return f"the best load that meets the SLO is {_load(axis, best.x)}: {_rate(best)}, with {within}."
    unsettled = " but a queue that never settled" if shown.has("overloaded") else ""
    return f"no load meets the SLO; the nearest is {_load(axis, shown.x)}, with {within}{unsettled}."


def _nearest_to_slo(curve: Saturation) -> Point | None:
    """With no sound load, the lowest overloaded one still shows that none will do."""
    points = curve.sound or ([curve.overloaded] if curve.overloaded else [])
    known = [point for point in points if point.attainment is not None]
    return max(known, key=lambda point: point.attainment or 0, default=None)


def _left_out(axis: str, curve: Saturation) -> str:
    named = [
        f"{'a repeat of ' if each.one_repeat else ''}{_load(axis, each.x)} ({each.reason})" for each in curve.left_out
    ]
    more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
    return f"Left out: {', '.join(named[:_MOST_NAMED])}{more}." if named else ""


def _saturation(axis: str, by_label: Mapping[str, Saturation]) -> Table:
    curves = list(by_label.values())
    peaks = [curve.peak for curve in curves]

    def at(title: str, points: Sequence[Point | None]) -> list[tuple[Column, Sequence[float | str | None]]]:
        names = [_load(axis, point.x) if point else None for point in points]
        if title == "Peak":
            names = [
                f"{name} or more" if curve.still_rising else name for name, curve in zip(names, curves, strict=True)
            ]
        rates = [point.output_tok_s if point else None for point in points]
        return [(Column(title), names), (Column("Output there", "tok/s"), rates)]

    figures = [
        *at("Knee", [curve.knee for curve in curves]),
        *at("Best within the SLO", [curve.best_load for curve in curves]),
        *at("Peak", peaks),
        (Column("Median TPOT there", "s"), [top.mean("tpot_s.p50") if top else None for top in peaks]),
        (Column("All at once", "tok/s"), [curve.batch.output_tok_s if curve.batch else None for curve in curves]),
    ]
    figures = [(column, values) for column, values in figures if any(values)] or [
        (Column("Peak"), ["none"] * len(curves))
    ]
    rows = [[label or None, *(values[n] for _, values in figures)] for n, label in enumerate(by_label)]
    notes = []
    if any(curve.knee and not curve.knee_is_last_kept_up for curve in curves):
        notes.append("A knee is the smallest load with 90% of the peak throughput.")
    if any(curve.knee_is_last_kept_up for curve in curves):
        notes.append("Below an overloaded rate, the knee is the highest rate that the server kept up with.")
    notes += [
        f"{label}: {left_out}" if label else left_out
        for label, curve in by_label.items()
        if (left_out := _left_out(axis, curve))
    ]
    slight = all(len(curve.points) < 3 and not curve.best_load for curve in curves)
    return Table("Saturation", [Column("Sweep"), *(column for column, _ in figures)], rows, " ".join(notes), slight)


def _by_load(axis: str, curves: Curves) -> Table:
    placed = [(label, point) for label, points in curves.items() for point in points]
    paths = [path for path in _BY_LOAD if any(point.mean(path) is not None for _, point in placed)]
    rows = [[label or None, _load(axis, point.x), *map(point.mean, paths)] for label, point in placed]
    return Table("Figures by load", [Column("Sweep"), Column("Load"), *(_BY_LOAD[x] for x in paths)], rows, detail=True)
