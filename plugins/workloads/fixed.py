"""One request of a given shape, with text that nothing else shares."""

from llmload.hooks import Author, Distribution, History, Scene, Script, Tokens, WorkloadWithOutputLength

from .lengths import require_at_least

_LONGEST_AHEAD_TOKENS = 4096  # a longer prompt takes much memory, and a server far longer than it takes to write


class Fixed(WorkloadWithOutputLength, frozen=True, kw_only=True):
    kind = "fixed"

    input_tokens: Tokens = Distribution(256)

    def prepare(self, scene: Scene) -> None:
        require_at_least(self.label, "input_tokens", self.input_tokens, scene.vocabulary.user_overhead + 1)
        self.require_context(scene, {"input_tokens": self.input_tokens, "output": self.output_distribution})

    def can_write_ahead(self) -> bool:
        return self.input_tokens.planned_tokens <= _LONGEST_AHEAD_TOKENS

    def conversation(self, author: Author) -> Script:
        history = History(author)
        tokens, output = self.input_tokens.draw_tokens(author.rng), self.draw_output(author.rng)
        tokens, output = history.fit(tokens - history.tokens, output)
        history.add_filler("user", tokens)
        yield history.turn(output)
