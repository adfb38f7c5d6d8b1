"""A user's next conversation, whose first request is got ready while the one before it is in flight."""

import dataclasses

from gevent.lock import Semaphore

from llmload.model.author import Author
from llmload.model.workload import Workload
from llmload.runner.worker.cell import WorkerCell
from llmload.runner.worker.player import Player
from llmload.runner.worker.user import UserState


class NextConversation:
    """It may never be played, so its tallies and its error wait until it is."""

    def __init__(self, cell: WorkerCell, user: UserState, workload: Workload, number: int) -> None:
        self._cell, self._user, self._workload, self._number = cell, user, workload, number
        self._writing = Semaphore()  # a workload may yield while it writes
        self._player: Player | None = None
        self._error: Exception | None = None
        self._tallies: list[tuple[str, str]] = []
        self._begun = False

    def write(self) -> None:
        cell, workload = self._cell, self._workload
        with self._writing:
            try:
                author = Author(dataclasses.replace(cell.scene, tally=self._tally), workload.label, self._number)
                self._player = cell.player(self._user, workload, self._number, workload.conversation(author))
                self._player.prepare()
            except Exception as error:
                self._error = error

    def play(self) -> bool:
        """Whether it was written or not. Returns whether it had a turn."""
        self._writing.wait()
        self._begun = True
        for kind, text in self._tallies:
            self._tally(kind, text)
        if self._error:
            raise self._error
        return (self._player or self._cell.player(self._user, self._workload, self._number)).play()

    def _tally(self, kind: str, text: str) -> None:
        if not self._begun:
            self._tallies.append((kind, text))
        elif tally := self._cell.scene.tally:
            tally(kind, text)
