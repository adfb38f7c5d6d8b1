"""The largest value of one setting that passes the thresholds. A value that fails once has failed.

A value whose result is unknown bounds the search as a failure does, but no answer can rest on it.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from llmload.model.settings import Search
from llmload.model.units import spell_tokens
from llmload.scenario import thresholds

MAX_VALUES = 100_000
_SPARE_CELLS = 2  # beyond plain bisection; they pay for starting at a light load
_MOST_UNKNOWN = 3  # cells, each of which has been repeated
_TRIED_LIMITS = 256
_AVERAGED_LIMITS = 32
_RELATIONS = {"<": "below", "<=": "at or below", ">": "above", ">=": "at or above", "==": "at"}


Tried = Sequence[tuple[float, bool | None]]  # each finished cell's value and verdict, in order


class Answer(NamedTuple):
    best: float | None
    text: str
    settled: bool  # the search has ended, and the next larger value is known to fail
    finished: bool = False
    failing: float | None = None  # the smallest value that did not pass

    @property
    def is_exact(self) -> bool:
        return self.settled and self.failing is not None

    @property
    def carried(self) -> float | None:
        """0 if no value passes, and None if none is known to."""
        return self.best or (0 if self.settled else None)

    @property
    def brief(self) -> str:
        """Such as "12", "at least 12" or "none"."""
        if self.best is None:
            return "none" if self.settled else "unknown"
        return f"{'' if self.is_exact else 'at least ' if self.finished else 'perhaps '}{self.best:.12g}"


def default_step(search: Search, *, whole: bool) -> float:
    """Every value of a count; otherwise a round step of about a hundredth of the range."""
    span = search.high - search.low
    if not whole:
        return float(10 ** round(math.log10(span / 200)))
    return int(2 ** max(0, round(math.log2(span / 128)))) if search.setting.endswith("_tokens") else 1


def candidates(search: Search) -> list[float]:
    """Both ends, and the multiples of `step` between them."""
    step = search.step or 1
    multiples = range(math.floor(search.low / step), math.ceil(search.high / step))
    values = {search.low, search.high} | {float(f"{index * step:.12g}") for index in multiples}
    return [value if value % 1 else int(value) for value in sorted(values) if search.low <= value <= search.high]


def next_value(values: Sequence[float], tried: Tried, repeats: int = 1) -> float | None:
    """None once the answer has passed twice, or `repeats` times if that is more, or once too much is unknown."""
    if sum(passed is None for _, passed in tried) >= _MOST_UNKNOWN:
        return None
    best, failing = _bracket(tried)
    low = -1 if best is None else bisect_left(values, best)
    high = len(values) if failing is None else bisect_left(values, failing)
    if high - low == 1:
        return best if best is not None and tried.count((best, True)) < max(2, repeats) else None
    # The geometric middle is gentler on the server than the plain one. Go as near to it as the cells left allow.
    gentle = bisect_left(values, math.sqrt(values[max(low, 0)] * values[high - 1]))
    left = len(values).bit_length() + _SPARE_CELLS - len(tried)
    reach = max(2 ** max(left - 1, 0), (high - low + 1) // 2)
    return values[min(max(gentle, high - reach, low + 1), low + reach, high - 1)]


def cell_counts(search: Search, repeats: int) -> tuple[int, int]:
    """The fewest and the most cells that it tries, wherever the limit lies."""
    values = candidates(search)
    limits = [-math.inf, *values[:: len(values) // _TRIED_LIMITS + 1], math.inf]
    counts = [_cells_tried(values, [], repeats, limit) for limit in limits]
    return min(counts), max(counts)


def cells_to_come(values: Sequence[float], tried: Tried, repeats: int) -> float:
    """How many more cells it tries, on average over where the limit may still lie."""
    best, failing = _bracket(tried)
    limits = [-math.inf, *values]
    limits = [x for x in limits if (best is None or x >= best) and (failing is None or x < failing)]
    limits = limits[:: len(limits) // _AVERAGED_LIMITS + 1]
    return sum(_cells_tried(values, tried, repeats, limit) - len(tried) for limit in limits) / len(limits)


def _cells_tried(values: Sequence[float], so_far: Tried, repeats: int, limit: float) -> int:
    """By the end of a search in which every value up to the limit passes."""
    tried = list(so_far)
    while (value := next_value(values, tried, repeats)) is not None:
        tried.append((value, value <= limit))
    return len(tried)


def _bracket(tried: Tried) -> tuple[float | None, float | None]:
    """The largest value that passed, below the smallest that did not; and that one."""
    failing = min((value for value, passed in tried if not passed), default=None)
    return max((value for value, _ in tried if failing is None or value < failing), default=None), failing


def answer(plain_scenario: dict[str, Any], tried: Tried, causes: Mapping[float, str] = {}) -> Answer:
    """`causes` says why a value did not pass, where the goal does not."""
    stored = plain_scenario["search"]
    search = Search(setting=stored["setting"], low=stored["from"], high=stored["to"], step=stored.get("step"))
    if not tried:
        return Answer(None, "The search ended before any cell did.", settled=False)
    best, failing = _bracket(tried)
    unknown = failing is not None and (failing, False) not in tried
    wanted = goal(plain_scenario)
    cause = "" if failing is None else causes.get(failing, "").rstrip(".")
    every_time = " every time" if (failing, True) in tried else ""
    setting = search.setting
    does_not = "do not" if _is_plural(setting, failing) else "does not"
    if best is not None:
        text = f"{_subject(setting, best, plain_scenario)} {'keep' if _is_plural(setting, best) else 'keeps'} {wanted}"
        if failing is not None and unknown:
            text += f"; the result at {_amount(setting, failing)} is unknown, so the limit may be higher"
        elif failing is not None:
            text += f"; {_amount(setting, failing)} {does_not}{' pass' if cause else ''}{every_time}"
        elif best == search.high:
            text += "; that is the largest value searched, so raise search.to to find the limit"
    else:
        assert failing is not None
        subject = _subject(setting, failing, plain_scenario)
        if unknown:
            text = f"No value is known to pass; the result for {subject} is unknown"
        else:
            text = f"{subject} {does_not} {'pass' if cause else f'keep {wanted}'}{every_time}"
            if failing == search.low:
                text += "; that is the smallest value searched, so none passes"
    if failing is not None and cause:
        text += f". At {_amount(setting, failing)}: {cause}"
    repeats = plain_scenario.get("load", {}).get("repeats", 1)
    finished = next_value(candidates(search), tried, repeats) is None
    text += "." if finished else ". The search is not finished, so this is unconfirmed."
    return Answer(best, text, settled=finished and not unknown, finished=finished, failing=failing)


def goal(plain_scenario: dict[str, Any]) -> str:
    """What its thresholds ask, to follow the word "keep"."""
    return " and ".join(map(_goal, plain_scenario.get("thresholds", ()))) or "within the thresholds"


def _goal(text: str) -> str:
    path, op, limit = thresholds.split(text)
    if path == "user_tok_s.min":
        return f"the slowest {_RELATIONS[op]} {limit.removesuffix('tok/s').strip()} tok/s"
    return f"{path} {_RELATIONS[op]} {limit}"


def _amount(setting: str, value: float) -> str:
    return spell_tokens(value) if setting.endswith("_tokens") else f"{value:.12g}"


def _is_plural(setting: str, value: float | None) -> bool:
    return setting.endswith(".history_tokens") or (setting in ("load.users", "load.rate") and value != 1)


def _subject(setting: str, value: float, scenario: dict[str, Any]) -> str:
    amount = _amount(setting, value)
    if setting == "load.users":
        history, *others = {str(workload.get("history_tokens")) for workload in scenario.get("workload") or [{}]}
        sized = f" with {_histories(int(history))}" if history.isdigit() and not others else ""
        return _so_many(amount, "user") + sized
    if setting == "load.rate":
        return f"{_so_many(amount, 'conversation')} a second"
    if setting.endswith(".history_tokens"):
        users = scenario.get("load", {}).get("users")
        return f"{_histories(value)} for {_so_many(str(users), 'user')}" if users else _histories(value)
    return f"{setting} at {amount}"


def _so_many(count: str, noun: str) -> str:
    return f"1 {noun}" if count == "1" else f"{count} {noun}s"


def _histories(tokens: float) -> str:
    """A bare number would read as how many there are."""
    size = spell_tokens(tokens)
    return f"{size}-token histories" if size[-1].isdigit() else f"{size} histories"
