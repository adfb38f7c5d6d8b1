"""The master's end of the conversation with its workers: orders, answers, clocks, and who is still there."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gevent.event import AsyncResult

from llmload import __version__
from llmload.errors import UsageError
from llmload.runner import messages
from llmload.runner.clock import Clock
from llmload.runner.messages import Answer, Batch, Broken, Order, Remark, Totals

_PINGS = 7
_HELLO_S = 10.0


@dataclass(eq=False)
class WorkerState:
    id: str
    index: int
    last_heard: float
    lost: bool = False
    round_trip_s: float = 0.0
    totals: Totals = field(default_factory=Totals)
    pending: dict[int, AsyncResult] = field(default_factory=dict)


class WorkerPool:
    def __init__(
        self, send: Callable[[str, int | None, Order], None], connected: Callable[[], list[str]], clock: Clock
    ) -> None:
        """`send` takes a worker's id, a number if the order wants an answer, and the order."""
        self.clock = clock
        self.workers: list[WorkerState] = []
        # Workers draw their numbers from here, so that request counts and a file's rows come out exact.
        self.taken: Counter[str] = Counter()
        self._limits: dict[str, int] = {}
        self.versions: dict[str, str] = {}  # of the workers that have said hello
        self._send, self._connected = send, connected
        self._listener: Callable[[Batch | Remark | Broken], None] | None = None
        self._on_late_worker: Callable[[WorkerState], object] | None = None
        self._numbers = itertools.count()

    @property
    def present(self) -> list[WorkerState]:
        return [worker for worker in self.workers if not worker.lost]

    def begin_run(self, listener: Callable[[Batch | Remark | Broken], None]) -> None:
        """Fix who takes part in it."""
        self.clock.wait_for(lambda: self.versions.keys() >= set(self._connected()), within_s=_HELLO_S)
        if silent := set(self._connected()) - self.versions.keys():
            raise UsageError(f"worker {silent.pop()} does not run llmload; start it with the master's locustfile")
        self.workers, self._listener = [], listener
        for worker_id in self._connected():
            self._add(worker_id)
        if not self.workers:
            raise UsageError("no worker is connected; start one with --worker")

    def begin_cell(self, on_late_worker: Callable[[WorkerState], object] | None) -> None:
        """Without `on_late_worker`, a worker that joins takes no part in the run."""
        self.taken, self._limits, self._on_late_worker = Counter(), {}, on_late_worker
        for worker in self.workers:
            worker.totals = Totals()

    def limit(self, counter: str, count: int) -> None:
        """The stage is closed when that many numbers have been taken."""
        self._limits[counter] = count

    def end_run(self) -> None:
        self._listener = self._on_late_worker = None

    def _add(self, worker_id: str) -> WorkerState:
        if (version := self.versions[worker_id]) != __version__:
            raise UsageError(f"worker {worker_id} runs llmload {version} and the master {__version__}; use one version")
        self.workers.append(WorkerState(worker_id, len(self.workers), self.clock.now()))
        return self.workers[-1]

    def newly_lost(self) -> list[WorkerState]:
        """Locust fires no event for a worker that is gone."""
        connected = set(self._connected())
        lost = [worker for worker in self.present if worker.id not in connected]
        for worker in lost:
            worker.lost = True
            for answer in worker.pending.values():
                answer.set(Answer(0))
        return lost

    def tell(self, order: Order, workers: Sequence[WorkerState] | None = None) -> None:
        for worker in self.present if workers is None else workers:
            self._send(worker.id, None, order)

    def ask(
        self, order: Order | Callable[[WorkerState], Order], workers: Sequence[WorkerState] | None = None
    ) -> list[float]:
        """Wait for every answer. A worker that is lost answers 0; one that refuses raises UsageError."""
        results = []
        for worker in self.present if workers is None else workers:
            number = next(self._numbers)
            worker.pending[number] = AsyncResult()
            results.append((worker, worker.pending[number]))
            self._send(worker.id, number, order(worker) if callable(order) else order)
        answers: list[Answer] = [Answer(0) if worker.lost else result.get() for worker, result in results]
        for answer in answers:
            if answer.error:
                raise UsageError(answer.error)
        return [answer.value for answer in answers]

    def set_clocks(self, workers: Sequence[WorkerState] | None = None) -> None:
        """Tell each worker when the run began on its own monotonic clock. Wall clocks play no part."""
        for worker in self.present if workers is None else workers:
            worker.round_trip_s, offset_s = min(self._ping(worker) for _ in range(_PINGS))
            same_clock = abs(offset_s) <= worker.round_trip_s / 2
            self.tell(messages.SetOrigin(self.clock.origin + (0.0 if same_clock else offset_s)), [worker])

    def _ping(self, worker: WorkerState) -> tuple[float, float]:
        before = self.clock.now()
        (theirs,) = self.ask(messages.Ping(), [worker])
        after = self.clock.now()
        return after - before, theirs - (before + after) / 2

    def receive(self, worker_id: str, report: messages.Report) -> None:
        if isinstance(report, messages.Hello):
            self.versions[worker_id] = report.version
            if self._on_late_worker:
                self._on_late_worker(self._add(worker_id))
            return
        worker = next((worker for worker in self.present if worker.id == worker_id), None)
        if worker is None:
            return
        worker.last_heard = self.clock.now()
        if isinstance(report, Batch):
            worker.totals = report.totals
        match report:
            case Answer():
                if report.to in worker.pending:
                    worker.pending.pop(report.to).set(report)
            case messages.Take(counter, wanted):
                first, limit = self.taken[counter], self._limits.get(counter)
                count = wanted if limit is None else min(wanted, limit - first)
                self.taken[counter] += count
                self.tell(messages.Grant(counter, first, count), [worker])
                if count and first + count == limit:
                    self.tell(messages.CloseStage())
            case _ if self._listener:
                self._listener(report)
