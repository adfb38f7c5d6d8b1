"""Lengths of real text with no call to the server for each, which would hold users up and add to its load."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from llmload.hooks import Scene

_PIECE = re.compile(r" ?[A-Za-z]{1,8}|\d{1,3}|\s+|.")
_FEW_TEXTS = 16
_SAMPLE_CHARS = 16_000


class TokenEstimator:
    """Exact for a few samples. Otherwise a rough split, scaled by the server's count of a sample of each script."""

    def __init__(self, scene: Scene, samples: Iterable[str]) -> None:
        texts = list(dict.fromkeys(samples))
        self._counted = {text: scene.count_text(text) for text in texts} if len(texts) <= _FEW_TEXTS else {}
        by_script = defaultdict(list)
        for text in texts:
            by_script[_script(text)].append(text)
        self._scales = {}
        for script, group in by_script.items():
            sample = "\n".join(text[: _SAMPLE_CHARS // len(group) + 1] for text in group)
            if tokens := scene.count_text(sample):
                self._scales[script] = tokens / len(_PIECE.findall(sample))

    def tokens(self, text: str) -> int:
        return self._counted.get(text) or max(1, round(len(_PIECE.findall(text)) * self._scales.get(_script(text), 1)))


def _script(text: str) -> str:
    """Such as LATIN, THAI or CJK."""
    letters = sorted(filter(str.isalpha, text[:100])) or ["a"]
    return unicodedata.name(letters[len(letters) // 2], "").partition(" ")[0]
