"""Carries our messages over Locust's own, and gives a worker Locust's users and statistics."""

from collections.abc import Callable

import gevent
from locust.env import Environment
from locust.rpc.protocol import Message
from locust.runners import STATE_MISSING, MasterRunner

from llmload.model.rows import Record
from llmload.registry import Registry
from llmload.runner import messages
from llmload.runner.clock import Clock
from llmload.runner.locust import stats
from llmload.runner.locust.user import ScenarioUser, use_worker
from llmload.runner.master.workers import WorkerPool
from llmload.runner.messages import Order, Report
from llmload.runner.worker.worker import Worker

# Locust has one handler for each name, and a single process is both ends.
_TO_WORKER = "llmload.order"
_TO_MASTER = "llmload.report"


def start_pool(environment: Environment) -> WorkerPool:
    runner = environment.runner
    assert runner

    def send(worker_id: str, number: int | None, order: Order) -> None:
        runner.send_message(_TO_WORKER, messages.encode((number, order)), worker_id)

    def receive(msg: Message, **_: object) -> None:
        pool.receive(msg.node_id, messages.decode_report(msg.data))

    def connected() -> list[str]:
        if not isinstance(runner, MasterRunner):
            return list(pool.versions)
        if not runner.greenlet:  # Locust has quit, and hears nobody
            return []
        return [client.id for client in runner.clients.values() if client.state != STATE_MISSING]

    pool = WorkerPool(send, connected, Clock())
    runner.register_message(_TO_MASTER, receive)
    return pool


def start_worker(environment: Environment, registry: Callable[[], Registry]) -> Worker:
    assert environment.runner
    environment.runner.register_message(_TO_WORKER, lambda msg, **_: worker.receive(*messages.decode_order(msg.data)))
    worker = Worker(_LocustHost(environment), registry, Clock())
    use_worker(environment, worker)
    return worker


class _LocustHost:
    def __init__(self, environment: Environment) -> None:
        assert environment.runner
        self._environment, self._runner = environment, environment.runner

    def report(self, report: Report) -> None:
        self._runner.send_message(_TO_MASTER, messages.encode(report))

    def start_user(self, job: Callable[[], None]) -> gevent.Greenlet:
        return ScenarioUser(self._environment, job).start(self._runner.user_greenlets)

    def show_request(self, record: Record, simulated: bool) -> None:
        stats.log_request(self._environment, record, simulated)
