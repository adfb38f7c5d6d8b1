import gzip
import os
import signal

import pytest
from product import Folder
from scripted_server import ScriptedServer

from llmload.store import compressed
from llmload.store.folder import Tail
from llmload.store.writer import Writer

NAME = "requests.jsonl"
FIXED = {"kind": "fixed", "input_tokens": 40, "output_tokens": 4}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(compressed, "MEMBER_BYTES", 100)
    return tmp_path / f"{NAME}.gz"


def write(folder, numbers, *, close=True):
    """Returns the file's size after each line."""
    writer, sizes = Writer(folder, compress=True), []
    for number in numbers:
        writer.append(NAME, b"%d\n" % number)
        sizes.append((folder / f"{NAME}.gz").stat().st_size)
    if close:
        writer.close()
    return sizes


def test_each_append_can_be_read_at_once_and_only_once(tmp_path, path):
    tail, writer = Tail(tmp_path / NAME, int), Writer(tmp_path, compress=True)
    for number in range(200):
        writer.append(NAME, b"%d\n%d\n" % (number, -number))
        assert (tail.read(), tail.read()) == ([number, -number], [])
    writer.close()
    assert (tail.read(), tail.damaged) == ([], 0)
    assert len(gzip.decompress(path.read_bytes()).split()) == 400


def test_a_kill_at_any_byte_loses_only_that_append_and_a_resumed_file_is_valid_gzip(tmp_path, path):
    sizes, whole = write(tmp_path, range(1000, 1045)), path.read_bytes()
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        stored = list(range(1000, 1000 + sum(end <= size for end in sizes)))
        tail = Tail(tmp_path / NAME, int)
        assert tail.read() in (stored, [*stored, 1000 + len(stored)])
        assert not tail.damaged
        write(tmp_path, [7])
        assert list(map(int, gzip.decompress(path.read_bytes()).split())) == [*stored, 7]


def test_a_changed_byte_gives_no_wrong_row_and_costs_only_its_member(tmp_path, path):
    write(tmp_path, range(1000, 1100))
    whole = path.read_bytes()
    for place in range(len(whole) // 2):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :])
        tail = Tail(tmp_path / NAME, int)
        rows = tail.read()
        assert set(rows) <= set(range(1000, 1100))
        assert (len(rows), tail.damaged) in ((100, 0), (80, 1)), place


def test_skipping_reads_little_and_misses_nothing(tmp_path, path):
    write(tmp_path, range(20_000))
    tail = Tail(tmp_path / NAME, int)
    tail.skip(lambda row: row < 15_000)
    rows = tail.read()
    assert 13_000 < rows[0] <= 15_000
    assert rows == list(range(rows[0], 20_000))


def test_a_file_that_someone_unpacked_is_read_and_added_to(tmp_path, path):
    write(tmp_path, [1])
    (tmp_path / NAME).write_bytes(gzip.decompress(path.read_bytes()))
    write(tmp_path, [2])
    assert Tail(tmp_path / NAME, int).read() == [1, 2]


@pytest.mark.slow
def test_an_hour_is_compressed_and_survives_a_kill_a_resume_and_a_copy(product):
    folder, settings = product.folder, {"workload": FIXED, "load": {"users": 1, "duration": "1h"}}
    with ScriptedServer() as server:
        process = product.run("--host", server.url, **settings)
        seen = len(process.until(lambda: folder.rows("workers.jsonl") and folder.records()))
        os.killpg(process.popen.pid, signal.SIGKILL)
        product.leaves_nothing()
        product.llmload("report", folder.path).ends_with(3)
        assert folder.summary["cells"][0]["requests"]["ok"] == len(folder.records()) >= seen

        process = product.run("--host", server.url, "--resume", **settings)
        process.until(lambda: folder.records(attempt=2))
        process.signal(signal.SIGINT)
        process.popen.wait(60)
    assert [path.name for path in folder.path.glob("*.jsonl")] == ["events.jsonl"]
    assert len(gzip.decompress((folder.path / f"{NAME}.gz").read_bytes()).splitlines()) == len(folder.records())
    assert "rows_missing" not in folder.findings
    copy = Folder(product.cwd / "copy")
    product.llmload("report", folder.path, "--set", "name=other", "--output", copy.path).popen.wait(60)
    assert copy.metrics == folder.metrics
