"""The lengths of replies, and how lengths are kept within the server's context."""

import math
import random
from collections.abc import Mapping
from typing import Any, NamedTuple

from llmload.errors import UsageError
from llmload.model.author import Author, Scene
from llmload.model.units import Distribution, Tokens
from llmload.model.workload import Workload


class Output(NamedTuple):
    """The length of one reply."""

    tokens: int
    forced: bool = True


class Replying(Workload, frozen=True, kw_only=True):
    """A workload whose replies have a forced length, or a cap."""

    output_tokens: Tokens | None = None
    max_output_tokens: Tokens | None = None

    def __post_init__(self) -> None:
        if self.output_tokens and self.max_output_tokens:
            raise ValueError("output_tokens forces a length and max_output_tokens allows a natural stop; set only one")

    def body_conflicts(self, extra_body: Mapping[str, Any]) -> dict[str, str]:
        advice = "this would replace the workload's length; set its max_output_tokens instead"
        return {key: advice for key in ("max_tokens", "max_completion_tokens") if extra_body.get(key)}

    @property
    def reply_tokens(self) -> Distribution:
        return self.output_tokens or self.max_output_tokens or Distribution(128)

    def draw_output(self, rng: random.Random) -> Output:
        return Output(self.reply_tokens.draw_tokens(rng), forced=self.max_output_tokens is None)


def around(median: float) -> Distribution:
    """The long-tailed spread that real lengths and pauses have."""
    return Distribution(median, 0.6, "lognormal")


def planned(tokens: Distribution) -> int:
    """What must fit before the run: the largest length or, if there is none, the middle one. Tails are clipped."""
    return max(1, round(tokens.largest if math.isfinite(tokens.largest) else max(tokens.a, tokens.min)))


def require_context(scene: Scene, label: str, parts: dict[str, int]) -> None:
    needed = sum(parts.values())
    if scene.context_tokens is not None and needed > scene.context_tokens:
        terms = " + ".join(f"{name} {tokens}" for name, tokens in parts.items() if tokens)
        raise UsageError(
            f"workload {label} needs a context of {needed} tokens ({terms}), but the server's is "
            f"{scene.context_tokens}; lower these settings, or raise the server's --max-model-len"
        )


def require_above(label: str, key: str, tokens: Distribution, least: int) -> None:
    if planned(tokens) < least:
        raise UsageError(
            f"workload {label}: {key} is {planned(tokens)}, but the shortest such prompt has {least} tokens on this "
            f"server, its chat template included; set {key} to {least} or more"
        )


def fit(author: Author, prompt_tokens: int, output: Output, *, least: int, spare: int = 0) -> tuple[int, Output]:
    """Bring a prompt of at least `least` tokens, and its reply, within the context less `spare`.

    The prompt gives way first, but never to a reply that would take more than half of that.
    """
    if prompt_tokens < least:
        author.tally("clipped", f"a prompt was lengthened to {least} tokens, the shortest that the template allows")
        prompt_tokens = least
    context = author.scene.context_tokens
    if context is None or prompt_tokens + output.tokens <= context - spare:
        return prompt_tokens, output
    author.tally("clipped", f"a request was shortened to fit the context of {context} tokens")
    room = context - spare
    prompt_tokens = max(least, min(prompt_tokens, room - min(output.tokens, room // 2)))
    return prompt_tokens, output._replace(tokens=max(1, min(output.tokens, room - prompt_tokens)))
