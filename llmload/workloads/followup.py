"""Each user builds a long history, one at a time; then all send a short follow-up at the same moment."""

from typing import Literal

from llmload.model.author import Author, Scene, require_writable
from llmload.model.units import Distribution, PositiveCount, Tokens
from llmload.model.workload import Order, Script
from llmload.workloads import tools
from llmload.workloads.code import TOOLS, write_code
from llmload.workloads.history import History, refused
from llmload.workloads.lengths import Output, Replying, fit, planned, require_above, require_context

# One exchange of a history that is made of turns.
_REPLY_TOKENS = 128
_MESSAGE_TOKENS = {"chat": 64, "coding": 512}


class Followup(Replying, frozen=True, kw_only=True):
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
        require_above(self.label, "history_tokens", self.history_tokens, self._costs(scene)[0] + 1)
        require_context(scene, self.label, {"history_tokens": planned(self.history_tokens), **self._after(scene)})

    def conversation(self, author: Author) -> Script:
        history = self._write_history(author)
        build = Output(self.build_output_tokens)
        history.add_reply((yield history.turn(build, build=True)), build)
        question = author.text(self.followup_tokens)
        history.add("user", question, self.followup_tokens)
        while True:
            output = self.draw_output(author.rng)
            if self.grow and not history.fits(output):
                return history.end_full()
            reply = yield history.turn(fit(author, history.tokens, output, least=history.tokens)[1])
            if self.grow:
                if refused(reply):
                    return None
                history.add_reply(reply, output)
                history.add("user", question, self.followup_tokens)

    def _after(self, scene: Scene) -> dict[str, int]:
        """What the context must hold besides the history."""
        rounds = self.rounds if self.grow else 1
        return {
            "build_output_tokens": self.build_output_tokens,
            "follow-ups": rounds * (self.followup_tokens + scene.vocabulary.exchange_overhead),
            "output": rounds * planned(self.reply_tokens),
        }

    def _write_history(self, author: Author) -> History:
        scene = author.scene
        empty, exchange = self._costs(scene)
        tokens = self.history_tokens.draw_tokens(author.rng)
        tokens, _ = fit(author, tokens, Output(0), least=empty + 1, spare=sum(self._after(scene).values()))
        require_writable(tokens)
        exchanges = (tokens - empty - 1) // exchange if exchange else 0
        history = self._transcript(author, tokens - empty - exchanges * exchange, exchanges)
        history.tokens, history.doubt = tokens, 0
        return history

    def _transcript(self, author: Author, opening_tokens: int, exchanges: int) -> History:
        history = History(author, tools.marked(TOOLS, author.text(4)) if self.history == "coding" else None)
        history.write("user", opening_tokens)
        for number in range(exchanges):
            author.scene.pause()
            tokens = _MESSAGE_TOKENS[self.history]
            if self.history == "chat":
                history.write("assistant", _REPLY_TOKENS)
                history.write("user", tokens)
            else:
                call = tools.call(TOOLS[0], "src" + author.words(2), number)
                history.write("assistant", _REPLY_TOKENS, tool_calls=[call])
                history.add("tool", write_code(author, tokens), tokens, tool_call_id=call["id"])
        return history

    def _costs(self, scene: Scene) -> tuple[int, int]:
        """The tokens of a history with no text, and of each exchange in it."""

        def measure(exchanges: int) -> int:
            history = self._transcript(Author(scene, self.label, -1), 1, exchanges)
            if history.doubt:
                history.recount()
            return history.tokens

        if self.history == "filler":
            return scene.vocabulary.user_overhead, 0

        def costs() -> tuple[int, int]:
            one, two = measure(1), measure(2)
            return 2 * one - two - 1, two - one

        return scene.keep(("history costs", self.history), costs)
