"""When conversations and users start. Pure: no clock is read."""

import math
import random
from collections.abc import Iterator
from itertools import accumulate, count, repeat

from llmload.model.settings import Gamma, Load

MAX_RATE = 100_000  # arrivals a second, or at once


def schedule(load: Load, seed: int | str) -> Iterator[float]:
    """Seconds from the start, endlessly. The rate climbs evenly from zero during `ramp`."""
    assert load.rate is not None, "only an open loop has a schedule"
    rate, ramp = load.rate, load.ramp
    if math.isinf(rate):
        return repeat(0.0)
    steady: Iterator[float]
    if load.arrivals == "constant":
        steady = (index / rate for index in count())
    else:
        rng = random.Random(f"{seed}/arrivals")
        shape = load.arrivals.gamma if isinstance(load.arrivals, Gamma) else 1.0
        gaps = (rng.gammavariate(shape, 1 / (shape * rate)) for _ in count())
        steady = accumulate(gaps, initial=0.0)
    return (_ramped(t_s, ramp) for t_s in steady)


def _ramped(t_s: float, ramp_s: float) -> float:
    """When a ramped load has offered as much as a steady one has at `t_s`."""
    return math.sqrt(2 * ramp_s * t_s) if t_s < ramp_s / 2 else t_s + ramp_s / 2


def start_offsets(load: Load) -> list[float]:
    """When each user of a closed loop starts."""
    users = load.users or 0
    return [user / load.spawn_rate if load.spawn_rate else user * load.ramp / users for user in range(users)]
