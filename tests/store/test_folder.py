import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from installed import analyse
from pytest import approx
from runs import Run

from llmload.analysis import row_loader
from llmload.errors import UsageError
from llmload.model.rows import RunEnded
from llmload.store import folder, lines


def small(path):
    run = Run(path)
    cell = run.cell(load={"users": 2}, thresholds=["ttft_s.p99 < 1"], slo={"ttft_s": 1})
    cell.round(1, 1, [{"tags": {"task": 1, "step": 1}}, {}])
    cell.health(0, 3)
    cell.sample("other", 1, {"value": 1.0}, round=1, edge="start")
    return run


def steady(path, seconds):
    """One user, a request each second, 50 tok/s."""
    run = Run(path)
    cell = run.cell(load={"users": 1, "duration": 9999})
    cell.phase("measure", 0, None)
    for at in range(seconds):
        cell.request(at, output_tokens=50, ttft_s=0.1 if at < seconds - 30 else 0.3)
    cell.outcome = run.outcome = None
    return run


def test_a_tail_gives_each_whole_line_once(tmp_path):
    tail = folder.Tail(tmp_path / "rows.jsonl", int)
    assert tail.read() == []
    tail.path.write_bytes(b"1\r\n\nx\n2")
    assert tail.read() == [1]
    tail.path.write_bytes(b"1\r\n\nx\n23\n")
    assert (tail.read(), tail.read(), tail.damaged) == ([23], [], 1)


def test_a_line_past_the_limit_is_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "LINE_LIMIT_BYTES", 300_000)
    tail = folder.Tail(tmp_path / "rows.jsonl", str)
    tail.path.write_text("".join(f'"{"x" * length}"\n' for length in (1, 290_000, 700_000, 2)))
    assert ([len(row) for row in tail.read()], tail.damaged) == ([1, 290_000, 2], 1)


@pytest.mark.parametrize("name", ["requests", "events", "traffic", "workers", "samples-other"])
def test_a_torn_last_line_is_fine_and_damage_elsewhere_is_not(tmp_path, name):
    path = small(tmp_path).write() / f"{name}.jsonl"
    whole = path.read_bytes()
    path.write_bytes(whole + whole[:20])
    assert analyse(tmp_path).exit_code == 0
    path.write_bytes(whole[:20] + b"\n" + whole)
    report = analyse(tmp_path)
    assert (report.exit_code, report.cells[0].requests.ok) == (3, 2)
    assert f"{name}.jsonl has 1 damaged line" in report.verdict


