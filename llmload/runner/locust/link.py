"""Carries our messages over Locust's own, and gives a worker Locust's users and statistics."""

from collections.abc import Callable
from functools import partial

from locust.env import Environment
from locust.rpc.protocol import Message
from locust.runners import STATE_MISSING, MasterRunner

from llmload.registry import Registry
from llmload.runner import messages
from llmload.runner.clock import Clock
from llmload.runner.locust import stats
from llmload.runner.locust.user import ScenarioUser, use_worker
from llmload.runner.master.workers import WorkerPool
from llmload.runner.worker.host import Host
from llmload.runner.worker.worker import Worker

# Locust has one handler for each name, and a single process is both ends.
_TO_WORKER = "llmload.order"
_TO_MASTER = "llmload.report"


def start_pool(environment: Environment) -> WorkerPool:
    runner = environment.runner
    assert runner

    def send(worker_id: str, number: int | None, order: messages.Order) -> None:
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
    runner = environment.runner
    assert runner
    host = Host(
        report=lambda report: runner.send_message(_TO_MASTER, messages.encode(report)),
        start_user=lambda job: ScenarioUser(environment, job).start(runner.user_greenlets),
        show_request=partial(stats.log_request, environment),
        registry=registry,
        clock=Clock(),
    )
    runner.register_message(_TO_WORKER, lambda msg, **_: worker.receive(*messages.decode_order(msg.data)))
    worker = Worker(host)
    use_worker(environment, worker)
    return worker
