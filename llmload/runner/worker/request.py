"""One request, from when it is asked for until its record is written."""

from dataclasses import dataclass, field
from typing import Any

from llmload.client.call import Call
from llmload.model.rows import Phase
from llmload.model.turn import Turn
from llmload.runner.load.stage import ActiveStage


@dataclass(eq=False, slots=True, kw_only=True)
class Request:
    user: int
    workload: str
    conversation: str
    model: str
    parent: str | None = None
    turn_number: int = 1
    turn: Turn = field(init=False)  # an arrival that is missed never gets one
    # Once it is encoded:
    id: str = ""
    call: Call = field(init=False)
    # Once it has a place in a stage. The build phase has no stage.
    active: ActiveStage | None = None
    phase: Phase = "build"
    due: float = 0.0
    held_s: float = 0.0  # by the in-flight limit
    counted_tokens: int = 0  # already in a Traffic row

    def like(self, **labels: Any) -> "Request":
        """A new request with the same labels, but for those that are given."""
        same = {name: getattr(self, name) for name in ("user", "workload", "conversation", "model", "parent")}
        return Request(**same | labels)

    @property
    def round(self) -> int | None:
        return self.active.stage.round if self.active else None
