import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2]))  # benchmarks/ is not installed

from benchmarks import rig, truth
from benchmarks.table import markdown, milliseconds

REPLIES = """\
request_id,reply_id,arrived_s,ttft_s,e2e_s,prompt_tokens,output_tokens
,trial,1.0,0.1,0.1,3,1
b,reply-b,12.0,0.2,4.0,256,8
a,reply-a,10.0,0.1,4.0,256,8
,reply-c,20.0,0.1,1.0,256,8
d,reply-d,20.5,0.1,1.0,256,8
"""


@pytest.fixture
def replies(tmp_path):
    (tmp_path / "replies.csv").write_text(REPLIES)
    return truth.read_replies(tmp_path, output_tokens=8)


def test_errors_are_matched_by_either_id_and_an_early_time_counts_too(replies):
    reported_s = {"d": 0.1, "reply-c": 0.5, "b": 0.15, "a": 0.101}
    assert truth.ttft_errors_s(replies, reported_s) == pytest.approx([0.001, 0.05, 0.4, 0])


def test_a_client_cannot_leave_a_request_out(replies):
    with pytest.raises(rig.Failed, match="no TTFT for b"):
        truth.ttft_errors_s(replies, {"a": 0.1})


@pytest.mark.parametrize(("start_s", "end_s", "held"), [(12, 14, 2), (10, 16, 8 / 6), (13, 21, 5.5 / 8), (17, 19, 0)])
def test_streams_count_for_their_time_in_the_window(replies, start_s, end_s, held):
    assert truth.mean_in_flight(replies, start_s, end_s) == pytest.approx(held)


def test_each_round_has_its_own_spread(replies):
    assert truth.spreads_s(replies, users=2) == [2, 0.5]


@pytest.mark.parametrize(("slow", "p99_s"), [(9, 0.02), (11, 0.04)])
def test_the_true_gap_weighs_each_bin_by_its_count(tmp_path, slow, p99_s):
    (tmp_path / "gaps.csv").write_text(f"0.02,{1000 - slow}\n0.04,{slow}\n")
    assert truth.gap_p99_s(tmp_path) == p99_s


def test_growth_ignores_the_first_tenth_and_sees_a_peak_that_passes():
    assert truth.growth([10, 500, 100, 100, 120, *[100] * 15]) == pytest.approx(0.2)


def test_cpu_under_load_leaves_out_start_up_and_memory_adds_all_processes():
    samples = [rig.Sample(0, 0, {1: 5}), rig.Sample(2, 2, {1: 7, 2: 3}), rig.Sample(12, 7, {1: 9})]
    usage = rig.Usage(started_s=0, samples=samples)
    assert (usage.cpu_between(4, 10), usage.peak_bytes) == (3, 10)


def test_a_client_that_was_not_measured_gets_no_figure():
    rows = [{"Client": "a", "ms": milliseconds(0.01234, None)}, {"Client": "b", "Why": "it failed"}]
    assert markdown(rows).splitlines()[2:] == ["| a | 12.3 / - |  |", "| b |  | it failed |"]
