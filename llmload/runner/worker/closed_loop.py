"""A worker's share of a scenario's fixed number of users, in a closed loop or in rounds."""

from collections import Counter

from llmload.errors import UsageError
from llmload.runner.load.closed_loop import ClosedLoop
from llmload.runner.load.model import UserStart
from llmload.runner.worker.cell import WorkerCell
from llmload.runner.worker.next_conversation import NextConversation
from llmload.runner.worker.player import Player
from llmload.runner.worker.user import UserState
from llmload.workloads.steady import mid_session

_MOST_EMPTY_CONVERSATIONS = 1000  # in a row


class ClosedLoopCell(WorkerCell):
    _model: ClosedLoop

    def _start_users(self) -> None:
        self._users_by_workload: Counter[str] = Counter()  # on all workers
        own = []
        for start in self._model.users():
            self._users_by_workload[start.workload.label] += 1
            if start.user % self._setup.workers == self._setup.worker:
                own.append(start)
            self.scene.pause()
        for start in own:  # only now, since a user needs to know how many share its workload
            self._start_user(start, self._play_conversations)
            self.scene.pause()
        for workload in self._model.scenario.workload:
            if not self._users_by_workload[workload.label]:
                self.scene.note("mix", f"No user plays {workload.label}: its weight is too small for so few users.")

    def _sends_at_once(self, user: UserState) -> bool:
        return self._barrier.opened.ready() and not user.offset_s and user.ready <= self._clock.now()

    def _play_conversations(self, user: UserState, start: UserStart) -> None:
        workload, number = start.workload, start.conversation
        script = mid_session(workload, self.scene, number) if self._model.scenario.load.start == "steady" else None
        current: Player | NextConversation = self.player(user, workload, number, script)
        if workload.round_count():
            current.play()
            return
        sharers, empty = self._users_by_workload[workload.label], 0
        writes_ahead = workload.can_write_ahead() and not workload.plays_rows()
        while empty < _MOST_EMPTY_CONVERSATIONS:
            if writes_ahead:
                number += sharers
                following = NextConversation(self, user, workload, number)
                had_turn, current = self._play_and_write(current, following), following
            else:
                had_turn = current.play()
                number = sharers + (self.next_number(workload.label) if workload.plays_rows() else number)
                current = self.player(user, workload, number)
            empty = 0 if had_turn else empty + 1
        raise UsageError(f"{workload.label} had nothing to say in {empty:,} conversations in a row")

    def _play_and_write(self, current: Player | NextConversation, following: NextConversation) -> bool:
        self._to_write.add(following.write)
        try:
            return current.play()
        finally:
            self._to_write.discard(following.write)
