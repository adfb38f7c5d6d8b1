"""What happened when, from events.jsonl."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from llmload.model.rows import Boundary, CellEnded, CellStarted, Event, Note, Phase, RunEnded, WorkerLost
from llmload.store.folder import Tail


class _Load(msgspec.Struct):
    users: int | None = None
    duration: float | None = None
    window: float | None = None


class Rules(msgspec.Struct):
    """The stored settings that the core goes by. It ignores the rest, which another version may have written."""

    load: _Load = msgspec.field(default_factory=_Load)
    workload: list[dict[str, Any]] = []
    thresholds: list[str] = []
    fail_on: list[str] = []
    plugins: dict[str, Any] = {}


@dataclass(slots=True)
class StoredPhase:
    """A phase, or one round."""

    phase: Phase
    round: int | None
    start_s: float
    idle_start: bool
    end_s: float | None = None
    idle_end: bool = False


@dataclass
class CellLog:
    started: CellStarted
    rules: Rules
    stages: list[StoredPhase] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    lost: list[WorkerLost] = field(default_factory=list)
    ended: CellEnded | None = None

    @property
    def key(self) -> tuple[int, int]:
        return self.started.cell, self.started.attempt

    def add(self, event: Boundary | CellEnded | Note | WorkerLost) -> None:
        match event:
            case Boundary(edge="start"):
                self.stages.append(StoredPhase(event.phase, event.round, event.t_s, event.idle))
            case Boundary():
                for stage in self.stages[-2:]:
                    if (stage.phase, stage.round, stage.end_s) == (event.phase, event.round, None):
                        stage.end_s, stage.idle_end = max(event.t_s, stage.start_s), event.idle
            case Note():
                self.notes.append(event)
            case WorkerLost():
                self.lost.append(event)
            case CellEnded():
                self.ended = event


class RunLog:
    def __init__(self, folder: Path) -> None:
        self.cells: dict[int, CellLog] = {}  # each one's last attempt
        self.notes: list[Note] = []
        self.ended: RunEnded | None = None
        self.last_s = 0.0
        self.events = Tail[Event](folder / "events.jsonl", Event)  # an event that fits no cell counts as damaged too
        self.update()

    def update(self) -> None:
        for event in self.events.read():
            self.ended = event if isinstance(event, RunEnded) else None
            self.last_s = max(self.last_s, event.t_s)
            if isinstance(event, CellStarted):
                try:
                    self.cells[event.cell] = CellLog(event, msgspec.convert(event.settings, Rules))
                except msgspec.ValidationError:
                    self.events.damaged += 1
            elif isinstance(event, RunEnded):
                continue
            elif event.cell is None:
                self.notes.append(event)
            elif event.cell not in self.cells:
                self.events.damaged += 1
            elif self.cells[event.cell].started.attempt == event.attempt:
                self.cells[event.cell].add(event)
