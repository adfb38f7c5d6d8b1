"""What a coding agent works with: its tools, and text that looks like source code."""

from llmload.workloads import tools
from llmload.workloads.author import Author, Scene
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


def stanza_tokens(scene: Scene) -> list[int]:
    vocabulary = scene.vocabulary

    def count(stanza: str) -> int:
        words = [f" {vocabulary.words[0]}"] * stanza.count("{}")
        return count_tokens(scene, vocabulary.opener + stanza.format(*words)) - 1

    return scene.keep("stanza tokens", lambda: [count(stanza) for stanza in _STANZAS])


def write_code(author: Author, tokens: int) -> str:
    """A line of filler, which makes the text unique and its length exact, and then as many stanzas as fit."""
    sizes = stanza_tokens(author.scene)
    laps, left = divmod(tokens - min(tokens, 8), sum(sizes))
    template = "".join(_STANZAS) * laps
    for stanza, size in zip(_STANZAS, sizes, strict=True):
        if size <= left:
            template += stanza
            left -= size
    head = author.text(left + min(tokens, 8))
    return head + template.replace("{}", " {}").format(*author.words(template.count("{}")).split())
