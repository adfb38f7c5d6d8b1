"""Finds which of our words are one token each, and what the chat template adds."""

import itertools
import statistics
from functools import partial
from importlib.resources import files

from llmload.client.probe import Prober
from llmload.client.tokenizer import Tokenizer
from llmload.model.server import Vocabulary
from llmload.model.turn import Turn

OPENER = "The"  # one token with or without a space before it; no word of ours starts with a capital
_FEWEST_WORDS = 16
_PROBED_WORDS = 192  # the commonest; a server has to prefill these
_WORDS = files("llmload.client").joinpath("words.txt").read_text().split()


def measure_vocabulary(tokenizer: Tokenizer | None, prober: Prober) -> tuple[Vocabulary, bool]:
    """Also tells whether the template takes a system message."""
    words = _single_tokens(tokenizer) if tokenizer else []
    roles = [["user"], ["system", "user"], ["user", "assistant", "user"]]
    shapes = [_turn(names, words[:1] or _WORDS[:1]) for names in roles]  # two tokens a message
    if tokenizer and words:
        counts = [tokenizer.count(turn) for turn in shapes]
        if counts[0] is None:
            counts = prober.count(shapes)
    else:
        *counts, together = prober.count([*shapes, _turn(["user"], _WORDS[:_PROBED_WORDS])])
        words = _single_by_usage(counts[0], together, prober)
    alone, with_system, with_exchange = counts
    system_role = alone is None or with_system is not None or prober.takes_system_role()
    if alone and not system_role:
        with_system = alone + 2  # folded into the user's message
    make = partial(Vocabulary, opener=OPENER, words=tuple(words or _WORDS))
    if words and alone and with_system and with_exchange:
        user, system, exchange = alone - 2, with_system - 4, with_exchange - alone - 4
        return make(exact=True, user_overhead=user, system_overhead=system, exchange_overhead=exchange), system_role
    guess = max((alone or 0) - 2, 0)
    return make(exact=False, user_overhead=guess, system_overhead=guess, exchange_overhead=0), system_role


def _single_tokens(tokenizer: Tokenizer) -> list[str]:
    """One call tells them apart: with the opener between the words, a word is the ids between two of the opener's."""
    openers = tokenizer.ids(" ".join([OPENER] * 4)) or [0]  # perhaps between special tokens
    opener_id = statistics.mode(openers)

    def are_single(words: list[str]) -> bool:
        return len(tokenizer.ids(" ".join([OPENER, *words, *[OPENER] * 3])) or ()) == len(openers) + len(words)

    if are_single(_WORDS):
        return _WORDS
    ids = tokenizer.ids(" ".join([OPENER, *(f"{OPENER} {word}" for word in _WORDS), OPENER])) or []
    runs = itertools.groupby(ids[openers.index(opener_id) :], lambda id_: id_ == opener_id)
    lengths = [len(list(run)) for is_opener, run in runs if not is_opener]
    words = [word for word, length in zip(_WORDS, lengths, strict=False) if length == 1]
    return words if len(words) >= _FEWEST_WORDS and are_single(words) else []


def _single_by_usage(one_word: int | None, together: int | None, prober: Prober) -> list[str]:
    """No word is less than a token, so if a group's count equals its size, each of its words is exactly one."""
    words = _WORDS[:_PROBED_WORDS]
    if one_word is None or together is None or together - one_word < len(words) - 1:
        return []
    if together - one_word == len(words) - 1:
        return words
    groups = [words[start : start + _FEWEST_WORDS] for start in range(0, len(words), _FEWEST_WORDS)]
    counts = prober.count([_turn(["user"], group) for group in groups])
    return [word for group, n in zip(groups, counts, strict=True) if n == one_word + len(group) - 1 for word in group]


def _turn(roles: list[str], words: list[str]) -> Turn:
    return Turn(messages=[{"role": role, "content": " ".join([OPENER, *words])} for role in roles], output_tokens=1)
