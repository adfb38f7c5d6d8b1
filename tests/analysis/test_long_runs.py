"""A long cell is analysed from pages on disk, a batch at a time. With tiny ones, a short cell takes the same path."""

import json
import shutil
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from installed import analyse
from product import ROOT
from runs import Run

from llmload.analysis.plugin_runner import encode
from llmload.errors import UsageError
from llmload.model import columns
from llmload.model.rows import Sample
from llmload.store import pages
from llmload.store.columns import ColumnBuilder


def make_tiny(patch, page_rows=16):
    patch.setattr(pages, "PAGE_ROWS", page_rows)
    patch.setattr(pages, "_ROWS_AT_ONCE", 5 * page_rows)
    patch.setattr(pages, "_PAGES_AT_ONCE", 2)
    patch.setattr(pages, "_MOST_IN_MEMORY_BYTES", 1)
    patch.setattr(columns, "BATCH_ROWS", 3 * page_rows + 1)


def leaves(value, path=""):
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(each, f"{path}/{key}")
    else:
        yield path, value


def whole_report(folder):
    return dict(leaves(json.loads(encode(analyse(folder)))))


def differences(found, expected):
    """Sums are added up in another order."""
    close = {path: pytest.approx(x, rel=1e-9) if isinstance(x, float) else x for path, x in expected.items()}
    return {path: (found.get(path), close.get(path)) for path in found | close if found.get(path) != close.get(path)}


def troubled(folder, load, killed):
    """An outage, a pause, replies without usage, one that came at once, and some that hang at the end."""
    run, rng = Run(folder), np.random.default_rng(1)
    cell = run.cell(load=load | {"duration": 120, "window": 60}, slo={"ttft_s": 0.15})
    cell.phase("measure", 0, None if killed else 120, idle=(True, False))
    for number in range(230):
        who = {"user": number % 5, "conversation": f"c{number % 5}-{number // 20}", "turn": number % 20 // 5 + 1}
        fields = {"ttft_s": rng.uniform(0.05, 0.2), "first_chunk_tokens": 1, "tags": {"step": who["turn"]}}
        if 100 <= number < 120:
            fields = {"status": "error", "error_kind": "connect_failed"}
        elif number % 40 == 7:
            fields |= {"tokens_estimated": True, "bounds": {"least_output_tokens": 50, "most_output_tokens": 200}}
        elif number == 150:
            fields |= {"tpot_s": 1e-6}
        elif number >= 228:
            fields |= {"status": "cut", "elapsed_s": 6, "silent_s": 4}
        cell.request(number / 2, **who | fields)
    cell.health(0, 120)
    cell.workers[30].loop_lag_s = 8
    if killed:
        cell.outcome = run.outcome = None
    return run.write()


@pytest.mark.parametrize(("load", "killed"), [({"users": 5}, False), ({"rate": 2}, True)])
def test_a_troubled_cell_has_the_same_report_in_pages(tmp_path, monkeypatch, load, killed):
    folder = troubled(tmp_path, load, killed)
    expected, files = whole_report(folder), set(folder.iterdir())
    assert {"outage", "client_paused", "estimated_tokens", "stalled_requests"} <= set(expected.values())
    assert "plugin_failed" not in expected.values()
    make_tiny(monkeypatch)
    assert not differences(whole_report(folder), expected)
    assert set(folder.iterdir()) == files


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_real_run_has_the_same_report_in_pages(monkeypatch, name):
    expected = whole_report(ROOT / "tests" / name)
    make_tiny(monkeypatch, page_rows=4)
    assert not differences(whole_report(ROOT / "tests" / name), expected)


def built(folder, values):
    builder = ColumnBuilder(Sample, folder)
    rows = [Sample(t_s=0, cell=0, phase="measure", values={} if x is None else {"x": x}) for x in values]
    for start in range(0, len(rows), 3):
        builder.extend(rows[start : start + 3])
    return builder.build()


@given(st.lists(st.sampled_from([None, None, 1.0, 2.5, "a", "b"]), min_size=1, max_size=30), st.data())
def test_a_column_that_comes_late_or_turns_to_text_keeps_its_values(tmp_path, values, data):
    picked = data.draw(st.lists(st.integers(0, len(values) - 1), max_size=30))
    with pytest.MonkeyPatch.context() as patch:
        make_tiny(patch, page_rows=2)
        rows = built(tmp_path, values).where(np.array(picked, int))
        names, codes = rows.codes("x")
        expected = [values[place] for place in picked]
        assert [None if x != x else x for x in rows["x"].tolist()] == expected
        assert [[*names, None][code] for code in codes] == expected


@pytest.mark.parametrize("is_roomier", [True, False])
def test_pages_go_where_there_is_more_room_and_a_lack_of_it_is_said(tmp_path, monkeypatch, is_roomier):
    def full(*_):
        raise OSError(28, "No space left on device")

    make_tiny(monkeypatch)
    monkeypatch.setattr(pages.pickle, "dump", full)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=(path == str(tmp_path)) == is_roomier))
    used = tmp_path if is_roomier else tempfile.gettempdir()
    with pytest.raises(UsageError, match=f"temporary file in {used}, .*No space left.*make room"):
        built(tmp_path, np.arange(40.0).tolist())
