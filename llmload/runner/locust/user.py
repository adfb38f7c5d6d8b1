"""`LLMUser`, the only way to a request."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import gevent
import locust
from locust.env import Environment
from locust.exception import StopUser

from llmload.errors import UsageError
from llmload.model.author import Author
from llmload.model.turn import Message, Reply, Turn
from llmload.model.workload import Workload
from llmload.runner.worker.cell import CellFinished, WorkerCell
from llmload.runner.worker.user import UserState
from llmload.runner.worker.worker import Worker
from llmload.scenario import loader

_workers: WeakKeyDictionary[Environment, Worker] = WeakKeyDictionary()  # Locust gives a user only its environment


def use_worker(environment: Environment, worker: Worker) -> None:
    _workers[environment] = worker


class LLMUser(locust.User):
    """A Locust user of an LLM server. Its requests are timed exactly, stored in a run folder and given to all plugins.

    Its figures are labelled with the name of its class.
    """

    abstract = True
    __place: tuple[WorkerCell, UserState] | None = None

    def conversation(self, *, model: str | None = None) -> "Conversation":
        """Start a conversation with an empty history."""
        label = type(self).__name__
        with self._in_cell() as (cell, _):
            return Conversation(self, Author(cell.scene, label, cell.next_number(label)), model)

    def play(self, kind: str, **settings: Any) -> None:
        """Play one conversation of a workload, with the settings that a scenario would give it."""
        with self._in_cell() as (cell, state):
            try:
                workload = cell.scene.keep(repr((kind, settings)), lambda: self.__workload(cell, kind, settings))
                number = cell.next_number(workload.label)
                state.be_ready_now()
                cell.player(state, workload, number).play()
            except UsageError as error:
                cell.fail(str(error))
                raise StopUser from None
            state.take_pause(lead_s=0)

    def stop(self, force: bool = False) -> bool:
        """When Locust lowers the user count, a request in flight still ends: cut off, it would count as a slow one."""
        family = self.__place[1].with_subagents() if self.__place and not self.__place[0].finished else []
        if not force or not any(each.sending for each in family):
            return bool(super().stop(force))
        for each in family:
            each.leaving = True
        self.group.discard(self.greenlet)  # for Locust it has gone
        return False

    @contextmanager
    def _in_cell(self) -> Iterator[tuple[WorkerCell, UserState]]:
        """Joins the running cell at the first use, and stops the user when the cell has finished."""
        try:
            if self.__place is None:
                cell = _workers[self.environment].current_cell()
                state = cell.add_user(cell.next_number("user id"), self.greenlet or gevent.getcurrent())
                state.greenlet.rawlink(lambda _: cell.remove_user(state))
                self.__place = cell, state
            if self.__place[0].finished:
                raise StopUser
            yield self.__place
        except CellFinished:
            if self.__place:
                self.__place[1].leaving = False  # its on_stop may send a request
            raise StopUser from None

    def __workload(self, cell: WorkerCell, kind: str, settings: dict[str, Any]) -> Workload:
        plain = {"name": "play", "workload": {"kind": kind, **settings}}
        (workload,) = loader.from_plain(plain, _workers[self.environment].host.registry()).workload
        if workload.round_count() or workload.brings_schedule():
            raise UsageError(f"{kind} decides when its users send: run it from a scenario, with sessions.py")
        if workload.slo:
            raise UsageError("play() takes no slo; give it for the whole run, as in --set slo.ttft_s=2")
        workload.prepare(cell.scene)
        return workload


class ScenarioUser(LLMUser):
    """Plays the workloads of a scenario. The workers start these themselves."""

    def __init__(self, environment: Environment, job: Callable[[], None] = lambda: None) -> None:
        super().__init__(environment)
        self._job = job

    @locust.task
    def play_scenario(self) -> None:
        self._job()
        raise StopUser


class Conversation:
    """A history that grows with each `say`. `messages` may be changed freely between requests."""

    def __init__(self, user: LLMUser, author: Author, model: str | None) -> None:
        self.messages: list[Message] = []
        self._user, self._author, self._model = user, author, model
        self._turns = 0

    def text(self, tokens: int, *, shared: str | None = None) -> str:
        """Filler of an exact length: this conversation's own, or the same for all that give the same `shared` name."""
        return self._author.text(tokens) if shared is None else self._author.shared_text(shared, tokens)

    def system(self, text: str) -> None:
        self.messages.append({"role": "system", "content": text})

    def say(
        self,
        text: str | None = None,
        *,
        output_tokens: int | None = None,
        max_output_tokens: int | None = None,
        tools: list[dict[str, Any]] | None = None,
        extra_body: dict[str, Any] | None = None,
        tags: dict[str, str | float] | None = None,
    ) -> Reply:
        """Send the history and `text`. Both `text` and the reply join the history only if the request succeeds."""
        said = [] if text is None else [{"role": "user", "content": text}]
        turn = Turn(
            messages=self.messages + said,
            output_tokens=output_tokens,
            max_output_tokens=max_output_tokens,
            tools=tools,
            extra_body=extra_body or {},
            tags=tags or {},
        )
        self._turns += 1
        with self._user._in_cell() as (cell, state):
            state.be_ready_now()
            request = cell.new_request(state.id, self._author.workload, self._author.number, self._model, self._turns)
            request.turn = turn
            reply = cell.send(state, request)
        if reply.ok:
            self.messages += [*said, reply.message]
        return reply
