"""`LLMUser`, the only way to a request."""

import time
from collections.abc import Callable
from typing import Any, ClassVar

import gevent
import locust
from locust.env import Environment
from locust.exception import StopUser
from msgspec.structs import replace

from llmload.errors import UsageError
from llmload.model.author import Author
from llmload.model.turn import Message, Reply, Turn
from llmload.model.workload import Script, Think, Workload
from llmload.runner.floor import Floor, Seat
from llmload.runner.interim import registry
from llmload.runner.messages import Broken
from llmload.runner.recorder import Labels
from llmload.scenario import loader, mix


class LLMUser(locust.User):
    """A Locust user of an LLM server. Its requests are timed exactly, stored in a run folder and given to all plugins.

    Its figures are labelled with the name of its class.
    """

    abstract = True
    _current_floor: ClassVar[Callable[[], Floor]]  # set once Locust has started

    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        self._taken: tuple[Floor, Seat] | None = None

    def conversation(self, *, model: str | None = None) -> "Conversation":
        """Start a conversation with an empty history."""
        floor, _ = self._place()
        label = type(self).__name__
        number = next_number(floor, label)
        return Conversation(self, Author(floor.scene, label, number), floor.labels(label, number, model))

    def play(self, kind: str, **settings: Any) -> None:
        """Play one conversation of a workload, with the settings that a scenario would give it."""
        floor, seat = self._place()
        workload = floor.scene.keep(repr((kind, settings)), lambda: _workload(floor, {"kind": kind, **settings}))
        number = next_number(floor, workload.label)
        seat.due = time.monotonic()
        try:
            self._play(workload, number, workload.conversation(Author(floor.scene, workload.label, number)))
        except UsageError as error:
            floor.report(Broken(str(error)))
            raise StopUser from None
        seat.think(early_s=0)

    def _play(self, workload: Workload, number: int, script: Script) -> int:
        """Returns the number of the last turn, or 0 if there was none."""
        floor, seat = self._place()
        labels = floor.labels(workload.label, number, mix.pick(workload.model, number))
        turns, reply = 0, Reply()
        step = next(script, None)
        while step is not None:
            if isinstance(step, Think):
                seat.pause_s += step.seconds
            else:
                turns = step.number or turns + 1
                if workload.extra_body:
                    step = replace(step, extra_body=workload.extra_body | step.extra_body)
                reply = floor.request(seat, step, labels._replace(turn=turns))
            try:
                step = script.send(reply)
            except StopIteration:
                break
        return turns

    def _place(self) -> tuple[Floor, Seat]:
        if self._taken is None:
            floor = LLMUser._current_floor()
            seat = floor.sit(next_number(floor, "user id"), self.greenlet or gevent.getcurrent())
            seat.greenlet.rawlink(lambda _: floor.leave(seat))
            self._taken = floor, seat
        if self._taken[0].finished:
            raise StopUser
        return self._taken


class Conversation:
    """A history that grows with each `say`. `messages` may be changed freely between requests."""

    def __init__(self, user: LLMUser, author: Author, labels: Labels) -> None:
        self.messages: list[Message] = []
        self._user, self._author, self._labels = user, author, labels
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
        floor, seat = self._user._place()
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
        seat.due = time.monotonic()
        reply = floor.request(seat, turn, self._labels._replace(turn=self._turns))
        if reply.ok:
            self.messages += [*said, reply.message]
        return reply


def next_number(floor: Floor, counter: str) -> int:
    number = floor.tickets.take(f"number of {counter}")
    assert number is not None  # only counters of requests have a limit
    return number


def _workload(floor: Floor, plain: dict[str, Any]) -> Workload:
    try:
        (workload,) = loader.from_plain({"name": floor.scenario.name, "workload": plain}, registry()).workload
        if workload.round_count() or workload.brings_schedule():
            raise UsageError(f"{workload.kind} has to be conducted: run it from a scenario, with sessions.py")
        if workload.slo:
            raise UsageError("play() takes no slo; give it for the whole run, as in --set slo.ttft_s=2")
        workload.prepare(floor.scene)
    except UsageError as error:
        floor.report(Broken(str(error)))
        raise StopUser from None
    return workload
