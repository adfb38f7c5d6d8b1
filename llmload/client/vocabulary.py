"""Finds which of our words are one token each, and what the chat template adds."""

import functools
import itertools
from collections.abc import Callable, Sequence
from importlib.resources import files

from llmload.client.server import Template, Vocabulary
from llmload.client.tokenizer import Tokenizer
from llmload.client.turn import Turn

OPENER = "The"  # one token with or without a space before it; no word of ours starts with a capital
_FEWEST_WORDS = 16
_PROBED_WORDS = 192  # the commonest; a server has to prefill these

# The server's own count of each turn's input tokens.
Counter = Callable[[Sequence[Turn]], list[int | None]]


def measure_vocabulary(tokenizer: Tokenizer | None, by_usage: Counter) -> tuple[Vocabulary, bool]:
    """Also tells whether the template takes a system message."""
    words = _single_tokens(tokenizer) if tokenizer else []
    roles = [["user"], ["system", "user"], ["user", "assistant", "user"]]
    shapes = [_turn(names, words[:1] or _words()[:1]) for names in roles]
    if tokenizer and words:
        counts = [tokenizer.count(turn, Template()) for turn in shapes]
        if counts[0] is None:
            counts = by_usage(shapes)
    else:
        *counts, together = by_usage([*shapes, _turn(["user"], _words()[:_PROBED_WORDS])])
        words = _single_by_usage(counts[0], together, by_usage)
    alone, with_system, with_exchange = counts
    exact = bool(words) and alone is not None
    overheads = [max((alone or 0) - 2, 0)] * 2 + [0]
    if words and alone:
        # A folded system message adds nothing to the user's.
        overheads = [alone - 2, (with_system or alone + 2) - 4, (with_exchange or alone + 4) - alone - 4]
    vocabulary = Vocabulary(
        opener=OPENER,
        words=tuple(words or _words()),
        exact=exact,
        user_overhead=overheads[0],
        system_overhead=overheads[1],
        exchange_overhead=overheads[2],
    )
    return vocabulary, alone is None or with_system is not None


def _single_tokens(tokenizer: Tokenizer) -> list[str]:
    """One call tells them apart: with the opener between the words, a word is the ids between two of the opener's."""
    pair = tokenizer.ids(f"{OPENER} {OPENER}") or [0]

    def are_single(words: list[str]) -> bool:
        return len(tokenizer.ids(" ".join([OPENER, *words, OPENER])) or ()) == len(pair) + len(words)

    if are_single(_words()):
        return _words()
    ids = (tokenizer.ids(f"{OPENER} " + " ".join(f"{OPENER} {word}" for word in _words())) or [])[len(pair) :]
    lengths = [
        len(list(run)) for is_opener, run in itertools.groupby(ids, lambda id_: id_ == pair[-1]) if not is_opener
    ]
    words = [word for word, length in zip(_words(), lengths, strict=False) if length == 1]
    return words if len(words) >= _FEWEST_WORDS and are_single(words) else []


def _single_by_usage(one_word: int | None, together: int | None, by_usage: Counter) -> list[str]:
    """No word is less than a token, so if a group's count equals its size, each of its words is exactly one."""
    words = _words()[:_PROBED_WORDS]
    if one_word is None or together is None or together - one_word < len(words) - 1:
        return []
    if together - one_word == len(words) - 1:
        return words
    groups = [words[start : start + _FEWEST_WORDS] for start in range(0, len(words), _FEWEST_WORDS)]
    counts = by_usage([_turn(["user"], group) for group in groups])
    return [word for group, n in zip(groups, counts, strict=True) if n == one_word + len(group) - 1 for word in group]


def _turn(roles: list[str], words: list[str]) -> Turn:
    return Turn(messages=[{"role": role, "content": " ".join([OPENER, *words])} for role in roles], output_tokens=1)


@functools.cache
def _words() -> list[str]:
    return files("llmload.client").joinpath("words.txt").read_text().split()
