"""Quantities as people write them, and the types that settings are declared with."""

import math
import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from msgspec import Struct


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The base of every group of settings. Raise ValueError in `__post_init__` to refuse a combination."""


class Unit(NamedTuple):
    """Marks a setting as read by `parse`, which raises ValueError with what to write instead."""

    parse: Callable[[object], object]


class Distribution(Struct, frozen=True):
    """A length or a pause. `a` and `b` are the value; low and high; mean and deviation; or median and sigma."""

    a: float
    b: float = 0.0
    shape: Literal["constant", "uniform", "normal", "lognormal"] = "constant"
    min: float = 0.0
    max: float = math.inf

    def draw(self, rng: random.Random) -> float:
        match self.shape:
            case "constant":
                value = self.a
            case "uniform":
                value = rng.uniform(self.a, self.b)
            case "normal":
                value = rng.gauss(self.a, self.b)
            case "lognormal":
                value = self.a * math.exp(rng.gauss(0, self.b))
        return min(max(value, self.min), self.max)

    def draw_tokens(self, rng: random.Random) -> int:
        return max(1, round(self.draw(rng)))

    @property
    def largest(self) -> float:
        """Infinite for a normal or log-normal distribution with no `max`."""
        return min({"constant": self.a, "uniform": self.b}.get(self.shape, math.inf), self.max)


def parse_count(value: object) -> int:
    match = re.fullmatch(r"(\d[\d_]*(?:\.\d+)?)\s*([km]?)", str(value).strip().lower())
    if not match:
        raise ValueError(f"{value!r} is not a count; write 32768 or 32K")
    return round(float(match[1]) * {"": 1, "k": 1024, "m": 1024**2}[match[2]])


def parse_seconds(value: object) -> float:
    return float(str(value))


def parse_bytes(value: object) -> int:
    return int(str(value))


Count = Annotated[int, Unit(parse_count)]
PositiveCount = Annotated[int, Unit(parse_count)]
Bytes = Annotated[int, Unit(parse_bytes)]
Seconds = Annotated[float, Unit(parse_seconds)]
PositiveSeconds = Annotated[float, Unit(parse_seconds)]
Number = Annotated[float, Unit(parse_seconds)]  # finite, above zero
Share = Annotated[float, Unit(parse_seconds)]  # 0 to 1
Rate = Annotated[float, Unit(parse_seconds)]  # above zero, or inf
Tokens = Annotated[Distribution, Unit(parse_count)]
Pause = Annotated[Distribution, Unit(parse_seconds)]
File = Annotated[Path, Unit(str)]  # relative to the scenario file
