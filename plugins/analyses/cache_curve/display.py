"""The cache curve as a sentence, a chart and tables."""

import math
from collections.abc import Iterator

import numpy as np

from llmload.hooks import CellData, CellSettings, Chart, Column, Finding, Mark, Section, Series, Table, quantity

from .check import Point
from .curve import Curve
from .sizing import Sizing

TITLE = "Cache curve"

# Below either, there is nothing to size: the requests share little, or only the start of the chat template.
_LEAST_SHARE, _LEAST_TOKENS = 0.05, 128
_STEPS = np.array([0.001, *np.linspace(0.02, 1, 50)])  # of the best share
_TOKENS, _SHARE = Column("Cache", "tokens"), Column("Hit share", "share")


def section(sizing: Sizing, cell: CellData) -> Section:
    sizes, curve = _sizes(sizing), sizing.curve
    rows = [[size, round(curve.share_at(size), 6)] for size in sizes]
    tables = [*_check_table(sizing), Table(TITLE, [_TOKENS, _SHARE], rows, detail=True, export="cache_curve")]
    unchecked = {} if sizing.points else {"curve_missed": "have the server cache prefixes, and say what it had cached"}
    is_worth_sizing = curve.best_share >= _LEAST_SHARE and curve.needed_tokens >= _LEAST_TOKENS
    if sizing.miss:
        findings = [Finding("curve_missed", "info", _missed(sizing, sizing.miss, cell))]
    elif is_worth_sizing and "kv.needed_tokens" not in cell.void:
        findings = [Finding("cache_size", "info", _sentence(sizing, cell))]
    else:
        findings = []
    return Section(TITLE, tables, [_chart(sizing, sizes, cell)] if curve.best_share else [], findings, unchecked)


def _server_name(sizing: Sizing, cell: CellData) -> str:
    return "the predicted server" if cell.clock == "virtual" else sizing.server.name


def _sentence(sizing: Sizing, cell: CellData) -> str:
    curve, server, served = sizing.curve, sizing.server, cell.measured.metrics.get("kv.cached_share")
    needed = curve.needed_tokens
    size = f"{quantity(needed)} tokens"
    if in_bytes := sizing.bytes_of(needed):
        size += f" ({quantity(in_bytes, 'bytes')}{' for each GPU of an engine' if sizing.token.per_gpu else ''})"
    text = f"A cache of {size} would serve {quantity(curve.share_at(needed), 'share')} of prompt tokens"
    text += f", and no size more than {quantity(curve.best_share, 'share')}"
    name = _server_name(sizing, cell)
    if server.prefix_caching is False:
        return f"{text}; {name} has prefix caching off, so nothing checks that."
    if served is None:
        return f"{text}; {name} gave no sound count of what it served, so nothing checks that."
    text += f"; {name} served {quantity(served, 'share')}"
    if not sizing.is_checked:
        lack = "its GPU cache's part in that is unknown" if server.gpu_tokens else "does not tell its cache's size"
        return f"{text}, but {lack}, so nothing checks the curve."
    in_ram = f" and its RAM tier {quantity(sizing.ram_tokens)}" if sizing.ram_tokens else ""
    reported = cell.measured.metrics.get("server.kv_reported_tokens") or server.gpu_tokens
    about = "" if server.gpu_tokens == reported else "an estimated "
    return f"{text}. Its GPU cache holds {about}{quantity(server.gpu_tokens)} tokens{in_ram}."


def _missed(sizing: Sizing, point: Point, cell: CellData) -> str:
    expected = quantity(point.served + point.error, "share")
    where = f"a cache of {quantity(point.tokens)} tokens ({point.tiers})" if point.tokens else "a cache without limit"
    text = (
        f"The cache curve gives {expected} of prompt tokens for {where}, but {_server_name(sizing, cell)} served"
        f" {quantity(point.served, 'share')}. It does not describe this server, so no size is recommended."
    )
    if any(finding.kind == "foreign_traffic" for finding in cell.findings):
        return f"{text} Other traffic used the cache too."
    if point.error > 0:
        return (
            f"{text} Replicas that don't keep their users, a template that rewrites history, and sliding-window or"
            " linear attention all serve less."
        )
    if CellSettings.read(cell.measured.settings).cache == "reuse":
        return f"{text} The curve starts with an empty cache, and with `cache: reuse` the server's may not have."
    return text


