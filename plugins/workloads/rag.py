"""Questions over retrieved chunks of text, some of which are far more popular than others."""

import itertools
import random
from pathlib import Path
from typing import Literal

from llmload.hooks import (
    Author,
    Distribution,
    History,
    OutputLength,
    Pause,
    PositiveCount,
    Scene,
    Script,
    Tokens,
    UsageError,
    WorkloadWithOutputLength,
    read_corpus,
)

from .lengths import around

_SYNTHETIC_CHUNKS = 1000
_MAX_CHUNKS = 2**20


class Rag(WorkloadWithOutputLength, frozen=True, kw_only=True):
    kind = "rag"

    instruction_tokens: PositiveCount = 256
    chunks: PositiveCount = 4
    chunk_tokens: PositiveCount = 512
    chunk_order: Literal["random", "popular_first"] = "random"
    corpus: Path | None = None
    corpus_chunks: PositiveCount | None = None
    skew: float = 1.0
    question_tokens: Tokens = around(32)
    turns: Tokens = Distribution(1)
    think_time: Pause = around(5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.skew <= 10:
            raise ValueError(f"skew is {self.skew}; write a number from 0 (all chunks equally popular) to 10")
        if self.corpus_chunks and self.corpus_chunks > _MAX_CHUNKS:
            raise ValueError(f"corpus_chunks is {self.corpus_chunks}; the most is {_MAX_CHUNKS}")

    def length_settings(self) -> dict[str, Distribution | int]:
        return {**super().length_settings(), "chunks": self.chunks * self.chunk_tokens}

    def prepare(self, scene: Scene) -> None:
        parts: dict[str, Distribution | int] = {
            "instruction_tokens": self.instruction_tokens + scene.vocabulary.system_overhead,
            "chunks x chunk_tokens": self.chunks * self.chunk_tokens + 1,
            "question_tokens": self.question_tokens,
            "output": self.output_distribution,
        }
        self.require_context(scene, parts)
        if (size := len(self._popularity(scene))) < self.chunks:
            raise UsageError(
                f"workload {self.label}: a question takes {self.chunks} chunks, but the corpus has only {size}; "
                "lower chunks or chunk_tokens, or enlarge the corpus"
            )

    def conversation(self, author: Author) -> Script:
        rng = author.rng
        history = History(author)
        history.add("system", author.shared_text("instruction", self.instruction_tokens), self.instruction_tokens)
        ranks = self._retrieve(rng, self._popularity(author.scene))
        for number in range(self.turns.draw_tokens(rng)):
            tokens, output = self.question_tokens.draw_tokens(rng), self.draw_output(rng)
            if number == 0:
                output = self._add_opening(history, ranks, tokens, output)
            else:
                history.add_filler("user", tokens)
            reply = yield from history.send(output, self.think_time)
            if reply is None:
                return
            history.add_reply(reply, output)

    def _add_opening(self, history: History, ranks: list[int], question: int, output: OutputLength) -> OutputLength:
        """The chunks and the first question, of `question` tokens."""
        author = history.author
        if self.corpus:
            chunks = self._corpus_chunks(author.scene, self.corpus)
            text = "\n\n".join([*(chunks[rank] for rank in ranks), author.text(question)])
            history.add("user", author.mark("corpus") + text)
            return history.clip(output)
        text = author.text(1) + "".join(author.shared_words(f"chunk {rank}", self.chunk_tokens) for rank in ranks)
        retrieved = 1 + self.chunks * self.chunk_tokens
        tokens, output = history.fit(retrieved + question, output, least=retrieved + 1)
        history.add("user", text + author.words(tokens - retrieved), tokens)
        return output

    def _retrieve(self, rng: random.Random, popularity: list[float]) -> list[int]:
        ranks: set[int] = set()
        for rank in rng.choices(range(len(popularity)), cum_weights=popularity, k=self.chunks):
            while rank in ranks:  # drawing again could take for ever under a strong skew
                rank = (rank + 1) % len(popularity)
            ranks.add(rank)
        return sorted(ranks) if self.chunk_order == "popular_first" else rng.sample(sorted(ranks), self.chunks)

    def _popularity(self, scene: Scene) -> list[float]:
        """Cumulative weights by Zipf's law."""
        size = len(self._corpus_chunks(scene, self.corpus)) if self.corpus else self.corpus_chunks or _SYNTHETIC_CHUNKS
        weights = (rank**-self.skew for rank in range(1, size + 1))
        return scene.keep(("popularity", size, self.skew), lambda: list(itertools.accumulate(weights)))

    def _corpus_chunks(self, scene: Scene, corpus: Path) -> list[str]:
        """The user's corpus, most popular first."""

        def read() -> list[str]:
            chunks = read_corpus(scene, corpus, self.chunk_tokens)
            random.Random(scene.seed).shuffle(chunks)
            return chunks[: self.corpus_chunks or _MAX_CHUNKS]

        return scene.keep(("corpus", corpus, self.corpus_chunks, self.chunk_tokens), read)
