"""One request of a given shape, with text that nothing else shares."""

from llmload.model.author import Author, Scene
from llmload.model.units import Distribution, Tokens
from llmload.model.workload import Script
from llmload.workloads.history import History
from llmload.workloads.lengths import Replying, fit, planned, require_above, require_context


class Fixed(Replying, frozen=True, kw_only=True):
    kind = "fixed"

    input_tokens: Tokens = Distribution(256)

    def prepare(self, scene: Scene) -> None:
        require_above(self.label, "input_tokens", self.input_tokens, scene.vocabulary.user_overhead + 1)
        parts = {"input_tokens": planned(self.input_tokens), "output": planned(self.reply_tokens)}
        require_context(scene, self.label, parts)

    def conversation(self, author: Author) -> Script:
        history = History(author)
        tokens, output = self.input_tokens.draw_tokens(author.rng), self.draw_output(author.rng)
        tokens, output = fit(author, tokens, output, least=history.tokens + 1)
        history.write("user", tokens - history.tokens)
        yield history.turn(output)
