"""People who talk to an assistant: made up, or played from a data file."""

from pathlib import Path
from typing import Literal

from llmload.hooks import (
    Author,
    Count,
    Dataset,
    Dialogue,
    Distribution,
    History,
    OutputLength,
    Pause,
    Scene,
    Script,
    Tokens,
    WorkloadWithOutputLength,
    open_dataset,
)

from . import tools
from .lengths import around
from .token_estimator import TokenEstimator

_SYSTEM_TOKENS = 256
_MESSAGE_TOKENS = around(48)
_TURNS = Distribution(2, 8, "uniform")
_NATURAL_REPLY_TOKENS = 1024
_SAMPLED_ROWS = 50
_MULTILINGUAL = Path(__file__).with_name("multilingual.jsonl")


class Chat(WorkloadWithOutputLength, frozen=True, kw_only=True):
    kind = "chat"

    dataset: Literal["multilingual"] | Path | None = None
    keep_replies: bool = False
    system_tokens: Count | None = None
    message_tokens: Tokens | None = None
    turns: Tokens | None = None
    think_time: Pause = around(5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dataset and self.message_tokens:
            raise ValueError("a dataset brings its own messages; leave message_tokens out")
        if self.keep_replies and not self.dataset:
            raise ValueError("keep_replies keeps the replies of a dataset; name one, or leave keep_replies out")

    def plays_rows(self) -> bool:
        return self.dataset is not None

    def prepare(self, scene: Scene) -> None:
        vocabulary, system_tokens = scene.vocabulary, self._system_tokens
        parts: dict[str, Distribution | int] = {
            "template": vocabulary.system_overhead if system_tokens else vocabulary.user_overhead,
            "system_tokens": system_tokens,
            "message_tokens": 16 if self.dataset else self.message_tokens or _MESSAGE_TOKENS,
            "output": self.output_distribution,
        }
        self.require_context(scene, parts)
        if self.dataset:
            self._dialogues(scene).check(scene)
            if not (self.output_tokens or self.max_output_tokens):
                self._estimator(scene)

    def conversation(self, author: Author) -> Script:
        return self._from_file(author) if self.dataset else self._invented(author)

    def _invented(self, author: Author) -> Script:
        rng = author.rng
        history = History(author)
        self._add_system(history)
        for number in range((self.turns or _TURNS).draw_tokens(rng)):
            tokens, output = (self.message_tokens or _MESSAGE_TOKENS).draw_tokens(rng), self.draw_output(rng)
            if number == 0:
                tokens, output = history.fit(tokens, output)
            history.add_filler("user", tokens)
            reply = yield from history.send(output, self.think_time)
            if reply is None:
                return
            history.add_reply(reply, output)

    def _from_file(self, author: Author) -> Script:
        lap, dialogue = self._pick(author)
        history = History(author, dialogue.tools and tools.marked(dialogue.tools, author.mark("tools")))
        if dialogue.system:
            history.add("system", author.mark("system") + dialogue.system)
        else:
            self._add_system(history)
        turns = self.turns.draw_tokens(author.rng) if self.turns else None
        for number, exchange in enumerate(dialogue.exchanges[:turns]):
            mark = author.mark(f"lap {lap}") if number == 0 else ""
            for message in exchange.prompt:
                history.add(**{**message, "content": mark + message["content"]})
            output = self._output(author, dialogue, exchange.reply_text)
            if number == 0:
                output = history.clip(output)
            reply = yield from history.send(output, self.think_time)
            if reply is None:
                return
            # The file's next messages may be the results of its own calls.
            if exchange.reply and (self.keep_replies or "tool_calls" in exchange.reply or not reply.ok):
                history.take_count(reply)
                history.add(**exchange.reply)
            else:
                history.add_reply(reply, output)

    def _pick(self, author: Author) -> tuple[int, Dialogue]:
        """How often the file has been used up so far, and this conversation's row."""
        dialogues, lap = self._dialogues(author.scene), 0
        dialogue = dialogues.get(author.scene, author.number)
        if dialogue is None and dialogues.size:
            lap, number = divmod(author.number, dialogues.size)
            dialogue = dialogues.get(author.scene, number)
            sentence = f"all {dialogues.size} conversations were used up, and played again under a fresh prefix."
            author.scene.note("rows_repeated", f"{self.label}: {sentence}")
        assert dialogue, "prepare refuses an empty file"
        return lap, dialogue

    def _output(self, author: Author, dialogue: Dialogue, reply_text: str) -> OutputLength:
        scene = author.scene
        if self.output_tokens or self.max_output_tokens:
            return self.draw_output(author.rng)
        if dialogue.output_tokens:
            return OutputLength(dialogue.output_tokens)
        if reply_text:
            return OutputLength(self._estimator(scene).tokens(reply_text))
        quarter = scene.context_tokens // 4 if scene.context_tokens else _NATURAL_REPLY_TOKENS
        return OutputLength(min(quarter, _NATURAL_REPLY_TOKENS), forced=False)

    @property
    def _system_tokens(self) -> int:
        default = 0 if self.dataset else _SYSTEM_TOKENS
        return default if self.system_tokens is None else self.system_tokens

    def _add_system(self, history: History) -> None:
        if tokens := self._system_tokens:
            history.add("system", history.author.shared_text("system", tokens), tokens)

    def _estimator(self, scene: Scene) -> TokenEstimator:
        rows = filter(None, (self._dialogues(scene).get(scene, number) for number in range(_SAMPLED_ROWS)))
        replies = (each.reply_text for row in rows for each in row.exchanges if each.reply)
        return scene.keep(("token estimator", self.dataset), lambda: TokenEstimator(scene, replies))

    def _dialogues(self, scene: Scene) -> Dataset[Dialogue]:
        path = self.dataset if isinstance(self.dataset, Path) else _MULTILINGUAL
        return open_dataset(scene, path, Dialogue, {"timestamp": "a row of a trace, which needs `kind: replay`"})
