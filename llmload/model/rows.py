"""The rows of a run folder's files. Stored folders must open for ever: add fields with defaults, never change one."""

from typing import Any, Literal

from msgspec import Struct

from llmload.model.machine import Prediction
from llmload.model.server import ServerInfo
from llmload.model.turn import Message, Status

PLAIN_FORMAT, COMPRESSED_FORMAT = 1, 2  # in 2, the files of rows but events.jsonl are gzipped

Phase = Literal["build", "warmup", "measure", "drain"]
Severity = Literal["info", "warning", "invalid"]


class RunInfo(Struct, kw_only=True):
    """run.json"""

    format: int = PLAIN_FORMAT
    name: str
    started: str  # ISO 8601, UTC
    simulated: bool
    scenario: dict[str, Any]  # resolved, with its sweep or search, and without secrets
    overrides: list[str] = []
    versions: dict[str, str] = {}
    plugins: list[str] = []
    server: ServerInfo | None = None
    clock: str = "kernel"  # or "recv"; "virtual" in a prediction
    prediction: Prediction | None = None
    revised_from: str | None = None  # the name of the folder that `llmload report --set` copied
    planned: list[str] = []  # the name of each cell, in order; empty for a search

    @property
    def is_search(self) -> bool:
        return bool(self.scenario.get("search"))

    @property
    def note(self) -> str:
        """Empty if the run has none."""
        return str(self.scenario.get("note") or "").strip()

    @property
    def labels(self) -> dict[str, str]:
        """Such as {"gpu": "H100"}."""
        labels = self.scenario.get("labels")
        return {name: str(value) for name, value in labels.items()} if isinstance(labels, dict) else {}


class Record(Struct, kw_only=True):
    """requests.jsonl: one request. Times are seconds; `start_s` counts from the start of the run."""

    cell: int
    attempt: int = 1
    phase: Phase
    round: int | None = None
    worker: int
    user: int
    conversation: str
    parent: str | None = None  # of a sub-agent's request, the conversation that started it
    turn: int  # from 1
    workload: str
    model: str
    request_id: str
    status: Status
    error: str | None = None
    error_kind: str | None = None
    finish_reason: str | None = None
    start_s: float
    lag_s: float = 0.0  # sent minus due
    held_s: float = 0.0  # the part of the lag spent waiting under max_in_flight
    connect_s: float = 0.0
    ttft_s: float | None = None  # null for an error, and for a cut request with no token yet
    answer_s: float | None = None
    e2e_s: float | None = None  # only when ok
    elapsed_s: float  # time in flight, whatever the status; equals e2e_s when that is known
    silent_s: float | None = None  # of a cut request, how long before its end its last token came
    queue_s: float | None = None
    input_tokens: int | None = None
    output_tokens: int = 0
    asked_input_tokens: int | None = None  # what the workload expected
    asked_output_tokens: int | None = None  # only when the length was forced
    first_chunk_tokens: int | None = None  # made by the time of the first chunk, hidden reasoning included
    chunks: int = 0
    window_tokens: float = 0.0  # output tokens that arrived in the measured window, whatever the request's phase
    cached_tokens: int | None = None
    tokens_estimated: bool = False
    bounds: dict[str, int] = {}  # such as least_output_tokens, where the text leaves a count open or contradicts it
    ttft_doubtful: bool = False
    replica: str | None = None
    tags: dict[str, str | float] = {}
    prefix: str | None = None  # hashes of the prompt and the reply, which tell what requests share; no text
    messages: list[Message] | None = None  # with store_text: the request's messages, then the reply

    @property
    def failed(self) -> bool:
        return self.status == "error"

    @property
    def tpot_s(self) -> float | None:
        """The time per token after the first chunk. For a cut request, as if one more token had come just then."""
        if self.ttft_s is None or self.failed:
            return None
        is_cut = self.status == "cut"
        later_tokens = self.output_tokens - (self.first_chunk_tokens or 1) + is_cut
        decode_s = self.elapsed_s - self.ttft_s
        # Chunks that arrived together say as little about decoding as one chunk does.
        return decode_s / later_tokens if later_tokens > 0 and decode_s > 0 and (is_cut or self.chunks > 1) else None


