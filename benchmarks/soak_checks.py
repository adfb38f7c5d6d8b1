"""A soak with faults against its targets: how much each process grew, and what the report names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from benchmarks import truth
from benchmarks.table import Row, megabytes, target

MOST_GROWTH = 0.05
SAMPLER = "sampler"
_SLACK_S = 8.0  # between a fault and the time that the report gives: users pause, and a process takes time to start
_ANSWERS = ("cache_size",)
_SPAN = re.compile(r"from ([\d,.]+) s to ([\d,.]+) s")


@dataclass
class Life:
    """One process, read each second while the load ran."""

    role: str
    cpu_s: list[float] = field(default_factory=list)
    memory_bytes: list[int] = field(default_factory=list)  # resident
    first: int = 0  # how many readings were taken before it began
    report_bytes: int = 0  # its most while the report was written and shown

    def since(self, reading: int) -> list[int]:
        return self.memory_bytes[max(reading - self.first, 0) :]


class Fault(NamedTuple):
    name: str
    kind: str  # of the finding that must name it, with its time
    start_s: float  # on the run's clock
    end_s: float
    effects: tuple[str, ...] = ()  # other kinds, which may tell what it did


def memory(lives: Sequence[Life], readings: int) -> Iterator[Row]:
    """A process that replaced another is held to the size of the first, so that starting afresh hides no growth."""
    tenth, bases, last = readings // 10, dict[str, int](), {life.role: life for life in lives}
    for life in lives:
        if not (sizes := life.since(tenth)):
            continue
        is_second = life.role in bases
        if is_second:
            growth = max(max(sizes) / bases[life.role] - 1, truth.growth(sizes))
        else:
            bases[life.role] = sizes[0]
            growth = max(sizes) / sizes[0] - 1
        if life.first + len(life.memory_bytes) < readings and life is last[life.role]:
            remark = ", gone"
        else:
            remark = ", started again" if is_second else ", started late" if life.first > tenth else ""
        is_expected = not remark or (life.role, remark) == (SAMPLER, ", started again")
        yield {
            "Process": life.role + remark,
            "CPU, of a core": f"{(life.cpu_s[-1] - life.cpu_s[0]) / len(life.cpu_s):.1%}",
            "MB after the first tenth": f"{bases[life.role] / 1e6:.1f}",
            "Most after that": f"{max(sizes) / 1e6:.1f}",
            "Growth": f"{growth:.1%}",
            **target(growth < MOST_GROWTH and is_expected),
            "MB for the report": megabytes(life.report_bytes) if life.report_bytes else "",
        }


def naming(faults: Sequence[Fault], findings: Sequence[Mapping[str, Any]], failed_s: Sequence[float]) -> Iterator[Row]:
    """Each fault must be named once, at its time and no other. `failed_s` has the end of each request that failed."""
    others = list(findings)

    def take(kind: str) -> str:
        found = next((finding for finding in others if finding["kind"] == kind), None)
        if found:
            others.remove(found)
        return str(found["text"]) if found else ""

    for fault in faults:
        when, text = f"{fault.start_s:,.1f} to {fault.end_s:,.1f}", take(fault.kind)
        said = f"`{fault.kind}`: {text}" if text else "nothing"
        yield {"Fault": fault.name, "When, s": when, "The report says": said, **target(_is_placed(text, fault))}
        for kind in fault.effects:
            if text := take(kind):
                is_its = _all_within(failed_s, fault) if kind == "errors" else _is_placed(text, fault)
                yield {"Fault": "its effect", "The report says": f"`{kind}`: {text}", **target(is_its)}
    for kind in _ANSWERS:
        if text := take(kind):
            yield {"Fault": "none: any run gets this answer", "The report says": f"`{kind}`: {text}"}
    for finding in others:
        yield {"Fault": "none", "The report says": f"`{finding['kind']}`: {finding['text']}", **target(False)}
    if not others:
        yield {"Fault": "none", "The report says": "nothing else", **target(True)}


def _is_placed(text: str, fault: Fault) -> bool:
    times_s = [float(number.replace(",", "")) for span in _SPAN.findall(text) for number in span]
    return len(times_s) == 2 and max(abs(times_s[0] - fault.start_s), abs(times_s[1] - fault.end_s)) <= _SLACK_S


def _all_within(times_s: Sequence[float], fault: Fault) -> bool:
    return all(fault.start_s - 1 <= time_s <= fault.end_s + 1 for time_s in times_s)
