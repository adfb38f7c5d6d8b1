"""A worker's end of the conversation with the master: it carries out orders."""

import logging
import time
from collections.abc import Callable

import gevent
from gevent.event import Event
from gevent.pool import Group
from locust.env import Environment
from locust.exception import StopUser
from locust.rpc.protocol import Message

from llmload import __version__
from llmload.client.client import raise_file_limit
from llmload.errors import UsageError
from llmload.runner import crowds, digests, messages
from llmload.runner.floor import Floor
from llmload.runner.messages import (
    Answer,
    Build,
    CheckFiles,
    EndAt,
    Finish,
    Grant,
    HasUser,
    Hello,
    Order,
    Ping,
    Prepare,
    Release,
    Remark,
    Report,
    SetOrigin,
    Settle,
    Setup,
    Shut,
    Stage,
    Stopping,
)

_SPARE_FILES = 256
_OPEN_LOOP_FILES = 16384


class Station:
    def __init__(self, environment: Environment) -> None:
        assert environment.runner
        self.master_stopping = Event()
        self._environment, self._runner = environment, environment.runner
        self._origin = 0.0
        self._stage = Stage(phase="measure")
        self._floor: Floor | None = None
        self._crowd: crowds.Crowd | None = None
        self._has_floor = Event()
        self._working = Group()
        self._runner.register_message(messages.TO_WORKER, self._receive)
        self._report(Hello(__version__))

    def current_floor(self) -> Floor:
        self._has_floor.wait()  # a worker that joins late is given users before it is given the cell
        assert self._floor
        if self._floor.finished:
            raise StopUser
        return self._floor

    def finish(self) -> None:
        floor, crowd = self._floor, self._crowd
        if floor and not floor.finished:
            floor.finish()
            if crowd:
                crowd.stop()
            floor.close()

    def _report(self, report: Report) -> None:
        self._runner.send_message(messages.TO_MASTER, messages.encode(report))

    def _receive(self, msg: Message, **_: object) -> None:
        """Runs in Locust's receive loop, so an order that takes time gets a greenlet."""
        number, order = messages.decode_order(msg.data)
        if isinstance(order, Finish):
            self._working.kill(block=False)
        if number is None:
            self._obey(order)
        else:
            self._working.spawn(self._answer, number, order)

    def _answer(self, number: int, order: Order) -> None:
        try:
            self._report(Answer(number, self._obey(order) or 0))
        except UsageError as error:
            self._report(Answer(number, error=str(error)))
        except Exception as error:
            logging.exception("An order from the master failed")
            self._report(Answer(number, error=f"{type(error).__name__}: {error}"))

    def _obey(self, order: Order) -> float | None:
        match order:
            case Ping():
                return time.monotonic()
            case SetOrigin(origin):
                self._origin = origin
                if self._floor:
                    self._floor.recorder.origin = origin
            case CheckFiles(expected):
                digests.check(expected)
            case Setup():
                return self._set_up(order)
            case Stopping():
                self.master_stopping.set()
            case Finish():
                self.finish()
            case _ if self._floor and self._crowd and not self._floor.finished:
                return self._obey_in_cell(order, self._floor, self._crowd)
        return None

    def _obey_in_cell(self, order: Order, floor: Floor, crowd: crowds.Crowd) -> float | None:
        match order:
            case Grant():
                floor.tickets.receive(order)
            case Build(user):
                for seat in [seat for seat in floor.seats if seat.user == user and seat.waiting_for is seat.called]:
                    seat.called.set()
                    _wait(lambda: seat.parked or seat.resting or seat not in floor.seats)  # noqa: B023
            case HasUser(user):
                return int(any(seat.user == user for seat in floor.seats))
            case Prepare(stage):
                self._stage = stage
                crowd.prepare(stage)
                floor.gate.preparing.set()
                _wait(lambda: crowd.primed and floor.all_waiting(or_resting=not stage.unison))
                if floor.building:
                    floor.building = False
                    floor.client.settle()
                return crowd.left
            case Release(start_s):
                floor.release(self._stage, self._origin + start_s)
            case Settle() if opening := floor.opening:
                _wait(lambda: not opening.unsettled and (opening.over or (crowd.exhausted and floor.all_waiting())))
                floor.recorder.flush()
                return floor.recorder.last_end - self._origin
            case EndAt(end_s) if floor.opening:
                floor.opening.end = self._origin + end_s
            case Shut(early):
                floor.shut(early)
        return None

    def _set_up(self, setup: Setup) -> int:
        self._crowd = None
        floor = self._floor = Floor(self._environment, setup, self._report, self._origin)
        users = floor.scenario.load.users
        if problem := raise_file_limit((users // setup.workers if users else _OPEN_LOOP_FILES) + _SPARE_FILES):
            self._report(Remark("file_limit", "warning" if users else "info", problem))
        for workload in floor.scenario.workload:
            workload.prepare(floor.scene)
        self._crowd = crowds.gather(self._environment, floor)
        floor.recorder.census = self._crowd.census
        self._has_floor.set()
        _wait(lambda: floor.all_waiting(or_resting=True))
        return sum(seat.waiting_for is seat.called for seat in floor.seats)


def _wait(condition: Callable[[], bool]) -> None:
    while not condition():
        gevent.sleep(0.01)
