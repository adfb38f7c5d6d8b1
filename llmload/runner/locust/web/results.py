"""The runs in the results folder, which is all that the web UI may read. Sidecars do the reading."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from flask import abort

from llmload.report.run_list import holds_run
from llmload.runner.locust.controller import RunController
from llmload.runner.master.sidecar import Sidecar
from llmload.runner.master.sidecar_tasks import Analyst, Archive
from llmload.store.folder import stored_path

Args = TypeVarTuple("Args")
T = TypeVar("T")

_DOWNLOADS = ("report.html", "report.md", "summary.json", "cells.csv", "users.csv", "junit.xml", "requests.jsonl")


class Results:
    def __init__(self, controller: RunController, plugins: Sequence[str]) -> None:
        self._controller, self.root = controller, controller.results
        # Apart from the run's own analyst, so that opening a long run can't delay the next cell.
        self.archive = Sidecar(Archive, plugins, niceness=10)

    def close(self) -> None:
        self.archive.stop()

    def id_of(self, folder: Path) -> str:
        """With --resume, the results folder is a run itself."""
        return "." if folder == self.root else folder.name

    def folder(self, run_id: str | None) -> Path:
        """None stands for the latest run. Answers 404 for whatever is not a run in the results folder."""
        if run_id is None and self._controller.run:
            run_id = self.id_of(self._controller.run.folder)
        if not run_id or run_id not in (".", Path(run_id).name) or not holds_run(self.root / run_id, self.root):
            abort(404, "There is no such run in the results folder.")
        return self.root / run_id

    def is_running(self, folder: Path) -> bool:
        run = self._controller.run
        return bool(run and run.folder == folder and self._controller.busy)

    def ask(self, method: Callable[[Analyst, Path, *Args], T], folder: Path, *args: *Args) -> T:
        """The latest run's analyst has been following it, and need not read it again."""
        run = self._controller.run
        sidecar = self._controller.analyst if run and run.folder == folder else self.archive
        return sidecar.call(method, folder, *args)

    def downloads(self, folder: Path) -> list[str]:
        """The usual files, and the tables that plugins add."""
        names = dict.fromkeys([*_DOWNLOADS, *sorted(path.name for path in folder.glob("*.csv"))])
        return [path.name for name in names if (path := stored_path(folder / name)).is_file()]