class Gaps(Struct, omit_defaults=True):
    """Gaps between token chunks, counted in the bins of `llmload.model.gaps`."""

    bins: list[int] = []
    counts: list[int] = []
    merged: int = 0  # how many of them ended at a chunk that had lost its stamp


class Traffic(Struct, kw_only=True, omit_defaults=True):
    """traffic.jsonl: about a second, ending at `t_s`, of one worker's requests of one phase, round and workload."""

    t_s: float
    span_s: float
    cell: int
    attempt: int = 1
    worker: int
    phase: Phase
    round: int | None = None
    workload: str
    tokens: int = 0  # received
    in_flight: int = 0
    longest_wait_s: float = 0.0  # for a first token, among those in flight
    gaps: Gaps | None = None  # of the requests that ended without an error
    watched_gaps: Gaps | None = None  # of the sample among them that was read eagerly


class Health(Struct, kw_only=True):
    """workers.jsonl: about a second of one load-generating process."""

    t_s: float
    span_s: float
    cell: int
    attempt: int = 1
    worker: int
    users: int
    held: int = 0  # requests that are due but wait under max_in_flight
    cpu_s: float
    loop_lag_s: float  # the worst
    mean_loop_lag_s: float
    memory_bytes: int


class Sample(Struct, kw_only=True, omit_defaults=True):
    """samples-<plugin>.jsonl: what a plugin's sampler returned, each second and at each boundary (`edge`)."""

    t_s: float
    cell: int
    attempt: int = 1
    phase: Phase
    round: int | None = None
    edge: Literal["start", "end"] | None = None
    values: dict[str, float | str]


class _Event(Struct, kw_only=True, tag_field="event"):
    t_s: float


class _CellEvent(_Event, kw_only=True):
    cell: int
    attempt: int = 1  # --resume runs an unfinished cell again; only the last attempt is analysed


class Setback(Struct, frozen=True):
    """Why an attempt at a cell was set aside, and the cell repeated."""

    kind: str  # of a finding, such as outage
    text: str


class CellStarted(_CellEvent, kw_only=True, tag="cell_started"):
    repeat: int = 1
    name: str
    axes: dict[str, Any] = {}
    settings: dict[str, Any]  # the cell's Scenario as plain data; `workload` is always a list
    server: ServerInfo | None = None
    command: list[str] = []  # of a managed server
    workers: int = 1
    setbacks: list[Setback] = []  # of its earlier attempts


class Boundary(_CellEvent, kw_only=True, tag="boundary"):
    """A phase, or a round of `measure`, starts or ends. `idle` says that none of our requests was in flight."""

    phase: Phase
    round: int | None = None
    edge: Literal["start", "end"]
    idle: bool = True


class CellEnded(_CellEvent, kw_only=True, tag="cell_ended"):
    """`stopped`: by a signal or the web UI. `aborted`: by max_errors. `failed`: its server or a worker did."""

    outcome: Literal["finished", "stopped", "aborted", "failed"]
    reason: str | None = None
    by_client: bool = False  # the failure was not the server's
    rows: dict[str, int] = {}  # how many this attempt added to each file but events.jsonl


class Note(_Event, kw_only=True, tag="note"):
    """Something that only the running test could know. It becomes a finding of the cell, or of the run."""

    cell: int | None = None
    attempt: int = 1
    kind: str
    severity: Severity = "info"
    text: str
    unsampled_since_s: float | None = None  # the plugins' samplers did not run from then until `t_s`


class WorkerLost(_CellEvent, kw_only=True, tag="worker_lost"):
    worker: int
    users: int  # how many it was running
    last_heard_s: float


class RunEnded(_Event, kw_only=True, tag="run_ended"):
    """Absent after a kill. A resumed run has several: only one that is the last event counts."""

    outcome: Literal["finished", "stopped", "aborted", "failed"]
    cells: int = 0  # how many were started
    signal: int | None = None
    reason: str | None = None


Event = CellStarted | Boundary | CellEnded | Note | WorkerLost | RunEnded
