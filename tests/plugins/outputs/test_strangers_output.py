import gzip
import json
from pathlib import Path

import pytest
from installed import write_all
from runs import Run

from llmload import cli

BUILT_IN = {"summary.json", "junit.xml", "cells.csv", "users.csv", "report.md", "report.json", "report.html"}
BUILT_IN |= {"cells-brief.csv"}
EXAMPLE = Path(__file__).parents[3] / "examples" / "rates.py"


def with_output(body):
    return f"""
        from llmload.hooks import Output

        def render(report):
            {body}

        @hookimpl
        def declare():
            return Declaration(outputs=[Output("mine", render), Output("later", lambda report: {{"later.bin": b"1"}})])
    """


def written(tmp_path, **settings):
    """The folder, and its new files. What was stored must be as it was."""
    run = Run(tmp_path / "run")
    run.cell(**settings).round(1, 1, [{"ttft_s": 1, "output_tokens": 101}])
    report = run.analyse()
    (run.folder / "server-1.log").write_text("started")
    (run.folder / "kept").mkdir()
    stored = {path: path.read_bytes() for path in run.folder.iterdir() if path.is_file()}
    write_all(report, run.folder)
    assert {path: path.read_bytes() for path in stored} == stored
    return run.folder, {path.name for path in run.folder.iterdir() if path.is_file() and path not in stored}


def test_the_manuals_example_writes_its_file(install, tmp_path):
    install(rates=EXAMPLE.read_text())
    folder, names = written(tmp_path)
    assert names == BUILT_IN | {"rates.tsv"}
    assert (folder / "rates.tsv").read_text() == "cell\t50.5\n"


def test_a_plugin_that_is_off_writes_nothing(install, tmp_path):
    install(stranger=with_output('return {"mine.txt": ""}'))
    assert written(tmp_path, plugins={"stranger": False})[1] == BUILT_IN


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("raise KeyError('oops')", "KeyError: 'oops' (stranger.py:"),
        ("raise OSError('its own trouble')", "its own trouble"),
        ("return None", "AttributeError"),
        ("return {'mine.txt': 3}", "AttributeError"),
        *(
            (f"return {{'mine.txt': '', {name!r}: ''}}", "belongs to the run or to another output")
            for name in ("requests.jsonl", "Run.JSON", "server-1.log", "report.html", "summary.json", "kept")
        ),
        *(
            (f"return {{{name!r}: ''}}", "is not a plain file name")
            for name in ("../mine.txt", "kept/mine.txt", "..", "", "run.json.", "x" * 300)
        ),
    ],
)
def test_an_output_that_fails_is_named_and_loses_only_its_own_files(install, tmp_path, capsys, body, cause):
    install(stranger=with_output(body))
    folder, names = written(tmp_path)
    assert names == BUILT_IN | {"later.bin"}
    assert not list(tmp_path.rglob("mine.txt"))
    assert json.loads((folder / "summary.json").read_text())["complete"]
    assert cause in capsys.readouterr().err
    for name in ("report.md", "report.html"):
        assert "The output mine failed" in (folder / name).read_text()


def test_an_output_may_pack_the_requests_but_never_replaces_those_that_are_stored_packed(install, tmp_path):
    install(stranger=with_output("return {'requests.jsonl.gz': b'mine'}"))
    folder, _ = written(tmp_path)
    plain, packed = folder / "requests.jsonl", folder / "requests.jsonl.gz"
    assert packed.read_bytes() == b"mine"

    packed.write_bytes(stored := gzip.compress(plain.read_bytes()))
    plain.unlink()
    assert cli.main(["report", str(folder)]) == 0
    assert packed.read_bytes() == stored
