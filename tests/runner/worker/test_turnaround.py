"""A user's next request leaves before its last is recorded, and may be written ahead. Neither may change a result."""

import pytest
from gevent.event import Event
from virtual_cell import VirtualCell

from llmload.runner import scene
from llmload.runner.messages import Batch, Broken, Remark
from llmload.runner.virtual.clock import VirtualClock
from llmload.runner.worker.backlog import Backlog

PLUGIN = """
class Notes(Workload, frozen=True, kw_only=True):
    kind = "notes"
    ahead: bool = True
    slow: bool = False
    fails_at: int | None = None

    def can_write_ahead(self):
        return self.ahead

    def conversation(self, author):
        author.tally("clipped", "begun")
        if author.number == self.fails_at:
            raise KeyError("oops")
        if self.slow:
            author.scene.count(None)
        tags = {"number": author.number, "draw": author.rng.random()}
        yield Turn(messages=[{"role": "user", "content": author.text(40)}], output_tokens=1, tags=tags)
        author.tally("clipped", "ended")

class Untidy(Workload, frozen=True, kw_only=True):
    kind = "untidy"
    messages: int = 1
    tag: bool = True

    def conversation(self, author):
        part, tags = {"type": "text", "text": "asked"}, {"state": "asked" if self.tag else object()}
        messages = [{"role": "user", "content": [part]}] * self.messages
        reply = yield Turn(messages=messages, output_tokens=1, tags=tags)
        part["text"] = tags["state"] = reply.text = reply.status = "changed"
        messages.clear()

@hookimpl
def declare():
    return Declaration(workloads=[Notes, Untidy])
"""
NOTES = {"kind": "notes"}


@pytest.fixture(autouse=True)
def workloads(install):
    install(turnaround=PLUGIN)


def overload(monkeypatch):
    """From now on, a worker never has a moment to spare."""
    monkeypatch.setattr(VirtualClock, "wait_for_spare_time", lambda _: Event().wait())


def replies(user):
    return 0.9 + user / 7


def tallies(cell):
    return {report.text: report.times for report in cell.reports if isinstance(report, Remark) and report.times}


def failures(cell):
    return [report.reason for report in cell.reports if isinstance(report, Broken)]


def test_the_next_request_is_ready_beforehand_and_leaves_before_the_last_is_recorded(monkeypatch):
    progress = []

    def serve(_user):
        progress.append((len(cell.encoded), len(cell.shown)))
        return 1.0

    monkeypatch.setattr(VirtualClock, "wait_for_spare_time", lambda clock: clock.sleep(0.001))
    cell = VirtualCell(serve, workload=NOTES, load={"users": 1, "requests": 3})
    cell.run()
    assert progress == [(2, 0), (2, 0), (3, 1)]


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(
    ("load", "stop_s"),
    [
        pytest.param({"warmup": {"requests": 7}, "requests": 23}, None, id="counted"),
        pytest.param({"warmup": 1.5, "duration": 4}, None, id="drained"),
        pytest.param({"duration": 4, "drain": 0.2}, None, id="cut"),
        pytest.param({"duration": 60}, 4.2, id="stopped"),
    ],
)
def test_neither_writing_ahead_nor_a_lack_of_spare_time_changes_what_is_stored(monkeypatch, workers, load, stop_s):
    def stored(ahead):
        sent = []
        workload = NOTES | {"ahead": ahead}
        cell = VirtualCell(
            lambda user: sent.append(user) or replies(user), workers, workload=workload, load=load | {"users": 5}
        )
        records = cell.run(stop_s).records()
        assert len(records) == len(cell.shown) == len(sent) == len({record["request_id"] for record in records})
        assert sum(row.get("tokens", 0) for row in cell.rows("traffic.jsonl")) == len(cell.records(status="ok"))
        return [record | {"request_id": None} for record in records], tallies(cell), cell.rows("events.jsonl")

    expected = stored(ahead=False)
    assert stored(ahead=True) == expected
    overload(monkeypatch)
    assert stored(ahead=True) == expected


def test_with_no_spare_time_a_record_is_stored_within_a_second_and_no_work_piles_up(monkeypatch):
    overload(monkeypatch)
    add, store, waiting, delays_s = Backlog.add, VirtualCell._store, [], []

    def add_and_count(backlog, job):
        add(backlog, job)
        waiting.append(len(backlog._jobs))

    def store_and_time(cell, report):
        if isinstance(report, Batch) and "requests.jsonl" in report.lines:
            before = len(cell.rows("requests.jsonl"))
            store(cell, report)
            new = cell.rows("requests.jsonl")[before:]
            delays_s.extend(cell.time.now_s() - row["start_s"] - row["elapsed_s"] for row in new)

    monkeypatch.setattr(Backlog, "add", add_and_count)
    monkeypatch.setattr(VirtualCell, "_store", store_and_time)
    VirtualCell(lambda _: 0.1, workload=NOTES, load={"users": 3, "requests": 150}).run()
    assert len(delays_s) == 150
    assert 0.5 < max(delays_s) < 1
    assert max(waiting) <= 3 * 7  # those of the last 0.6 s


@pytest.mark.parametrize("messages", [1, 100])
def test_a_workload_may_change_what_it_sent_and_received(messages):
    workload = {"kind": "untidy", "messages": messages}
    cell = VirtualCell(lambda _: 1.0, workload=workload, load={"users": 1, "requests": 2}, store_text=True).run()
    asked = {"role": "user", "content": [{"type": "text", "text": "asked"}]}
    expected = "ok", {"state": "asked"}, [*[asked] * messages, {"role": "assistant", "content": "a"}]
    assert [(record["status"], record["tags"], record["messages"]) for record in cell.records()] == [expected] * 2


def test_a_record_that_cannot_be_made_is_reported():
    cell = VirtualCell(lambda _: 1.0, workload={"kind": "untidy", "tag": False}, load={"users": 1, "requests": 1}).run()
    (reason,) = failures(cell)
    assert reason.startswith("a workload failed: ")


def test_a_conversation_fails_only_when_its_turn_comes():
    def run(duration):
        load = {"users": 1, "duration": duration, "drain": 0.1}
        return VirtualCell(lambda _: 1.0, workload=NOTES | {"fails_at": 2}, load=load).run()

    assert failures(run(1.5)) == []
    failed = run(2.5)
    assert len(failed.records(status="ok")) == 2
    assert ["oops" in reason for reason in failures(failed)] == [True]


def test_a_user_waits_for_a_conversation_that_is_half_written(monkeypatch):
    monkeypatch.setattr(scene, "count_tokens", lambda *_, **__: cell.time.sleep(1.5))
    cell = VirtualCell(lambda _: 1.0, workload=NOTES | {"slow": True}, load={"users": 2, "requests": 8})
    records = cell.run().records(status="ok")
    assert sorted(record["tags"]["number"] for record in records) == list(range(8))
    assert failures(cell) == []
