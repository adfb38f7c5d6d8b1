"""Text that looks like source code, of an exact length."""

from itertools import cycle

from llmload.hooks import Author, Scene

# Each slot takes a word with its leading space, which is one token, so no filling changes a snippet's length.
_SNIPPETS = (
    "\n\ndef{}(self,{},{}=None):\n    if not{}:\n        raise ValueError(f'no{} for{}')\n    return{}.get(key,{})",
    "\n\nclass{}(Base):\n    '''The{}{} of a{}{}.'''\n\n    limit: int = 100\n    names = [key for key in{} if{}]",
    "\n\nfor index,{} in enumerate(items):\n    total +={}[index] *{}\n    if total >{}:  #{}{}{}\n        break",
    "\n\ntry:\n    with open(path) as{}:\n        result ={}.read()\nexcept OSError as{}:\n    log.error('no{}',{})",
)
_LEAST_FILLER_TOKENS = 8


def measure_snippets(scene: Scene) -> dict[str, int]:
    """Each with its length. There are none if nothing can count them: an exact length matters more than the look."""
    vocabulary = scene.vocabulary

    def measure() -> dict[str, int]:
        word = f" {vocabulary.words[0]}"
        counts = {each: scene.count_text(vocabulary.opener + each.replace("{}", word)) for each in _SNIPPETS}
        return {each: tokens - 1 for each, tokens in counts.items() if tokens and tokens > 1}

    return scene.keep("snippets", measure)


def write_code(author: Author, tokens: int) -> str:
    """A line of filler, which makes the text unique and its length exact, and then as many snippets as fit."""
    parts, left = [], tokens
    for snippet, size in cycle(measure_snippets(author.scene).items()):
        if left - size < _LEAST_FILLER_TOKENS:
            break
        parts.append(snippet)
        left -= size
    template = "".join(parts).replace("{}", " {}")
    return author.text(left) + template.format(*author.words(template.count("{}")).split())
