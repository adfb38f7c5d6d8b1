"""A sweep's curves, drawn."""

import math
from collections.abc import Iterator, Sequence

from llmload.hooks import Chart, Column, Mark, Series

from .curves import LOADS, Curve

_THROUGHPUT = Column("Output throughput", "tok/s")
_SLOWEST = Column("Slowest user's speed", "tok/s")
_AXES = {"load.users": Column("Users"), "load.rate": Column("Arrival rate", "/s")}
_LATENCIES = {
    "ttft_s.p50": Column("Median TTFT", "s"),
    "ttft_s.p99": Column("p99 TTFT", "s"),
    "tpot_s.p50": Column("Median TPOT", "s"),
    "server.kv_use.max": Column("Most KV cache in use", "share"),
}
_AGAINST_LOAD = {
    "output_tok_s": _THROUGHPUT,
    "fair_share_tok_s": Column("Fair share", "tok/s"),
    "user_tok_s.min": _SLOWEST,
    "goodput_per_s": Column("Goodput", "req/s"),
    **_LATENCIES,
}
_AGAINST_OTHERS = {
    "output_tok_s": _THROUGHPUT,
    "decode_tok_s.p50": Column("Median decode speed", "tok/s"),
    "user_tok_s.min": _SLOWEST,
    **_LATENCIES,
}


def against(axis: str, curves: Sequence[Curve]) -> Iterator[Chart]:
    x = _AXES.get(axis) or Column(axis.rpartition(".")[2].replace("_", " ").capitalize())
    places = sorted({point.x for curve in curves for point in curve.points})
    # All at once has no place on a scale, so with it the loads become names.
    names = {at: f"{at:g}" if at < math.inf else "all at once" for at in places} if math.inf in places else {}
    log_x = not names and places[0] > 0 and places[-1] >= 8 * places[0]
    marks = [Mark(label, places.index(at) if names else at) for at, label in _knees(curves).items() if axis in LOADS]
    repeated = any(len(point.repeats) > 1 for curve in curves for point in curve.points)
    for path, y in (_AGAINST_LOAD if axis in LOADS else _AGAINST_OTHERS).items():
        series = []
        for curve in curves:
            values = [point.mean(path) for point in curve.points]
            if any(value is not None for value in values):
                series.append(Series(curve.label or y.title, [names.get(one.x, one.x) for one in curve.points], values))
        if series:
            title = f"{y.title} against {x.title.lower()}"
            yield Chart(title, "line", x, y, series, marks, log_x, note="Repeats are averaged." if repeated else "")


def trade_off(axis: str, curves: Sequence[Curve]) -> Iterator[Chart]:
    path, title = ("user_tok_s.p50", "user") if axis == "load.users" else ("decode_tok_s.p50", "decode")
    series = []
    for curve in curves:
        if known := [point for point in curve.points if point.mean(path) and point.output_tok_s]:
            speeds = [point.mean(path) or 0 for point in known]
            series.append(Series(curve.label or "Loads", speeds, [point.output_tok_s for point in known]))
    if series:
        x = Column(f"Median {title} speed", "tok/s")
        yield Chart(f"Throughput against {title} speed", "line", x, _THROUGHPUT, series, note="Each point is a load.")


def _knees(curves: Sequence[Curve]) -> dict[float, str]:
    owners: dict[float, list[str]] = {}
    for curve in curves:
        if curve.knee:
            owners.setdefault(curve.knee.x, []).append(curve.label)
    return {at: "knee" if len(own) == len(curves) else f"knee, {'; '.join(own)}" for at, own in owners.items()}
