"""The runner's arithmetic, and its care for files."""

import subprocess
import sys

import pytest

from llmload.errors import UsageError
from llmload.store.writer import Writer


def in_patched_process(code):
    """Importing the runner imports Locust, which would patch the process that runs all the other tests."""
    return subprocess.run([sys.executable, "-c", f"import locust\n{code}"], capture_output=True, text=True, check=True)


def test_tokens_count_when_they_arrive():
    code = """
from llmload.model.turn import Timing
from llmload.store.records import tokens_between
counted = Timing(sent=0, ended=4, chunk_times=[1, 2, 3, 4], chunk_totals=[1, 5, 6, 12])
uncounted = Timing(sent=0, ended=4, chunk_times=[1, 2, 3, 4])
for timing in (counted, uncounted):
    print(*(float(tokens_between(*window, timing, 12)) for window in [(0, 9), (1.5, 3.5), (3.5, 9), (5, 9), (3, 2)]))
"""
    assert in_patched_process(code).stdout.splitlines() == ["12.0 5.0 6.0 0.0 0.0", "12.0 6.0 3.0 0.0 0.0"]


def test_locusts_statistics_are_kept_from_growing():
    code = """
import time
from locust.env import Environment
from llmload.runner.locust.stats import trim
environment = Environment()
stats = environment.stats
stats.history += range(3000)
for age in range(0, 1000, 100):
    stats.total.num_reqs_per_sec[int(time.time()) - age] = 1
trim(environment)
print(len(stats.history), len(stats.total.num_reqs_per_sec))
"""
    assert in_patched_process(code).stdout.split() == ["1500", "1"]


@pytest.mark.parametrize("torn", [b"", b'{"cel', b"x" * 200_000], ids=["whole", "torn", "long and torn"])
@pytest.mark.parametrize("kept", [b"", b"{}\n"], ids=["first line", "later line"])
def test_a_torn_line_is_dropped_before_more_is_written(tmp_path, kept, torn):
    (tmp_path / "requests.jsonl").write_bytes(kept + torn)
    writer = Writer(tmp_path)
    writer.append("requests.jsonl", b"[]\n")
    writer.close()
    assert (tmp_path / "requests.jsonl").read_bytes() == kept + b"[]\n"


def test_two_runs_cannot_write_to_one_folder(tmp_path):
    first = Writer(tmp_path)
    with pytest.raises(UsageError, match="another run"):
        Writer(tmp_path)
    first.close()
