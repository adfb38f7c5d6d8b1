"""Plays a workload's script for one user, and those of its sub-agents beside it."""

import itertools
from typing import TYPE_CHECKING

from msgspec.structs import replace

from llmload.errors import UsageError
from llmload.model.turn import Reply, Turn
from llmload.model.workload import Script, Subagents, Think, Workload
from llmload.runner.worker.request import Request
from llmload.runner.worker.user import UserState

if TYPE_CHECKING:
    from llmload.runner.worker.cell import WorkerCell


class Player:
    """Of one conversation. `labels` is a request that says whose its turns are."""

    def __init__(
        self, cell: "WorkerCell", user: UserState, workload: Workload, labels: Request, script: Script
    ) -> None:
        self._cell, self._user, self._workload, self._labels, self._script = cell, user, workload, labels, script
        self._first: Request | Think | Subagents | None = None  # if it was prepared
        self._turn_number = 0
        self._subagent_numbers = itertools.count(1)
        self._in_background: list[Player] = []
        self._had_turn = False  # or one of its sub-agents had

    def prepare(self) -> None:
        """Gets the first step ready, so that `play` has less to do."""
        self._first = self._next_step(None)
        if isinstance(self._first, Request):
            self._cell.encode(self._user, self._first)

    def play(self) -> bool:
        """Returns, once its sub-agents have ended too, whether any request was made."""
        try:
            reply, step, self._first = Reply(), self._first or self._next_step(None), None
            while step is not None:
                if isinstance(step, Think):
                    self._user.add_pause(step.seconds)
                elif isinstance(step, Subagents):
                    self._delegate(step)
                else:
                    self._had_turn = True
                    reply = self._cell.send(self._user, step)
                step = self._next_step(reply)
            self._wait_for(self._in_background)
        finally:  # Locust stops a user with GreenletExit
            self._user.stop_subagents()
        return self._had_turn

    def _next_step(self, reply: Reply | None) -> Request | Think | Subagents | None:
        try:
            step = next(self._script) if reply is None else self._script.send(reply)
        except StopIteration:
            return None
        return step if step is None or isinstance(step, (Think, Subagents)) else self._request_for(step)

    def _request_for(self, turn: Turn) -> Request:
        self._turn_number = turn.number or self._turn_number + 1
        if self._workload.extra_body:
            turn = replace(turn, extra_body=self._workload.extra_body | turn.extra_body)
        request = self._labels.like(turn_number=self._turn_number)
        request.turn = turn
        return request

    def _delegate(self, step: Subagents) -> None:
        if self._workload.round_count():
            raise UsageError(f"{self._workload.label} has rounds, in which a user sends one request: no sub-agents")
        players = [self._start(script) for script in step.scripts]
        if step.wait:
            self._wait_for(players)
        else:
            self._in_background += players

    def _start(self, script: Script) -> "Player":
        name = self._labels.conversation
        labels = self._labels.like(conversation=f"{name}.{next(self._subagent_numbers)}", parent=name)
        user = self._cell.start_subagent(self._user, lambda: player._play_to_the_end())
        player = Player(self._cell, user, self._workload, labels, script)
        return player

    def _play_to_the_end(self) -> None:
        self.play()
        self._user.take_pause()

    def _wait_for(self, players: list["Player"]) -> None:
        if players:
            self._cell.wait_for_subagents(self._user, [player._user for player in players])
            self._had_turn |= any(player._had_turn for player in players)
