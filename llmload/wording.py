"""Counts as they stand in a sentence."""


def counted(count: float, noun: str) -> str:
    """1 user, 1,200 users."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"
