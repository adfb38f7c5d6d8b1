"""What a workload is: settings, and a generator that plays one conversation."""

import random
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from msgspec import Struct, structs

from llmload.errors import UsageError
from llmload.model.author import Author, Scene
from llmload.model.turn import Reply, Turn
from llmload.model.units import Distribution, Number, PositiveSeconds, Settings, Tokens


class Think(Struct, frozen=True):
    """A pause before the next turn."""

    seconds: float


class Subagents(Struct, frozen=True):
    """Conversations that the same user holds side by side. Write each with an `author.subagent()` of its own."""

    scripts: "Sequence[Script]"
    wait: bool = True  # if not, the parent goes on at once, and waits for them only at its end

    def __post_init__(self) -> None:
        if not isinstance(self.scripts, Sequence) or not all(isinstance(each, Generator) for each in self.scripts):
            raise TypeError("Subagents takes a list of scripts, as in Subagents([search(author.subagent())])")


# A Turn is answered with its Reply. The answer to another step means nothing.
Script = Generator[Turn | Think | Subagents, Reply, None]
Order = Literal["random", "oldest_first", "newest_first"]


class Slo(Settings, frozen=True):
    """Limits on each request."""

    ttft_s: PositiveSeconds | None = None
    tpot_s: PositiveSeconds | None = None
    e2e_s: PositiveSeconds | None = None
    answer_s: PositiveSeconds | None = None


class Workload(Settings, frozen=True, kw_only=True):
    """Subclass it, set `kind`, add settings as fields and write `conversation`."""

    kind: ClassVar[str]

    name: str | None = None
    weight: Number = 1.0
    model: str | dict[str, Number] | None = None
    extra_body: dict[str, Any] = {}
    slo: Slo | None = None

    @property
    def label(self) -> str:
        return self.name or self.kind

    def conversation(self, author: Author) -> Script:
        raise NotImplementedError

    def prepare(self, scene: Scene) -> None:
        """Open files and do slow work before the clock starts. Raise UsageError if this can't run on that server."""

    def require_context(self, scene: Scene, parts: Mapping[str, Distribution | int]) -> None:
        """For `prepare`: refuse to run if `parts`, which are lengths by name, don't fit the context together."""
        sizes = {name: part.planned_tokens if isinstance(part, Distribution) else part for name, part in parts.items()}
        needed = sum(sizes.values())
        if scene.context_tokens is not None and needed > scene.context_tokens:
            terms = " + ".join(f"{name} {tokens}" for name, tokens in sizes.items() if tokens)
            raise UsageError(
                f"workload {self.label} needs a context of {needed} tokens ({terms}), but the server's is "
                f"{scene.context_tokens}; lower these settings, or raise the server's context length"
            )

    def round_count(self) -> int | None:
        """Not None for a workload whose users send each turn in unison."""
        return None

    def release_order(self) -> Order | None:
        """Who is sent first in each round. With None, it follows the others in its mix."""
        return None

    def length_settings(self) -> Mapping[str, Distribution | int]:
        """Its lengths in tokens, so that a load too large to hold is refused. A reply's has `output` in its name."""
        return {}

    def schedule(self, scene: Scene) -> Iterator[float] | None:
        """Not None for a workload that brings its own arrivals: when conversation 0, 1, ... starts, in seconds."""
        return None

    def brings_schedule(self) -> bool:
        return type(self).schedule is not Workload.schedule

    def duration_s(self, author: Author, tok_s: float) -> float | None:
        """Roughly how long that conversation lasts, with its last pause, if replies come at that speed.

        With it, `start: steady` draws a moment instead of a turn, as long pauses and long conversations need.
        """
        return None

    def uses_tools(self) -> bool:
        """True if its turns may offer tools, so that pre-flight must find out whether the server parses calls."""
        return False

    def plays_rows(self) -> bool:
        """True if conversation n plays row n of a file, so that the users of all workers must count together."""
        return False

    def can_write_ahead(self) -> bool:
        """True if a conversation may be run up to its first step while the same user's last one is still under way.

        A closed loop then sends it sooner. It may never be played, and each user holds one more prompt in memory.
        """
        return False


class OutputLength(NamedTuple):
    tokens: int
    forced: bool = True  # if not, it is a cap, and the reply may stop sooner


class WorkloadWithOutputLength(Workload, frozen=True, kw_only=True):
    """A workload whose replies have a forced length, or a cap."""

    output_tokens: Tokens | None = None
    max_output_tokens: Tokens | None = None

    def __post_init__(self) -> None:
        if self.output_tokens and self.max_output_tokens:
            raise ValueError("output_tokens forces a length and max_output_tokens allows a natural stop; set only one")

    def length_settings(self) -> Mapping[str, Distribution | int]:
        return {name: value for name, value in structs.asdict(self).items() if name.endswith("_tokens") and value}

    @property
    def output_distribution(self) -> Distribution:
        return self.output_tokens or self.max_output_tokens or Distribution(128)

    def draw_output(self, rng: random.Random) -> OutputLength:
        return OutputLength(self.output_distribution.draw_tokens(rng), forced=self.max_output_tokens is None)
