"""What a workload is: settings, and a generator that plays one conversation."""

from collections.abc import Generator, Iterator, Mapping
from typing import Any, ClassVar, Literal

from msgspec import Struct

from llmload.model.author import Author, Scene
from llmload.model.turn import Reply, Turn
from llmload.model.units import Distribution, Number, PositiveSeconds, Settings


class Think(Struct, frozen=True):
    """A pause before the next turn."""

    seconds: float


# A Turn is answered with its Reply. The answer to a Think means nothing.
Script = Generator[Turn | Think, Reply, None]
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

    def round_count(self) -> int | None:
        """Not None for a workload whose users send each turn in unison."""
        return None

    def release_order(self) -> Order:
        """Who is sent first in each round. A workload that leaves this alone follows the others in its mix."""
        return "random"

    def body_conflicts(self, extra_body: Mapping[str, Any]) -> dict[str, str]:
        """The keys of its own or the target's `extra_body` that contradict its settings, each with what to do."""
        return {}

    def length_settings(self) -> dict[str, Distribution | int]:
        """Its lengths in tokens, so that a load too large to hold is refused. A reply's has `output` in its name."""
        return {}

    def schedule(self, scene: Scene) -> Iterator[float] | None:
        """Not None for a workload that brings its own arrivals: when conversation 0, 1, ... starts, in seconds."""
        return None

    def brings_schedule(self) -> bool:
        return type(self).schedule is not Workload.schedule

    def uses_tools(self) -> bool:
        """True if its turns may offer tools, so that pre-flight must find out whether the server parses calls."""
        return False

    def plays_rows(self) -> bool:
        """True if conversation n plays row n of a file, so that the users of all workers must count together."""
        return False
