import csv

import msgspec
from installed import write_all
from runs import Run

from llmload.model.report import Report
from llmload.model.sections import Column, Table, Value
from llmload.report.text import as_text

STRANGER = """
    import numpy as np
    from llmload.hooks import Value

    @hookimpl
    def declare():
        stats = {"stats": STATS, "extremes": ("shortest reply", "longest")}
        return Declaration(metrics=[Metric("words", "words", "higher", "Words", **stats)])

    @hookimpl
    def measure(data):
        return distribution("words", data.requests["output_tokens"])

    @hookimpl
    def analyse_cell(cell):
        rows = [[scope, Value(np.float64(0.25), "s", void=True), 2] for scope in cell.parts if scope.kind == "round"]
        return Section("Mine", [Table("Mine", list(map(Column, "abc")), rows, export="mine")])

    @hookimpl
    def analyse_run(run):
        return Section("Mine", verdict=f"Nobody minded{run.at(run.cells)}")
"""


def test_each_kind_of_entry_is_formatted_and_only_numbers_go_to_the_right():
    columns = [Column("Name"), Column("Plain", "s"), Column("Mixed"), Column("Text"), Column("Range", numeric=True)]
    rows = [
        ["a", 0.25, Value(0.25, "s", void=True), "3 errors", "1-2"],
        ["b", None, Value(20, "tok/s", margin=1.5), None, "3-4"],
        ["c", 2, Value(None, "s", void=True), "4xx", None],
    ]
    table = as_text(Table("T", columns, rows), 99)
    assert table.rows == [
        ["a", "250 ms", "250 ms (void)", "3 errors", "1-2"],
        ["b", "-", "20 tok/s ± 1.50", "-", "3-4"],
        ["c", "2 s", "-", "4xx", "-"],
    ]
    assert table.numeric == [False, True, True, False, True]
    assert table.highlighted == {"250 ms (void)", "fail", "void"}


def test_a_strangers_values_scopes_and_sentences_reach_the_files(install, tmp_path):
    install(stranger=STRANGER)
    run = Run(tmp_path / "run")
    run.cell().round(1, 1, [{"output_tokens": 50}, {"output_tokens": 70}])
    report = run.analyse()
    assert report.verdict.startswith("No request failed. Nobody minded. The server gave")
    assert report.verdict.endswith("The shortest reply got 50 words and the longest 70 words.")
    write_all(report, run.folder)
    stored = msgspec.json.decode((run.folder / "report.json").read_bytes(), type=Report)
    assert stored.cells[0].sections["stranger"].tables[0].rows == [["round.1", Value(0.25, "s", void=True), 2]]
    assert list(csv.reader((run.folder / "mine.csv").read_text().splitlines()))[1][-3:] == ["round.1", "0.25", "2"]
    assert "<mark>250 ms (void)</mark>" in (run.folder / "report.html").read_text()


def test_a_report_of_release_1_still_gives_the_tables_of_a_plugin_that_is_gone(tmp_path):
    run = Run(tmp_path, plugins=["gone"])
    run.cell().round(1, 1, [{}])
    stored = msgspec.to_builtins(run.analyse())
    table = {
        "title": "Old",
        "columns": [{"title": "a", "unit": ""}, {"title": "b", "unit": "s"}],
        "rows": [["1 ms", 2]],
    }
    stored["declared"] = [{"name": "old", "unit": "", "better": None, "label": "Old", "sources": None}]
    stored["cells"][0] |= {
        "sections": {"gone": {"title": "Old", "tables": [table], "charts": [], "findings": [], "unchecked": {}}},
        "checks": [{"rule": "old > 1", "outcome": "pass", "text": "old was 2"}],
    }
    (tmp_path / "report.json").write_bytes(msgspec.json.encode(stored))
    assert as_text(run.analyse().cells[0].sections["gone"].tables[0], 99).rows == [["1 ms", "2 s"]]
