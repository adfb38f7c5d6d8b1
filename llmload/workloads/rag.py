"""Questions over retrieved passages, some of which are far more popular than others."""

import itertools
import random
from collections.abc import Sequence
from typing import Literal

from llmload.errors import UsageError
from llmload.model.author import Author, Scene
from llmload.model.units import Distribution, File, Pause, PositiveCount, Tokens
from llmload.model.workload import Script, Think
from llmload.workloads.data.corpus import read_chunks
from llmload.workloads.history import History, refused
from llmload.workloads.lengths import Output, Replying, around, fit, planned, require_context

_SYNTHETIC_CHUNKS = 1000
_MAX_CHUNKS = 2**20


class Rag(Replying, frozen=True, kw_only=True):
    kind = "rag"

    instruction_tokens: PositiveCount = 256
    chunks: PositiveCount = 4
    chunk_tokens: PositiveCount = 512
    chunk_order: Literal["random", "popular_first"] = "random"
    corpus: File | None = None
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

    def prepare(self, scene: Scene) -> None:
        parts = {
            "instruction_tokens": self.instruction_tokens + scene.vocabulary.system_overhead,
            "chunks x chunk_tokens": self.chunks * self.chunk_tokens + 1,
            "question_tokens": planned(self.question_tokens),
            "output": planned(self.reply_tokens),
        }
        require_context(scene, self.label, parts)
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
                output = self._ask(history, ranks, tokens, output)
            else:
                history.write("user", tokens)
            if not history.fits(output):
                return history.end_full()
            reply = yield history.turn(output)
            yield Think(self.think_time.draw(rng))
            if refused(reply):
                return None
            history.add_reply(reply, output)

    def _ask(self, history: History, ranks: list[int], question_tokens: int, output: Output) -> Output:
        author = history.author
        if self.corpus:
            passages = self._passages(author.scene)
            text = "\n\n".join([*(passages[rank] for rank in ranks), author.text(question_tokens)])
            history.add("user", author.mark("corpus") + text)
            return history.clip(output)
        text = author.text(1) + "".join(author.shared_words(f"chunk {rank}", self.chunk_tokens) for rank in ranks)
        before = history.tokens + 1 + self.chunks * self.chunk_tokens
        total, output = fit(author, before + question_tokens, output, least=before + 1)
        history.add("user", text + author.words(total - before), total - history.tokens)
        return output

    def _retrieve(self, rng: random.Random, popularity: Sequence[float]) -> list[int]:
        ranks: set[int] = set()
        for rank in rng.choices(range(len(popularity)), cum_weights=popularity, k=self.chunks):
            while rank in ranks:  # drawing again could take for ever under a strong skew
                rank = (rank + 1) % len(popularity)
            ranks.add(rank)
        return sorted(ranks) if self.chunk_order == "popular_first" else rng.sample(sorted(ranks), self.chunks)

    def _popularity(self, scene: Scene) -> list[float]:
        """Cumulative weights by Zipf's law."""

        def weigh() -> list[float]:
            size = len(self._passages(scene)) if self.corpus else self.corpus_chunks or _SYNTHETIC_CHUNKS
            return list(itertools.accumulate(rank**-self.skew for rank in range(1, size + 1)))

        return scene.keep(("popularity", self.corpus, self.corpus_chunks, self.chunk_tokens, self.skew), weigh)

    def _passages(self, scene: Scene) -> list[str]:
        """The user's corpus, most popular first."""

        def read() -> list[str]:
            assert self.corpus
            passages = read_chunks(scene, self.corpus, self.chunk_tokens)
            random.Random(scene.seed).shuffle(passages)
            return passages[: self.corpus_chunks or _MAX_CHUNKS]

        return scene.keep(("passages", self.corpus, self.corpus_chunks, self.chunk_tokens), read)
