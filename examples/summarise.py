"""A workload of your own.

llmload run ci-smoke --host sim --plugin examples/summarise.py --set workload.kind=summarise
"""

from llmload.hooks import Author, Declaration, Distribution, Pause, Script, Think, Tokens, Turn, Workload, hookimpl


class Summarise(Workload, frozen=True, kw_only=True):
    """Ask for a summary of a document, read it, and ask for a shorter one."""

    kind = "summarise"

    document_tokens: Tokens = Distribution(1000)
    reading_time: Pause = Distribution(2)

    def conversation(self, author: Author) -> Script:
        messages = [{"role": "user", "content": author.text(self.document_tokens.draw_tokens(author.rng))}]
        summary = yield Turn(messages=messages, output_tokens=64)
        if summary.ok:
            yield Think(self.reading_time.draw(author.rng))
            shorter = {"role": "user", "content": "Shorter, please."}
            yield Turn(messages=[*messages, summary.message, shorter], output_tokens=16)


@hookimpl
def declare() -> Declaration:
    return Declaration(workloads=[Summarise])
