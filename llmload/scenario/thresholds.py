"""Limits on a cell's metrics, such as `ttft_s.p99 < 500ms`."""

import operator
import re
from typing import NamedTuple

from llmload.scenario.units import excerpt, parse_amount, parse_bytes, parse_seconds

_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}


class Threshold(NamedTuple):
    path: str
    op: str
    limit: float

    def holds(self, value: float | None) -> bool:
        """What was not measured fails."""
        return value is not None and bool(_OPERATORS[self.op](value, self.limit))


def parse(text: str) -> Threshold:
    """Raises ValueError. The limit may carry a unit that fits the metric."""
    match = re.fullmatch(r"([^\s<>=]+)\s*(<=|>=|==|<|>)\s*(-?)([^\s<>=].*)", text.strip())
    if not match:
        raise ValueError(f"{excerpt(text)} is not a threshold; write a metric, one of < <= > >= ==, and a limit")
    path, op, minus, limit = match.groups()
    if re.search(r"(?<!tok)(?<!per)_s(\.\w+)?$", path):
        amount = parse_seconds(limit)
    elif path.endswith("_bytes"):
        amount = parse_bytes(limit)
    else:
        units = {"": 1, "k": 1024} | ({} if re.search(r"_s(\.\w+)?$", path) else {"%": 0.01})
        amount = parse_amount(limit, units, f"a limit for {path}; write a plain number")
    return Threshold(path, op, -amount if minus else amount)
