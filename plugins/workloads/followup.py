"""Each user builds a long history, one at a time; then all send a short follow-up at the same moment."""

from typing import Literal

from llmload.hooks import (
    Author,
    Distribution,
    History,
    Order,
    OutputLength,
    PositiveCount,
    Scene,
    Script,
    Tokens,
    WorkloadWithOutputLength,
)

from . import tools
from .lengths import require_at_least
from .source_code import write_code

# One exchange of a history that is made of turns.
_REPLY_TOKENS = 128
_MESSAGE_TOKENS = {"chat": 64, "coding": 512}


class Followup(WorkloadWithOutputLength, frozen=True, kw_only=True):
    kind = "followup"

    history_tokens: Tokens = Distribution(2048)
    history: Literal["filler", "chat", "coding"] = "filler"
    build_output_tokens: PositiveCount = 16
    followup_tokens: PositiveCount = 16
    rounds: PositiveCount = 2
    grow: bool = False
    order: Order = "random"

    def round_count(self) -> int:
        return self.rounds

    def release_order(self) -> Order:
        return self.order

    def uses_tools(self) -> bool:
        return self.history == "coding"

    def prepare(self, scene: Scene) -> None:
        empty, _ = self._part_tokens(scene)
        require_at_least(self.label, "history_tokens", self.history_tokens, empty + 1)
        self.require_context(scene, {"history_tokens": self.history_tokens, **self._later_tokens(scene)})

    def conversation(self, author: Author) -> Script:
        history = self._write_history(author)
        build = OutputLength(self.build_output_tokens)
        history.add_reply((yield history.turn(build, build=True)), build)
        question = author.text(self.followup_tokens)
        history.add("user", question, self.followup_tokens)
        while True:
            output = self.draw_output(author.rng)
            if not self.grow:
                _, output = history.fit(0, output, least=0)
                yield history.turn(output)
            elif reply := (yield from history.send(output)):
                history.add_reply(reply, output)
                history.add("user", question, self.followup_tokens)
            else:
                return

    def _later_tokens(self, scene: Scene) -> dict[str, int]:
        """What the context must hold besides the history."""
        rounds = self.rounds if self.grow else 1
        return {
            "build_output_tokens": self.build_output_tokens,
            "follow-ups": rounds * (self.followup_tokens + scene.vocabulary.exchange_overhead),
            "output": rounds * self.output_distribution.planned_tokens,
        }

    def _write_history(self, author: Author) -> History:
        empty, exchange = self._part_tokens(author.scene)
        history = self._new_history(author)
        history.tokens = empty
        spare = sum(self._later_tokens(author.scene).values())
        tokens, _ = history.fit(self.history_tokens.draw_tokens(author.rng) - empty, OutputLength(0), spare=spare)
        exchanges = (tokens - 1) // exchange if exchange else 0
        self._fill(history, tokens - exchanges * exchange, exchanges)
        history.tokens, history.doubt = empty + tokens, 0
        return history

    def _new_history(self, author: Author) -> History:
        return History(author, tools.marked(tools.CODING_TOOLS, author.text(4)) if self.history == "coding" else None)

    def _fill(self, history: History, opening_tokens: int, exchanges: int) -> None:
        author = history.author
        history.add_filler("user", opening_tokens)
        for number in range(exchanges):
            author.scene.pause()
            tokens = _MESSAGE_TOKENS[self.history]
            if self.history == "chat":
                history.add_filler("assistant", _REPLY_TOKENS)
                history.add_filler("user", tokens)
            else:
                call = tools.scripted_call(author, number, tool=0)
                history.add_filler("assistant", _REPLY_TOKENS, tool_calls=[call])
                history.add("tool", write_code(author, tokens), tokens, tool_call_id=call["id"])

    def _part_tokens(self, scene: Scene) -> tuple[int, int]:
        """The tokens of a history with no text, and of each exchange in it."""
        if self.history == "filler":
            return scene.vocabulary.user_overhead, 0

        def measure(exchanges: int) -> int:
            history = self._new_history(Author(scene, self.label, -1))
            self._fill(history, 1, exchanges)
            if history.doubt:
                history.recount()
            return history.tokens

        with_one, with_two = scene.keep(("history lengths", self.history), lambda: (measure(1), measure(2)))
        exchange = with_two - with_one
        return with_one - exchange - 1, exchange
