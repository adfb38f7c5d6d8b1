"""A workload with sub-agents.

llmload run ci-smoke --host sim --plugin examples/research.py --set workload.kind=research
"""

from llmload.hooks import Author, Declaration, Script, Subagents, Turn, Workload, hookimpl


def ask(text: str) -> Turn:
    return Turn(messages=[{"role": "user", "content": text}], output_tokens=20)


class Research(Workload, frozen=True, kw_only=True):
    kind = "research"

    def conversation(self, author: Author) -> Script:
        found: list[str] = []

        def search(author: Author) -> Script:
            reply = yield ask(author.text(100))
            found.append(reply.text)

        yield ask(author.text(50))
        yield Subagents([search(author.subagent()) for _ in range(3)])
        yield ask(" ".join(found))


@hookimpl
def declare() -> Declaration:
    return Declaration(workloads=[Research])
