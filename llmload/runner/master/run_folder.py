"""Where a run is stored: a new folder, or an interrupted run to add to."""

import copy
import os
import platform
import time
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from llmload import __version__
from llmload.client.client import clock_name
from llmload.client.identity import server_key
from llmload.errors import UsageError
from llmload.model.rows import COMPRESSED_FORMAT, PLAIN_FORMAT, CellEnded, CellStarted, RunInfo
from llmload.model.server import ServerInfo
from llmload.model.settings import INCIDENTAL, SIMULATOR_HOST
from llmload.registry import Registry
from llmload.runner.master.run_state import Outcome
from llmload.scenario import loader
from llmload.scenario.plan import Plan
from llmload.secrets import redact, redact_settings
from llmload.store import folder as stored
from llmload.store.writer import Writer, refuse_if_used

_LONG_S = 3600


def new_folder(parent: Path, name: str) -> Path:
    try:
        os.fsencode(name)
    except UnicodeEncodeError:  # under an ASCII locale
        name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode() or "run"
    stem = "".join(c if c.isalnum() or c in "-_" else "-" for c in name)[:60] + time.strftime("-%Y%m%d-%H%M%S")
    folder, number = parent / stem, 1
    while folder.exists():
        number += 1
        folder = parent / f"{stem}-{number}"
    return folder


class StoredAttempt(NamedTuple):
    started: CellStarted
    outcome: Outcome | None = None  # None if the run was killed


class RunFolder:
    """Nothing is written before `open`, so a run that is refused leaves nothing behind."""

    def __init__(self, folder: Path, plan: Plan, registry: Registry, resume: bool) -> None:
        self.path = folder
        self.stored: dict[int, StoredAttempt] = {}  # each cell's last one before this process, by index
        self.servers: dict[bytes, ServerInfo] = {}  # the first that was stored for each `server_key`
        self._plan, self._registry = plan, registry
        self._scenario = msgspec.json.decode(msgspec.json.encode(redact_settings(plan.plain)))
        self._info: RunInfo | None = None
        self._last_s = 0.0
        if resume:
            self._read_back()
        else:
            refuse_if_used(folder)

    def open(self, server: ServerInfo | None, now: float) -> tuple[Writer, float]:
        """Also returns when the run began, on the clock of `now`."""
        if self._info:
            elapsed_s = (datetime.now(UTC) - datetime.fromisoformat(self._info.started)).total_seconds()
            writer = Writer(self.path, compress=self._info.format == COMPRESSED_FORMAT)
            self._annotate(writer, self._info)
            return writer, now - max(elapsed_s, self._last_s)
        refuse_if_used(self.path)
        first = self._plan.cells[0].scenario
        compress = _is_long(self._plan) if first.compress is None else first.compress
        writer = Writer(self.path, compress=compress)
        self._info = RunInfo(
            format=COMPRESSED_FORMAT if compress else PLAIN_FORMAT,
            name=self._plan.name,
            started=datetime.now(UTC).isoformat(timespec="milliseconds"),
            simulated=any(cell.scenario.target.host == SIMULATOR_HOST for cell in self._plan.cells),
            scenario=self._scenario,
            overrides=[redact(override) for override in self._plan.overrides],
            versions={"llmload": __version__, "locust": version("locust"), "python": platform.python_version()},
            plugins=[plugin.name for plugin in self._registry.enabled(first.plugins)],
            clock="virtual" if self._plan.prediction else clock_name(first.target),
            prediction=self._plan.prediction,
            planned=[] if self._plan.search else [cell.name for cell in self._plan.cells],
        )
        self.describe(writer, server)
        return writer, now

    def describe(self, writer: Writer, server: ServerInfo | None) -> None:
        """run.json holds the first server that answered; each cell's event holds its own."""
        assert self._info
        self._info.server = self._info.server or server
        self._info.simulated |= bool(server and server.simulated)
        try:
            writer.describe(self._info)
        except OSError as error:
            raise UsageError(f"can't write to {self.path}: {error.strerror}") from None

    def _annotate(self, writer: Writer, info: RunInfo) -> None:
        """A resumed run keeps its note and labels, unless it is given others."""
        note, labels = self._scenario.get("note") or info.note, info.labels | (self._scenario.get("labels") or {})
        if (note, labels) != (info.note, info.labels):
            info.scenario |= {"note": note, "labels": labels}
            self.describe(writer, None)

    def _read_back(self) -> None:
        self._info = stored.read_info(self.path)
        if self._info.prediction:
            raise UsageError(f"{self.path} holds a prediction, and no measurement is added to one; start a new run")
        if self._info.revised_from and self._info.is_search:
            raise UsageError(
                f"{self.path} is a copy of {self._info.revised_from} under other settings, which would have led the "
                "search to other values; resume the original, or start a new run"
            )
        old, new = (_comparable(each, self._registry) for each in (self._info.scenario, self._scenario))
        if changed := sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key)):
            raise UsageError(
                f"{self.path} was run with other settings under {', '.join(changed)} (see its run.json); "
                "--resume needs the same scenario and flags"
            )
        for event in stored.read_events(self.path):
            self._last_s = max(self._last_s, event.t_s)
            if isinstance(event, CellStarted):
                self.stored[event.cell] = StoredAttempt(event)
                if event.server:
                    self.servers.setdefault(server_key(event.settings), event.server)
            elif isinstance(event, CellEnded) and event.cell in self.stored:
                self.stored[event.cell] = self.stored[event.cell]._replace(outcome=event.outcome)


def _is_long(plan: Plan) -> bool:
    return not plan.prediction and any((cell.scenario.load.duration or 0) >= _LONG_S for cell in plan.cells)


def _comparable(scenario: dict[str, Any], registry: Registry) -> dict[str, Any]:
    """With defaults for the settings that an earlier release did not have, and without what --resume may change."""
    scenario = copy.deepcopy(scenario)
    with suppress(UsageError):  # without its sweep a scenario may be incomplete, and is then stored with no defaults
        settings = {key: value for key, value in scenario.items() if key not in ("sweep", "search")}
        scenario |= loader.to_plain(loader.from_plain(settings, registry))
    target = scenario.setdefault("target", {})
    target.setdefault("timeouts", {}).pop("recovery", None)
    return {key: value for key, value in scenario.items() if key not in INCIDENTAL}
