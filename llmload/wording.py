"""Phrases that many messages share."""

import difflib
from collections.abc import Iterable, Sequence


def counted(count: float, noun: str) -> str:
    """1 user, 1,200 users."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def listed(phrases: Sequence[str], most: int) -> str:
    """a, b and 3 more."""
    return ", ".join(phrases[:most]) + (f" and {len(phrases) - most:,} more" if len(phrases) > most else "")


def did_you_mean(name: str, known: Iterable[str], *, otherwise: str = "", cutoff: float = 0.6) -> str:
    """The end of a message: "; did you mean X?" if a known name is near enough, else "; <otherwise>" or nothing."""
    spellings = {other.lower(): other for other in known}
    if near := difflib.get_close_matches(f"{name.lower():.80}", spellings, n=1, cutoff=cutoff):
        return f"; did you mean {spellings[near[0]]}?"
    return f"; {otherwise}" if otherwise else ""
