import argparse

import pytest
from runs import Run

from llmload.commands import compare
from llmload.errors import UsageError


def stored(folder, ttft_s):
    folder.mkdir(parents=True)
    run = Run(folder)
    run.cell(load={"users": 2}).round(1, at=1, requests=[{"ttft_s": ttft_s}] * 2)
    run.analyse()
    return str(folder)


def main(*words):
    parser = argparse.ArgumentParser()
    compare.add_arguments(parser)
    return compare.main(parser.parse_args(words))


def test_it_gates_two_folders_of_one_name_and_leaves_them_alone(tmp_path, capsys):
    def contents():
        return {path: path.read_bytes() for path in (tmp_path / "runs").rglob("*") if path.is_file()}

    old, new = stored(tmp_path / "runs/main/out", 0.2), stored(tmp_path / "runs/branch/out", 0.3)
    before = contents()
    files = "--markdown", str(tmp_path / "new/a.md"), "--html", str(tmp_path / "a.html")
    assert main(old, new, "--fail-on", "ttft_s.p50:10%", *files) == 1
    assert "FAILED: Regression beyond ttft_s.p50:10% in 1 cell." in capsys.readouterr().out
    for name in ("new/a.md", "a.html"):
        assert "went from 200 ms to 300 ms in branch/out, 50% worse" in (tmp_path / name).read_text()
    assert main(new, old, new, "--fail-on", "ttft_s.p50:10%") == 0
    assert contents() == before


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    run = stored(tmp_path / "run", 0.2)
    with pytest.raises(UsageError, match="name another file"):
        main(run, run, "--html", str(tmp_path))
