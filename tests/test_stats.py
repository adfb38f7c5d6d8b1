import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from runs import histogram

from llmload.hooks import GapHistogram, distribution
from llmload.model.rows import Sample
from llmload.stats import t_quantile
from llmload.store.columns import ColumnBuilder


@given(st.lists(st.floats(1e-5, 1000), min_size=1, max_size=50))
def test_a_gap_histogram_is_within_one_percent_of_numpy(gaps_s):
    gaps = GapHistogram()
    gaps.add(histogram(gaps_s))
    expected = [np.mean(gaps_s), *np.percentile(gaps_s, [0, 50, 90, 95, 99, 100])]
    assert list(gaps.distribution("itl_s").values()) == approx(expected, rel=0.01)


def test_a_lower_bound_can_raise_a_statistic_and_never_lower_one():
    figures = distribution("x", [2, 4, np.nan], at_least=[0.001, 30])
    assert (figures["x.min"], figures["x.p50"], figures["x.max"]) == (2, 3, 30)
    assert set(distribution("x", []).values()) == {None}


@pytest.mark.parametrize(("degrees", "tabulated"), [(1, 12.706), (2, 4.303), (4, 2.776), (30, 2.042), (1000, 1.962)])
def test_students_t(degrees, tabulated):
    assert t_quantile(0.975, degrees) == approx(tabulated, abs=0.002)


def test_columns_take_sparse_and_mixed_keys_and_group_in_order(tmp_path):
    builder = ColumnBuilder(Sample, tmp_path)
    first = Sample(t_s=0, cell=0, phase="measure", round=2, values={"a": 1.0})
    builder.extend([first, msgspec.structs.replace(first, round=None, edge="start", values={})])
    builder.extend([msgspec.structs.replace(first, round=1, edge="end", values={"a": "x", "b": 2.0})])
    rows = builder.build()
    assert rows["a"].tolist() == [1, None, "x"]
    np.testing.assert_equal([rows["b"], rows["absent"]], [[np.nan, np.nan, 2], [np.nan] * 3])
    assert [(value, group["edge"].tolist()) for value, group in rows.groups("round")] == [(1, ["end"]), (2, [None])]
    assert [[value for value, _ in rows.groups(name)] for name in ("edge", "a")] == [["end", "start"], [1, "x"]]
