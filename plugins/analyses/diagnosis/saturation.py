"""The knee, the peak and the best load of one curve, from the loads that a conclusion may rest on."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..left_out import why_left_out
from .curves import Point

_NEAR_PEAK = 0.9
_CLEARLY_LARGER = 1.25
_LIMITS = ("sequence_cap", "kv_full")


class LeftOut(NamedTuple):
    x: float
    reason: str
    one_repeat: bool = False  # the load's other repeats count


class Saturation:
    def __init__(self, points: Sequence[Point]) -> None:
        self.points = points
        self.batch = next((point for point in points if math.isinf(point.x) and point.output_tok_s), None)
        self.overloaded = next((point for point in points if point.has("overloaded")), None)
        self.sound = [point for point in points if math.isfinite(point.x) and not self._reason(point)]

    @property
    def left_out(self) -> list[LeftOut]:
        found = []
        for point in self.points:
            if reason := self._reason(point):
                found.append(LeftOut(point.x, reason))
            else:
                found += [LeftOut(point.x, flaw, one_repeat=True) for flaw in point.repeats.flaws]
        return found

    @property
    def peak(self) -> Point | None:
        return max(self.sound, key=lambda point: point.output_tok_s, default=None)

    @property
    def knee(self) -> Point | None:
        """Where the curve flattens; or else the highest rate that the server kept up with, below one it did not."""
        last_kept_up = self.sound[-1] if self.sound and self.overloaded else None
        return _flattening(self.sound) or last_kept_up or self._near_batch()

    @property
    def knee_is_last_kept_up(self) -> bool:
        return bool(self.overloaded and self.sound) and self.knee is self.sound[-1]

    @property
    def best_load(self) -> Point | None:
        """The one with the most goodput, of those where every repeat met the SLO."""
        meeting = [point for point in self.sound if point.mean("slo_met") == 1 and point.attainment is not None]
        return max(meeting, key=lambda point: point.mean("goodput_per_s") or 0, default=None)

    @property
    def still_rising(self) -> bool:
        """Throughput was highest at the largest sound load, and the server met no limit there."""
        peak = self.peak
        return peak is not None and peak is self.sound[-1] and not self.knee and not any(map(peak.has, _LIMITS))

    def _near_batch(self) -> Point | None:
        """A batch is no load that a server sustains, but it shows that higher rates would gain little."""
        found = _flattening([*self.sound, self.batch]) if self.batch else None
        return None if found is self.batch else found

    def _reason(self, point: Point) -> str | None:
        above = self.overloaded is not None and self.overloaded.x < point.x < math.inf
        if reason := why_left_out(point.repeats, above_overloaded=above):
            return reason
        return None if point.output_tok_s else "no sound throughput"


def _flattening(points: Sequence[Point]) -> Point | None:
    """The smallest load with 90% of the peak, once a clearly larger load has shown that the curve flattens."""
    if len(points) < 3:
        return None
    most = max(point.output_tok_s for point in points)
    found = next(point for point in points if point.output_tok_s >= _NEAR_PEAK * most)
    return found if points[-1].x >= _CLEARLY_LARGER * found.x else None
