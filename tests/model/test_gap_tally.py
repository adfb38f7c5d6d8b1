from array import array

import numpy as np
import pytest

from llmload.model.gaps import GapTally, seconds_of


def test_gaps_are_counted_within_streams_and_across_batches():
    tally = GapTally()
    for stream in range(100):  # 20,100 chunks, so several batches
        tally.add(array("d", 100 * stream + 0.02 * np.arange(201)), merged=1)
        tally.add(array("d", [5.0]), merged=0)
    gaps = tally.total()
    assert (gaps.counts, gaps.merged) == ([20_000], 100)
    assert seconds_of(np.array(gaps.bins)) == pytest.approx([0.02], rel=0.01)


def test_replies_of_one_chunk_have_no_gaps():
    tally = GapTally()
    tally.add(array("d", [1.0]), merged=0)
    assert tally.total() is None
