"""The loads that no conclusion across cells may rest on. The diagnosis and cost plugins share this rule."""

from collections.abc import Sequence

from llmload.hooks import Repeats

_MOST_NAMED = 6


def why_left_out(repeats: Repeats, *, above_overloaded: bool) -> str | None:
    if not repeats.whole:
        return repeats.flaws[0]
    if repeats.whole.has("overloaded"):
        return "overloaded"
    if above_overloaded:
        return "above an overloaded rate"
    return "too few requests to rule out overload" if repeats.whole.is_unchecked("overloaded") else None


def left_out_sentence(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return f"Left out: {', '.join(names[:_MOST_NAMED])}{more}." if names else ""
