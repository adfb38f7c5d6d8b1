"""The soak's checks can fail."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2]))  # benchmarks/ is not installed

from benchmarks.soak_checks import Fault, Life, memory, naming

FAULTS = [Fault("restart", "outage", 1080, 1096, ("errors", "server_reset")), Fault("kill", "sampler_gap", 2880, 2880)]
OUTAGE = "outage", "Nothing was served from 1,080.2 s to 1,096.5 s."
GAP = "sampler_gap", "No samples from 2,879.5 s to 2,882.0 s."
RESET = "server_reset", "No readings from 1,080.0 s to 1,098.0 s."


def life(role, sizes, first=0):
    return Life(role, [0.0] * len(sizes), sizes, first)


@pytest.mark.parametrize(
    ("lives", "growth", "target"),
    [
        ([life("master", [50, *[100] * 18, 104])], "4.0%", "met"),  # the first tenth is free
        ([life("master", [*[100] * 10, 105, *[100] * 9])], "5.0%", "MISSED"),
        ([life("sampler", [100] * 15), life("sampler", [101] * 5, first=15)], "1.0%", "met"),
        ([life("sampler", [100] * 15), life("sampler", [110] * 5, first=15)], "10.0%", "MISSED"),
        ([life("sampler", [100] * 15), life("sampler", [80, 85, 90, 95, 100], first=15)], "25.0%", "MISSED"),
        ([life("analyst", [100] * 15), life("analyst", [100] * 5, first=15)], "0.0%", "MISSED"),  # nobody killed it
        ([life("other", [100] * 5, first=15)], "0.0%", "MISSED"),
    ],
)
def test_growth_counts_from_the_first_tenth_of_the_run_across_a_restart(lives, growth, target):
    *_, row = memory(lives, readings=20)
    assert (row["Growth"], row["Target"]) == (growth, target)


def test_a_process_that_does_not_come_back_is_a_miss():
    (row,) = memory([life("sampler", [100] * 15)], readings=20)
    assert (row["Process"], row["Target"]) == ("sampler, gone", "MISSED")


@pytest.mark.parametrize(
    ("findings", "failed_s", "misses"),
    [
        ([OUTAGE, GAP, RESET, ("errors", "2 failed."), ("cache_size", "1 GB would do.")], [1080.1, 1095], 0),
        ([OUTAGE], [], 1),
        ([OUTAGE, GAP, GAP], [], 1),
        ([OUTAGE, GAP, ("drift", "TTFT rose.")], [], 1),
        ([OUTAGE, ("sampler_gap", "No samples for 2.5 s.")], [], 1),
        ([OUTAGE, ("sampler_gap", RESET[1])], [], 1),
        ([OUTAGE, ("sampler_gap", f"{GAP[1]} {RESET[1]}")], [], 1),
        ([OUTAGE, GAP, ("errors", "2 failed.")], [1090, 2000], 1),
    ],
)
def test_each_fault_is_named_once_at_its_time_and_nothing_else_is(findings, failed_s, misses):
    rows = naming(FAULTS, [{"kind": kind, "text": text} for kind, text in findings], failed_s)
    assert [row.get("Target") for row in rows].count("MISSED") == misses
