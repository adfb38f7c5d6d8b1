"""What a coding agent works with: its tools, and text that looks like source code."""

from itertools import cycle

from llmload.model.author import Author, Scene, require_writable
from llmload.workloads import tools
from llmload.workloads.history import count_tokens

TOOLS = [
    tools.define("read_file", "Read a file of the repository.", "path"),
    tools.define("search", "List the lines that match a regular expression.", "pattern"),
    tools.define("apply_patch", "Apply a unified diff.", "patch"),
    tools.define("run", "Run a shell command and return its output.", "command"),
]

# Each slot takes a word with its leading space, which is one token, so a stanza's length is the same whatever fills it.
_STANZAS = (
    "\n\ndef{}(self,{},{}=None):\n    if not{}:\n        raise ValueError(f'no{} for{}')\n    return{}.get(key,{})",
    "\n\nclass{}(Base):\n    '''The{}{} of a{}{}.'''\n\n    limit: int = 100\n    names = [key for key in{} if{}]",
    "\n\nfor index,{} in enumerate(items):\n    total +={}[index] *{}\n    if total >{}:  #{}{}{}\n        break",
    "\n\ntry:\n    with open(path) as{}:\n        result ={}.read()\nexcept OSError as{}:\n    log.error('no{}',{})",
)
_LEAST_FILLER_TOKENS = 8


def stanzas(scene: Scene) -> dict[str, int]:
    """Each with its length. There are none if nothing can count them: an exact length matters more than the look."""
    vocabulary = scene.vocabulary

    def measure() -> dict[str, int]:
        word = f" {vocabulary.words[0]}"
        counts = {each: count_tokens(scene, vocabulary.opener + each.replace("{}", word)) for each in _STANZAS}
        return {each: tokens - 1 for each, tokens in counts.items() if tokens and tokens > 1}

    return scene.keep("stanzas", measure)


def write_code(author: Author, tokens: int) -> str:
    """A line of filler, which makes the text unique and its length exact, and then as many stanzas as fit."""
    require_writable(tokens)
    parts, left = [], tokens
    for stanza, size in cycle(stanzas(author.scene).items()):
        if left - size < _LEAST_FILLER_TOKENS:
            break
        parts.append(stanza)
        left -= size
    template = "".join(parts).replace("{}", " {}")
    return author.text(left) + template.format(*author.words(template.count("{}")).split())
