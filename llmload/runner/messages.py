"""What the master and its workers say to each other. In a single process, it says the same to itself."""

import math
from typing import Any, Literal

import msgspec
from msgspec import Struct

from llmload.model.rows import Phase, Severity
from llmload.model.server import Preflight

# Locust has one handler a name, and a single process plays both ends.
TO_WORKER = "llmload.order"
TO_MASTER = "llmload.report"


class Stage(Struct, frozen=True, kw_only=True):
    """A stretch of load between two moments when nothing is in flight: a counted warm-up, a round, or the rest."""

    phase: Literal["warmup", "measure"]
    warmup_s: float = 0.0  # a timed warm-up that flows into it
    duration_s: float = math.inf
    requests: int | None = None
    unison: bool = False
    round: int | None = None
    senders: tuple[int, ...] = ()  # in unison: the users who send, in their order


class _Message(Struct, frozen=True, tag=True):
    pass


class Ping(_Message, frozen=True):
    """Answered with the worker's monotonic clock."""


class SetOrigin(_Message, frozen=True):
    """When the run began, on the worker's own clock."""

    origin: float


class CheckFiles(_Message, frozen=True):
    digests: dict[str, str]


class Setup(_Message, frozen=True, kw_only=True):
    """Start a cell's users. Answered with how many of them want to build a history."""

    cell: int
    attempt: int
    repeat: int
    run_id: str
    scenario: dict[str, Any]
    preflight: Preflight
    worker: int
    workers: int


class Build(_Message, frozen=True):
    user: int


class HasUser(_Message, frozen=True):
    """Answered with 1 if that user has not left."""

    user: int


class Prepare(_Message, frozen=True):
    """Connect and encode the first requests of a stage. Answered with how many users are left."""

    stage: Stage


class Release(_Message, frozen=True):
    start_s: float


class Settle(_Message, frozen=True):
    """Answered, once the stage has nothing more to send or to wait for, with when its last request ended."""


class EndAt(_Message, frozen=True):
    """End the measured window early. The load stays on."""

    end_s: float


class Shut(_Message, frozen=True):
    """Send nothing more in this stage."""

    early: bool = False  # the run was stopped; otherwise the stage has had all of its requests


class Stopping(_Message, frozen=True):
    """The master has had a signal, and will see its workers out."""


class Finish(_Message, frozen=True):
    """Cut what is in flight, stop the users and report."""


class Take(_Message, frozen=True):
    """Ask the master for numbers from a counter that all workers share."""

    counter: str
    count: int


class Grant(_Message, frozen=True):
    counter: str
    first: int
    count: int


Order = (
    Ping
    | SetOrigin
    | CheckFiles
    | Setup
    | Build
    | HasUser
    | Prepare
    | Release
    | Settle
    | EndAt
    | Shut
    | Stopping
    | Finish
    | Grant
)


class Hello(_Message, frozen=True):
    version: str


class Answer(_Message, frozen=True):
    to: int
    value: float = 0.0
    error: str | None = None


class Pulse(Struct):
    """A worker's running totals for the cell. They feed the progress display and `max_errors`, never a figure."""

    ended: dict[Phase, int] = {}
    errors: int = 0
    tokens: int = 0
    in_flight: int = 0
    longest_wait_s: float = 0.0


class Batch(_Message, frozen=True):
    lines: dict[str, bytes]  # by file; encoded on the worker, so that the master only appends
    pulse: Pulse


class Remark(_Message, frozen=True):
    kind: str
    severity: Severity
    text: str
    times: int = 0  # if it is counted, over all workers


class Broken(_Message, frozen=True):
    """A workload raised, so the load is no longer the one that was asked for."""

    reason: str


Report = Hello | Answer | Take | Batch | Remark | Broken

encode = msgspec.msgpack.Encoder().encode
decode_order = msgspec.msgpack.Decoder(tuple[int | None, Order]).decode  # numbered if it wants an Answer
decode_report = msgspec.msgpack.Decoder(Report).decode