def _sizes(sizing: Sizing) -> list[int]:
    """Two to each doubling, more where the curve is steep, and the server's own."""
    curve, curves, own = sizing.curve, sizing.curves, [mark.x for mark in _marks(sizing)]
    sizes = [*own, curve.needed_tokens]
    for each in (curves.on_gpu, curves.with_tier):
        sizes += map(each.tokens_for, (each.best_share * _STEPS).tolist())
    sizes = [size for size in sizes if size > 0] or [sizing.server.block_tokens or 1]
    last = math.ceil(2 * math.log2(max(sizes))) + 2
    first = max(last - 24, math.floor(2 * math.log2(min(sizes))) - 2)
    return sorted({math.ceil(size) for size in [*sizes, *(2 ** (step / 2) for step in range(first, last + 1))]})


def _marks(sizing: Sizing) -> list[Mark]:
    sizes = {"GPU": sizing.server.gpu_tokens, "RAM": sizing.ram_tokens}
    return [Mark(label, size) for label, size in sizes.items() if size]


def _chart(sizing: Sizing, sizes: list[int], cell: CellData) -> Chart:
    # Far below the server's own cache, the curve only squeezes the part that matters.
    least = min([sizing.curve.needed_tokens, *(mark.x for mark in _marks(sizing))]) / 16
    sizes = [size for size in sizes if size >= least]

    def line(name: str, curve: Curve) -> Series:
        return Series(name, sizes, [round(curve.share_at(size), 4) for size in sizes])

    lines = [line("All on the GPU", sizing.curves.on_gpu), line("With a RAM tier", sizing.curves.with_tier)]
    if sizing.server.has_tier:
        lines.reverse()
    apart = np.abs(np.subtract(*(np.array(each.y) for each in lines))).max() > 0.01 and sizing.server.gpu_tokens
    series = lines if apart else [line("Curve", sizing.curve)]
    series += [
        # A tier of unknown size stands at the far end.
        Series(f"Served: {point.tiers}", [point.tokens or sizes[-1]], [point.served])
        for point in sizing.points
    ]
    title, y = "What a cache of each size would serve", Column("Prompt tokens", "share")
    return Chart(title, "line", _TOKENS, y, series, _marks(sizing), log_x=True, note=" ".join(_notes(sizing, cell)))


def _notes(sizing: Sizing, cell: CellData) -> Iterator[str]:
    token = sizing.token
    yield "Worked out from the prefixes that this cell's requests shared, in their order."
    yield "Another cache would change that order, so the steep part is the least sure."
    if "kv.needed_tokens" in cell.void:
        yield "The token counts behind its sizes are in doubt."
    if sizing.curves.is_partial:
        yield f"It covers the first {sizing.curves.requests:,} measured requests."
    yield "A tier holds copies, so its size is not added to the GPU's, and it lacks each conversation's last reply."
    if any(not point.tokens for point in sizing.points):
        yield "What was served by a cache of unknown size is drawn at the right edge."
    yield f"A token takes {quantity(token.bytes, 'bytes')}, {token.note}." if token.bytes else token.note


def _check_table(sizing: Sizing) -> Iterator[Table]:
    if sizing.points and (sizing.curve.best_share or sizing.miss):
        columns = [Column("Tiers"), _TOKENS, Column("Served", "share"), Column("By the curve", "share")]
        rows = [[point.tiers, point.tokens, point.served, point.highest] for point in sizing.points]
        note = "With no size, the curve's share is that of a cache without limit."
        yield Table("The curve's check", columns, rows, note if None in (p.tokens for p in sizing.points) else "", True)
