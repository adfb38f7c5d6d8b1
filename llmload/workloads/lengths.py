"""The lengths of replies, and the check that a request fits the server's context."""

import math
import random
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import asdict

from llmload.errors import UsageError
from llmload.model.author import Scene
from llmload.model.units import Distribution, Tokens
from llmload.model.workload import Workload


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

    def body_conflicts(self, extra_body: Mapping[str, Any]) -> dict[str, str]:
        advice = "this would replace the workload's length; set its max_output_tokens instead"
        return {key: advice for key in ("max_tokens", "max_completion_tokens") if extra_body.get(key)}

    def length_settings(self) -> dict[str, Distribution | int]:
        return {name: value for name, value in asdict(self).items() if name.endswith("_tokens") and value}

    @property
    def planned_output_tokens(self) -> int:
        return planned_tokens(self._output_distribution)

    @property
    def _output_distribution(self) -> Distribution:
        return self.output_tokens or self.max_output_tokens or Distribution(128)

    def draw_output(self, rng: random.Random) -> OutputLength:
        return OutputLength(self._output_distribution.draw_tokens(rng), forced=self.max_output_tokens is None)


def planned_tokens(tokens: Distribution) -> int:
    """What must fit before the run: the largest length or, if there is none, the middle one. Tails are clipped."""
    return max(1, round(tokens.largest if math.isfinite(tokens.largest) else max(tokens.a, tokens.min)))


def require_context(scene: Scene, label: str, parts: Mapping[str, int]) -> None:
    """Refuse a workload whose `parts`, which are tokens by name, don't fit the context together."""
    needed = sum(parts.values())
    if scene.context_tokens is not None and needed > scene.context_tokens:
        terms = " + ".join(f"{name} {tokens}" for name, tokens in parts.items() if tokens)
        raise UsageError(
            f"workload {label} needs a context of {needed} tokens ({terms}), but the server's is "
            f"{scene.context_tokens}; lower these settings, or raise the server's --max-model-len"
        )
