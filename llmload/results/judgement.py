"""What the running test is told about a cell that has ended."""

from typing import NamedTuple

from llmload.results.rows import Setback


class Judgement(NamedTuple):
    passed: bool | None  # None if that is unknown
    setback: Setback | None  # set if the cell is to be repeated
