"""Text of exact length, and everything else that a conversation draws on."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from llmload.client.server import Vocabulary
from llmload.client.turn import Turn

T = TypeVar("T")

_SLICE_WORDS = 4096  # about 0.2 ms of work


@dataclass(frozen=True, kw_only=True)
class Scene:
    """What all conversations of a cell have in common."""

    vocabulary: Vocabulary
    context_tokens: int | None
    parses_tools: bool
    seed: int  # fixes lengths, rows and pauses
    salt: str  # fixes the text; new for each run and cell unless `cache: reuse`
    count: Callable[[Turn], int | None]  # asks the server, so it is slow; None if it can't tell
    note: Callable[[str, str], None]  # (kind, sentence) for the report; repeats are dropped
    tally: Callable[[str, str], None] | None = None  # like `note`, but repeats are counted
    pause: Callable[[], None] = lambda: None  # call it during slow work, so that heartbeats get out
    kept: dict[object, Any] = field(default_factory=dict)

    def keep(self, key: object, make: Callable[[], T]) -> T:
        """Make something once for the cell, in each process."""
        if key not in self.kept:
            self.kept[key] = make()
        value: T = self.kept[key]
        return value


class Author:
    """Writes conversation `number` of one workload."""

    def __init__(self, scene: Scene, workload: str, number: int) -> None:
        self.scene = scene
        self.workload = workload
        self.number = number
        self.rng = random.Random(f"{scene.seed}/{workload}/{number}")
        self._own = random.Random(f"{scene.salt}/{workload}/{number}")

    def text(self, tokens: int) -> str:
        """A message that no other conversation shares."""
        return self.scene.vocabulary.opener + self.words(tokens - 1)

    def shared_text(self, name: str, tokens: int) -> str:
        """The same for every conversation of the workload that uses `name`, and new in each cell."""
        return self.scene.vocabulary.opener + self.shared_words(name, tokens - 1)

    def words(self, tokens: int) -> str:
        """Like `text`, but to continue a message: each word follows a space."""
        return self._write(self._own, tokens)

    def shared_words(self, name: str, tokens: int) -> str:
        return self._write(self._shared(name), tokens)

    def mark(self, name: str) -> str:
        """A few characters to put before given text, so that no earlier cell or run has cached it."""
        return f"[{self._shared(name).getrandbits(32):08x}] "

    def tally(self, kind: str, sentence: str) -> None:
        """Tell the report about something that happened to this conversation. It counts how often."""
        (self.scene.tally or self.scene.note)(kind, f"{self.workload}: {sentence}")

    def _shared(self, name: str) -> random.Random:
        return random.Random(f"{self.scene.salt}/{self.workload}/shared/{name}")

    def _write(self, rng: random.Random, tokens: int) -> str:
        words = self.scene.keep("words", lambda: [f" {word}" for word in self.scene.vocabulary.words])
        count, slices = len(words), []
        for done in range(0, tokens, _SLICE_WORDS):
            if done:
                self.scene.pause()
            size = min(_SLICE_WORDS, tokens - done)
            # Random bytes come in fours; asking for whole ones makes a shorter text the start of a longer one.
            draws = memoryview(rng.randbytes(2 * (size + size % 2))).cast("H")[:size]
            slices.append("".join([words[draw % count] for draw in draws]))  # far quicker than Random.choices
        return "".join(slices)