@pytest.mark.parametrize(
    ("text", "message"), [(None, "not a run folder"), ('{"format": 3}', "upgrade llmload"), ("{", "is damaged")]
)
def test_a_bad_folder_is_refused_with_the_cause(tmp_path, text, message):
    if text:
        (tmp_path / "run.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        analyse(tmp_path)


def test_only_the_last_attempt_counts(tmp_path):
    run = Run(tmp_path)
    first = run.cell()
    first.round(1, 1, [{"status": "error"}])
    first.outcome = None
    run.cell(index=0, attempt=2).round(1, 5, [{}])
    report = run.analyse()
    assert (report.exit_code, len(report.cells), report.cells[0].requests.error) == (0, 1, 0)


def test_after_a_kill_tokens_of_requests_with_no_record_still_count(tmp_path):
    run = steady(tmp_path, 10)
    cell = run.cells[0]
    cell.request(0, user=1, ttft_s=0.5, tpot_s=0.1, output_tokens=90)
    cell.traffic = cell.files()["traffic"]
    cell.records.pop()
    [result] = run.analyse().cells
    assert (result.outcome, result.window_s, result.metrics["output_tok_s"]) == ("unfinished", 10, approx(59))


def test_the_second_that_has_no_row_yet_does_not_lower_the_throughput(tmp_path):
    run = steady(tmp_path, 3)
    run.cells[0].traffic = run.cells[0].files()["traffic"][:2]
    assert run.analyse(live_s=60).cells[0].metrics["output_tok_s"] == approx(50)


def test_the_live_view_reads_only_the_tail(tmp_path):
    path = steady(tmp_path, 600).write() / "requests.jsonl"
    path.write_bytes(b"damaged\n" + path.read_bytes())
    report = analyse(tmp_path, live_s=20)
    [result] = report.cells
    assert (report.live_window_s, result.requests.ok, report.checks) == (20, 20, [])
    paths = ("ttft_s.min", "output_tok_s", "requests_per_s")
    assert [result.metrics[name] for name in paths] == approx([0.3, 50, 1])
    with (tmp_path / "events.jsonl").open("ab") as events:
        events.write(msgspec.json.encode(RunEnded(t_s=600, outcome="stopped")) + b"\n")
    assert "damaged" not in analyse(tmp_path, live_s=20).verdict
    assert "damaged" in analyse(tmp_path).verdict


def test_the_live_view_names_no_fault_from_before_its_window(tmp_path):
    run = steady(tmp_path, 100)
    for t_s in range(100):
        run.cells[0].sample("server_metrics", t_s, {"lost": "reset"} if t_s == 30 else {"span_s": 1, "running": 1})
    assert [run.analyse(live_s=live_s).cells[0].has("server_reset") for live_s in (90, 20)] == [True, False]


def test_the_live_view_shows_the_build_phase_and_then_rounds_as_they_end(tmp_path):
    run = Run(tmp_path)
    cell = run.cell(load={"users": 2})
    cell.outcome = run.outcome = None
    cell.phase("build", 0, None)
    cell.request(1, phase="build", ttft_s=7)
    assert run.analyse(live_s=5).cells[0].metrics["build.ttft_s.max"] == 7
    cell.phase("build", None, 10)
    cell.round(1, 100, [{}, {}])
    cell.phase("measure", 200, None, round=2)
    cell.request(200, round=2)
    [result] = run.analyse(live_s=5).cells
    assert (result.requests.ok, result.metrics["build.ttft_s.max"]) == (2, 7)
    assert "round.2.ttft_s.max" not in result.metrics


def test_a_finished_cell_is_analysed_once_and_in_full(tmp_path, monkeypatch):
    run = Run(tmp_path)
    cell = run.cell()
    for number in range(1, 11):
        cell.round(number, number * 10, [{}])
    cell.outcome = run.outcome = None
    assert run.analyse(live_s=5).cells[0].requests.ok == 4
    cell.outcome, run.outcome = "finished", "finished"
    final = run.analyse()
    assert run.analyse(live_s=5) == final
    monkeypatch.delattr(row_loader.RowLoader, "slicers")
    assert run.analyse(live_s=5) == final


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from leaves(value[key], (*path, key))


ODD = st.sampled_from([None, -1, 0, 1.5, 10**6, 2**63 - 1, 10**30, 1e308, -1e308, "", "x", "build", True, [], {}, [1]])


@given(st.data())
def test_any_damage_gives_a_report_or_a_message(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("run")
    run = small(path)
    if data.draw(st.booleans()):
        run = steady(path, 10)
    file = data.draw(st.sampled_from(sorted(run.write().iterdir())))
    lines = file.read_bytes().splitlines(keepends=True) or [b"[1]"]
    place = data.draw(st.integers(0, len(lines) - 1))
    line, cut = lines[place], data.draw(st.integers(0, len(lines[place])))
    row = json.loads(line)
    *parents, key = data.draw(st.sampled_from(list(leaves(row))))
    holder = row
    for parent in parents:
        holder = holder[parent]
    holder[key] = data.draw(ODD)
    changed = json.dumps(row).encode() + b"\n"
    faults = [
        changed,
        changed,
        changed,
        b"",
        line * 2,
        line[:cut],
        line[:cut] + b"\xff" + line[cut:],
        b"[" * 9999 + b"\n",
    ]
    lines[place] = data.draw(st.sampled_from(faults))
    file.write_bytes(b"".join(lines))
    try:
        report = analyse(path, live_s=data.draw(st.sampled_from([None, 3])))
    except UsageError as error:
        assert file.name in str(error)
    else:
        assert report.exit_code in (0, 1, 3) or file.name == "events.jsonl"
        assert msgspec.json.encode(report)
