"""Over a sweep: the knee, the peak, the best load that meets the SLO, and the charts that show them."""

import math
from collections.abc import Iterator, Sequence

from llmload.hooks import CellReport, Chart, Column, Finding, Mark, Section, Series, Table, counted, quantity

from .curves import LOADS, Curves, Point, along, swept

_THROUGHPUT = Column("Output throughput", "tok/s")
_AXES = {"load.users": Column("Users"), "load.rate": Column("Arrival rate", "/s")}
_CHARTED = {
    "output_tok_s": _THROUGHPUT,
    "fair_share_tok_s": Column("Fair share", "tok/s"),
    "goodput_per_s": Column("Goodput", "req/s"),
    "ttft_s.p50": Column("Median TTFT", "s"),
    "ttft_s.p99": Column("p99 TTFT", "s"),
    "tpot_s.p50": Column("Median TPOT", "s"),
    "server.kv_use.max": Column("Most KV cache in use", "share"),
}


def build(cells: Sequence[CellReport]) -> Section | None:
    cells = [cell for cell in cells if cell.outcome == "finished"]
    tables, charts, findings = [], list[Chart](), list[Finding]()
    for axis in swept(cells):
        curves = along(cells, axis)
        if curves:
            charts += _charts(axis, curves)
        if curves and axis in LOADS:
            tables.append(_saturation(axis, curves))
            findings += [finding for label, points in curves.items() for finding in _findings(axis, label, points)]
    title = "Against load" if tables else "Across the sweep"
    return Section(title, tables, charts, findings) if charts else None


def peak(points: Sequence[Point]) -> Point | None:
    return max((point for point in points if _rate(point)), key=_rate, default=None)


def knee(points: Sequence[Point]) -> Point | None:
    """The smallest load with 90% of the peak, once a clearly larger load has shown that the curve flattens."""
    points = [point for point in points if _rate(point)]
    if len(points) < 3 or not (top := peak(points)):
        return None
    found = next(point for point in points if _rate(point) >= 0.9 * _rate(top))
    return found if math.isfinite(found.x) and points[-1].x >= 1.25 * found.x else None


def best_load(points: Sequence[Point]) -> Point | None:
    """The one with the most goodput, of those where every repeat met the SLO with a queue that settled."""
    meeting = [
        point
        for point in points
        if point.mean("slo_met") == 1 and point.mean("slo_attainment") is not None and not point.has("overloaded")
    ]
    return max(meeting, key=lambda point: point.mean("goodput_per_s") or 0, default=None)


def _rate(point: Point) -> float:
    return point.mean("output_tok_s") or 0


def _load(axis: str, point: Point) -> str:
    if axis == "load.users":
        return counted(point.x, "user")
    return f"{point.x:g} arrivals/s" if math.isfinite(point.x) else "all at once"


def _findings(axis: str, label: str, points: Sequence[Point]) -> Iterator[Finding]:
    def finding(kind: str, text: str) -> Finding:
        return Finding(kind, "info", f"With {label}, {text}" if label else text[0].upper() + text[1:])

    top, bend, best = peak(points), knee(points), best_load(points)
    if top is None:
        return
    highest = f"{quantity(_rate(top), 'tok/s')} at {_load(axis, top)}"
    if bend:
        where = "at or below" if bend is points[0] else "at"
        text = f"the knee is {where} {_load(axis, bend)}"
        if bend is top:
            text += f", where throughput peaks at {quantity(_rate(top), 'tok/s')}."
        else:
            text += f", with {quantity(_rate(bend), 'tok/s')}; throughput peaks at {highest}."
        before, after = bend.mean("ttft_s.p50"), points[-1].mean("ttft_s.p50")
        if before and after and after > 1.2 * before:
            text += (
                f" More load mostly adds waiting: median TTFT goes from {quantity(before, 's')} to"
                f" {quantity(after, 's')} at {_load(axis, points[-1])}."
            )
        yield finding("knee", text)
    elif len(points) >= 3 and top is points[-1] and math.isfinite(top.x):
        yield finding("peak", f"throughput was highest at the largest load, {highest}, so the peak may lie beyond it.")
    if best:
        text = (
            f"the best load that meets the SLO is {_load(axis, best)}: {quantity(_rate(best), 'tok/s')}, with"
            f" {quantity(best.mean('slo_attainment'), 'share')} of requests within it."
        )
        yield finding("best_load", text)
    elif attained := [
        (share, point.x, point) for point in points if (share := point.mean("slo_attainment")) is not None
    ]:
        share, _, nearest = max(attained, key=lambda one: one[0])
        text = f"no load meets the SLO; the nearest is {_load(axis, nearest)}, with {quantity(share, 'share')}"
        text += " of requests within it but a queue that never settled." if nearest.has("overloaded") else " within it."
        yield finding("best_load", text)


def _saturation(axis: str, curves: Curves) -> Table:
    marked = {"Knee": knee, "Peak": peak}
    if any(point.mean("slo_met") is not None for points in curves.values() for point in points):
        marked["Best within the SLO"] = best_load
    columns = [Column("Sweep")]
    rows: list[list[float | str | None]] = [[label or "all cells"] for label in curves]
    for title, find in marked.items():
        columns += [Column(title), Column("Output there", "tok/s")]
        for row, point in zip(rows, map(find, curves.values()), strict=True):
            row += [_load(axis, point), _rate(point)] if point else [None, None]
    return Table("Saturation", columns, rows, "The knee is the smallest load with 90% of the peak throughput.")


def _charts(axis: str, curves: Curves) -> Iterator[Chart]:
    x = _AXES.get(axis) or Column(axis, "tokens" if axis.endswith("_tokens") else "")
    knees = {bend.x for points in curves.values() if axis in LOADS and (bend := knee(points))}
    marks = [Mark("knee", at) for at in sorted(knees)]
    everything = [point for points in curves.values() for point in points]
    places = [point.x for point in everything if math.isfinite(point.x)]
    log_x = min(places) > 0 and max(places) >= 8 * min(places)
    notes = ["Repeats are averaged."] * any(len(point.repeats) > 1 for point in everything)
    notes += ["All at once has no place on this axis."] * (len(places) < len(everything))
    for path, y in _CHARTED.items():
        series = []
        for label, points in curves.items():
            finite = [point for point in points if math.isfinite(point.x)]
            if any(point.mean(path) is not None for point in finite):
                series.append(Series(label or y.title, [one.x for one in finite], [one.mean(path) for one in finite]))
        if series:
            title = f"{y.title} against {x.title.lower()}"
            yield Chart(title, "line", x, y, series, marks, log_x, note=" ".join(notes))
    if axis in LOADS:
        yield from _trade_off(axis, curves)


def _trade_off(axis: str, curves: Curves) -> Iterator[Chart]:
    path, title = ("user_tok_s.p50", "user") if axis == "load.users" else ("decode_tok_s.p50", "decode")
    series = []
    for label, points in curves.items():
        if pairs := [(speed, _rate(point)) for point in points if (speed := point.mean(path)) and _rate(point)]:
            series.append(Series(label or "Loads", [speed for speed, _ in pairs], [rate for _, rate in pairs]))
    if series:
        x = Column(f"Median {title} speed", "tok/s")
        yield Chart(f"Throughput against {title} speed", "line", x, _THROUGHPUT, series, note="Each point is a load.")
