"""Over a sweep: the knee, the peak and the best load that meets the SLO, in sentences and tables."""

import math
from collections.abc import Iterator, Sequence

from llmload.hooks import CellReport, Chart, Column, Finding, Section, Table, counted, quantity

from . import charts
from .curves import LOADS, Curves, Point, along, best_load, knee, peak, swept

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


def build(cells: Sequence[CellReport]) -> Section | None:
    cells = [cell for cell in cells if cell.outcome == "finished"]
    tables, drawn, findings = list[Table](), list[Chart](), list[Finding]()
    for axis in swept(cells):
        if not (curves := along(cells, axis)):
            continue
        drawn += charts.against(axis, curves)
        if axis in LOADS:
            drawn += charts.trade_off(axis, curves)
            tables += [_saturation(axis, curves), _by_load(axis, curves)]
            findings += [finding for label, points in curves.items() for finding in _findings(axis, label, points)]
    return Section("Against load" if tables else "Across the sweep", tables, drawn, findings) if drawn else None


def _load(axis: str, point: Point) -> str:
    if axis == "load.users":
        return counted(point.x, "user")
    return f"{point.x:g} arrivals/s" if math.isfinite(point.x) else "all at once"


def _findings(axis: str, label: str, points: Sequence[Point]) -> Iterator[Finding]:
    def finding(kind: str, text: str) -> Finding:
        return Finding(kind, "info", f"With {label}, {text}" if label else text[0].upper() + text[1:])

    def at(point: Point) -> str:
        return f"at {_load(axis, point)}" if math.isfinite(point.x) else "with all requests at once"

    def rate(point: Point) -> str:
        return quantity(point.output_tok_s, "tok/s")

    top, bend, best = peak(points), knee(points), best_load(points)
    if top and bend:
        text = f"the knee is {at(bend)}{' or below' if bend is points[0] else ''}, "
        if bend is top:
            text += f"where throughput peaks at {rate(top)}."
        else:
            text += f"with {rate(bend)}; throughput peaks at {rate(top)} {at(top)}."
        before, after = bend.mean("ttft_s.p50"), points[-1].mean("ttft_s.p50")
        if before and after and after > 1.2 * before:
            text += (
                f" More load mostly adds waiting: median TTFT goes from {quantity(before, 's')} to"
                f" {quantity(after, 's')} {at(points[-1])}."
            )
        yield finding("knee", text)
    elif top is points[-1] and _still_rising(points) and sum(bool(point.output_tok_s) for point in points) >= 3:
        text = f"throughput was highest at the largest load, {rate(top)} {at(top)}, so the peak may lie beyond it."
        yield finding("peak", text)
    nearest = max(points, key=lambda point: point.mean("slo_attainment") or 0)
    if (share := (best or nearest).mean("slo_attainment")) is not None:
        within = f"{quantity(share, 'share')} of requests within it"
        if best:
            text = f"the best load that meets the SLO is {_load(axis, best)}: {rate(best)}, with {within}."
        else:
            text = f"no load meets the SLO; the nearest is {_load(axis, nearest)}, with {within}"
            text += " but a queue that never settled." if nearest.has("overloaded") else "."
        yield finding("best_load", text)


def _saturation(axis: str, curves: Curves) -> Table:
    columns = [Column("Sweep")]
    rows: list[list[float | str | None]] = [[label or None] for label in curves]
    for title, find in {"Knee": knee, "Best within the SLO": best_load, "Peak": peak}.items():
        if any(found := [find(points) for points in curves.values()]):
            columns += [Column(title), Column("Output there", "tok/s")]
            for row, point, points in zip(rows, found, curves.values(), strict=True):
                more = " or more" * (find is peak and _still_rising(points))
                row += [_load(axis, point) + more, point.output_tok_s] if point else [None, None]
    tpots = [top.mean("tpot_s.p50") if (top := peak(points)) else None for points in curves.values()]
    if any(tpots):
        columns.append(Column("Median TPOT there", "s"))
        rows = [[*row, tpot] for row, tpot in zip(rows, tpots, strict=True)]
    notes = ["A knee is the smallest load with 90% of the peak throughput."] * any(map(knee, curves.values()))
    if not all(point.output_tok_s for points in curves.values() for point in points):
        notes.append("Loads whose throughput is void or was not measured are left out.")
    slight = all(len(points) < 3 and not best_load(points) for points in curves.values())
    return Table("Saturation", columns, rows, " ".join(notes), detail=slight)


def _still_rising(points: Sequence[Point]) -> bool:
    """No larger load gave a sound figure, and the server met no limit at this one."""
    top = peak(points)
    if not top or math.isinf(top.x) or knee(points) or any(map(top.has, ("overloaded", "sequence_cap", "kv_full"))):
        return False
    return not any(point.output_tok_s for point in points if point.x > top.x)


def _by_load(axis: str, curves: Curves) -> Table:
    placed = [(label, point) for label, points in curves.items() for point in points]
    paths = [path for path in _BY_LOAD if any(point.mean(path) is not None for _, point in placed)]
    rows = [[label or None, _load(axis, point), *map(point.mean, paths)] for label, point in placed]
    return Table("Figures by load", [Column("Sweep"), Column("Load"), *(_BY_LOAD[x] for x in paths)], rows, detail=True)
