"""A workload with exact lengths.

llmload run ci-smoke --host sim --plugin examples/revise.py --set workload.kind=revise
"""

from llmload.hooks import (
    Author,
    Declaration,
    Distribution,
    History,
    Scene,
    Script,
    Tokens,
    WorkloadWithOutputLength,
    hookimpl,
)


class Revise(WorkloadWithOutputLength, frozen=True, kw_only=True):
    kind = "revise"

    prompt_tokens: Tokens = Distribution(1000)

    def prepare(self, scene: Scene) -> None:
        self.require_context(scene, {"prompt_tokens": self.prompt_tokens, "output": self.output_distribution})

    def conversation(self, author: Author) -> Script:
        history = History(author)
        tokens = self.prompt_tokens.draw_tokens(author.rng) - history.tokens  # less the chat template
        tokens, output = history.fit(tokens, self.draw_output(author.rng))
        history.add_filler("user", tokens)
        while reply := (yield from history.send(output)):
            history.add_reply(reply, output)
            history.add("user", "Again, please.")


@hookimpl
def declare() -> Declaration:
    return Declaration(workloads=[Revise])
