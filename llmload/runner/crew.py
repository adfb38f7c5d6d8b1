"""The master's end of the conversation with its workers: orders, answers, clocks, and who is still there."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import gevent
from gevent.event import AsyncResult
from locust.env import Environment
from locust.rpc.protocol import Message
from locust.runners import STATE_MISSING, MasterRunner

from llmload import __version__
from llmload.errors import UsageError
from llmload.runner import messages
from llmload.runner.counters import Counters
from llmload.runner.messages import Answer, Batch, Broken, Hello, Order, Ping, Pulse, Remark, SetOrigin, Shut, Take

_PINGS = 7
_HELLO_S = 10.0


@dataclass(eq=False)
class Worker:
    id: str
    index: int
    last_heard: float
    lost: bool = False
    round_trip_s: float = 0.0
    pulse: Pulse = field(default_factory=Pulse)
    pending: dict[int, AsyncResult] = field(default_factory=dict)


class Crew:
    def __init__(self, environment: Environment) -> None:
        assert environment.runner
        self.workers: list[Worker] = []
        self.counters = Counters()
        self.on_report: Callable[[Batch | Remark | Broken], None] = lambda _: None
        self.on_hello: Callable[[str], None] = lambda _: None
        self._runner = environment.runner
        self.versions: dict[str, str] = {}  # of the workers that have said hello
        self._numbers = itertools.count()
        self._runner.register_message(messages.TO_MASTER, self._receive)

    @property
    def present(self) -> list[Worker]:
        return [worker for worker in self.workers if not worker.lost]

    def muster(self) -> None:
        """Fix who takes part in a run. Whoever joins later stands by."""
        deadline = time.monotonic() + _HELLO_S
        while (silent := set(self._connected()) - set(self.versions)) and time.monotonic() < deadline:
            gevent.sleep(0.01)
        if silent:
            raise UsageError(f"worker {silent.pop()} does not run llmload; start it with the master's locustfile")
        self.workers = []
        for worker_id in self._connected():
            self.enlist(worker_id)
        if not self.workers:
            raise UsageError("no worker is connected; start one with --worker")

    def enlist(self, worker_id: str) -> Worker:
        if (version := self.versions[worker_id]) != __version__:
            raise UsageError(f"worker {worker_id} runs llmload {version} and the master {__version__}; use one version")
        self.workers.append(Worker(worker_id, len(self.workers), time.monotonic()))
        return self.workers[-1]

    def newly_lost(self) -> list[Worker]:
        """Locust fires no event for a worker that is gone."""
        connected = set(self._connected())
        lost = [worker for worker in self.present if worker.id not in connected]
        for worker in lost:
            worker.lost = True
            for answer in worker.pending.values():
                answer.set(Answer(0))
        return lost

    def tell(self, order: Order, workers: Sequence[Worker] | None = None) -> None:
        for worker in self.present if workers is None else workers:
            self._send(worker, None, order)

    def ask(self, order: Order | Callable[[Worker], Order], workers: Sequence[Worker] | None = None) -> list[float]:
        """Wait for every answer. A worker that is lost answers 0; one that refuses raises UsageError."""
        asked = []
        for worker in self.present if workers is None else workers:
            number = next(self._numbers)
            asked.append((worker, number, worker.pending.setdefault(number, AsyncResult())))
            self._send(worker, number, order(worker) if callable(order) else order)
        try:
            answers: list[Answer] = [Answer(0) if worker.lost else result.get() for worker, _, result in asked]
        finally:
            for worker, number, _ in asked:
                del worker.pending[number]
        for answer in answers:
            if answer.error:
                raise UsageError(answer.error)
        return [answer.value for answer in answers]

    def set_clocks(self, origin: float, workers: Sequence[Worker] | None = None) -> None:
        """Tell each worker when the run began on its own monotonic clock. Wall clocks play no part."""
        for worker in self.present if workers is None else workers:
            worker.round_trip_s, offset_s = min(self._ping(worker) for _ in range(_PINGS))
            same_clock = abs(offset_s) <= worker.round_trip_s / 2
            self.tell(SetOrigin(origin if same_clock else origin + offset_s), [worker])

    def _ping(self, worker: Worker) -> tuple[float, float]:
        before = time.monotonic()
        (theirs,) = self.ask(Ping(), [worker])
        after = time.monotonic()
        return after - before, theirs - (before + after) / 2

    def _connected(self) -> list[str]:
        if not isinstance(self._runner, MasterRunner):
            return list(self.versions)
        if not self._runner.greenlet:  # Locust has quit, and hears nobody
            return []
        return [client.id for client in self._runner.clients.values() if client.state != STATE_MISSING]

    def _send(self, worker: Worker, number: int | None, order: Order) -> None:
        self._runner.send_message(messages.TO_WORKER, messages.encode((number, order)), worker.id)

    def _receive(self, msg: Message, **_: object) -> None:
        report = messages.decode_report(msg.data)
        if isinstance(report, Hello):
            self.versions[msg.node_id] = report.version
            self.on_hello(msg.node_id)
            return
        worker = next((worker for worker in self.present if worker.id == msg.node_id), None)
        if worker is None:
            return
        worker.last_heard = time.monotonic()
        match report:
            case Answer():
                if report.to in worker.pending:
                    worker.pending[report.to].set(report)
            case Take():
                grant = self.counters.grant(report)
                self.tell(grant, [worker])
                if grant.count and self.counters.used_up(report.counter):
                    self.tell(Shut())
            case Batch():
                worker.pulse = report.pulse
                self.on_report(report)
            case _:
                self.on_report(report)
