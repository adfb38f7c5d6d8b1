"""A worker's end of the conversation with the master: it carries out orders."""

import logging

from gevent.event import Event
from gevent.pool import Group

from llmload import __version__
from llmload.errors import UsageError, cause_of
from llmload.runner import digests, messages
from llmload.runner.file_limit import raise_file_limit
from llmload.runner.load import load_model
from llmload.runner.load.open_loop import OpenLoop
from llmload.runner.messages import Answer, Order, Remark, Setup
from llmload.runner.worker.cell import CellFinished, WorkerCell
from llmload.runner.worker.closed_loop import ClosedLoopCell
from llmload.runner.worker.host import Host
from llmload.runner.worker.open_loop import OpenLoopCell
from llmload.scenario import loader

_SPARE_FILES = 256
_OPEN_LOOP_FILES = 16384


class Worker:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.master_stopping = Event()
        self._cell: WorkerCell | None = None
        self._has_cell = Event()
        self._answering = Group()
        host.report(messages.Hello(__version__))

    def current_cell(self) -> WorkerCell:
        self._has_cell.wait()  # a worker that joins late is given users before it is given the cell
        assert self._cell
        if self._cell.finished:
            raise CellFinished
        return self._cell

    def finish(self) -> None:
        if self._cell:
            self._cell.finish()

    def receive(self, number: int | None, order: Order) -> None:
        """It does not wait: an order that takes time is numbered, and is answered from a greenlet of its own."""
        if isinstance(order, messages.Finish):
            self._answering.kill(block=False)
        if number is None:
            self._handle(order)
        else:
            self._answering.spawn(self._answer, number, order)

    def _answer(self, number: int, order: Order) -> None:
        try:
            self.host.report(Answer(number, self._handle(order) or 0))
        except UsageError as error:
            self.host.report(Answer(number, error=str(error)))
        except Exception as error:
            logging.exception("An order from the master failed")
            self.host.report(Answer(number, error=cause_of(error)))

    def _handle(self, order: Order) -> float | None:
        match order:
            case messages.Ping():
                return self.host.clock.now()
            case messages.SetOrigin(origin):
                self.host.clock.set_origin(origin)
            case messages.CheckFiles(expected):
                digests.check(expected)
            case Setup():
                self._cell = self._new_cell(order)
                self._has_cell.set()
                return self._cell.set_up()
            case messages.Stopping():
                self.master_stopping.set()
            case messages.Finish():
                self.finish()
            case _ if self._cell and not self._cell.finished:
                return self._cell.handle(order)
        return None

    def _new_cell(self, setup: Setup) -> WorkerCell:
        scenario = loader.from_plain(setup.scenario, self.host.registry())
        users = scenario.load.users
        if problem := raise_file_limit((users // setup.workers if users else _OPEN_LOOP_FILES) + _SPARE_FILES):
            self.host.report(Remark("file_limit", "warning" if users else "info", problem))
        model = load_model(scenario, setup.repeat)
        if isinstance(model, OpenLoop):
            return OpenLoopCell(setup, model, self.host)
        return ClosedLoopCell(setup, model, self.host) if scenario.workload else WorkerCell(setup, model, self.host)
