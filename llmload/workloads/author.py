"""Text of exact length, and everything else that a conversation draws on."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from llmload.client.server import Vocabulary
from llmload.client.turn import Turn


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
    pause: Callable[[], None] = lambda: None  # call it during slow work, so that heartbeats get out
    kept: dict[object, Any] = field(default_factory=dict)


class Author:
    """Writes conversation `number` of one workload."""

    def __init__(self, scene: Scene, workload: str, number: int) -> None:
        self.scene = scene
        self.number = number
        self.rng = random.Random(f"{scene.seed}/{workload}/{number}")
        self._own = random.Random(f"{scene.salt}/{workload}/{number}")

    def text(self, tokens: int) -> str:
        """A message that no other conversation shares."""
        return self._write(self._own, tokens)

    def shared_text(self, name: str, tokens: int) -> str:
        """The same for every conversation of the cell that uses `name`."""
        return self._write(random.Random(f"{self.scene.salt}/shared/{name}"), tokens)

    def _write(self, rng: random.Random, tokens: int) -> str:
        vocabulary = self.scene.vocabulary
        return " ".join([vocabulary.opener, *rng.choices(vocabulary.words, k=tokens - 1)])
