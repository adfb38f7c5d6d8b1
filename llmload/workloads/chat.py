"""People who talk to an assistant: made up, or played from a data file."""

from pathlib import Path
from typing import Literal

from llmload.model.author import Author, Scene
from llmload.model.units import Count, Distribution, File, Pause, Tokens
from llmload.model.workload import Script, Think
from llmload.workloads import tools
from llmload.workloads.data.dataset import Dataset
from llmload.workloads.data.dialogues import Dialogue, Exchange, open_dialogues
from llmload.workloads.history import History, refused
from llmload.workloads.lengths import Output, Replying, around, fit, planned, require_context
from llmload.workloads.ruler import TokenEstimator

_SYSTEM_TOKENS = 256
_MESSAGE_TOKENS = around(48)
_TURNS = Distribution(2, 8, "uniform")
_NATURAL_REPLY_TOKENS = 1024
_SAMPLED_ROWS = 50


class Chat(Replying, frozen=True, kw_only=True):
    kind = "chat"

    dataset: Literal["multilingual"] | File | None = None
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
        parts = {
            "template": vocabulary.system_overhead if system_tokens else vocabulary.user_overhead,
            "system_tokens": system_tokens,
            "message_tokens": 16 if self.dataset else planned(self.message_tokens or _MESSAGE_TOKENS),
            "output": planned(self.reply_tokens),
        }
        require_context(scene, self.label, parts)
        if self.dataset:
            self._dialogues(scene).survey(scene)
            if not (self.output_tokens or self.max_output_tokens):
                self._ruler(scene)

    def conversation(self, author: Author) -> Script:
        return self._play(author) if self.dataset else self._make_up(author)

    def _make_up(self, author: Author) -> Script:
        rng = author.rng
        history = History(author)
        self._add_system(history)
        for number in range((self.turns or _TURNS).draw_tokens(rng)):
            tokens, output = (self.message_tokens or _MESSAGE_TOKENS).draw_tokens(rng), self.draw_output(rng)
            if number == 0:
                total, output = fit(author, history.tokens + tokens, output, least=history.tokens + 1)
                tokens = total - history.tokens
            history.write("user", tokens)
            if not history.fits(output):
                return history.end_full()
            reply = yield history.turn(output)
            yield Think(self.think_time.draw(rng))
            if refused(reply):
                return None
            history.add_reply(reply, output)

    def _play(self, author: Author) -> Script:
        rng = author.rng
        lap, dialogue = self._pick(author)
        history = History(author, dialogue.tools and tools.marked(dialogue.tools, author.mark("tools")))
        if dialogue.system:
            history.add("system", author.mark("system") + dialogue.system)
        else:
            self._add_system(history)
        turns = self.turns.draw_tokens(rng) if self.turns else None
        for number, exchange in enumerate(dialogue.exchanges[:turns]):
            for message in exchange.prompt:
                history.add_message(message, "" if number else author.mark(f"lap {lap}"))
            output = self._output(author, exchange)
            if number == 0:
                output = history.clip(output)
            if not history.fits(output):
                return history.end_full()
            reply = yield history.turn(output)
            yield Think(self.think_time.draw(rng))
            if refused(reply):
                return None
            # The file's next messages may be the results of its own calls.
            if exchange.reply and (self.keep_replies or "tool_calls" in exchange.reply or not reply.ok):
                history.learn(reply)
                history.add_message(exchange.reply)
            else:
                history.add_reply(reply, output)

    def _pick(self, author: Author) -> tuple[int, Dialogue]:
        dialogues, lap = self._dialogues(author.scene), 0
        dialogue = dialogues.get(author.scene, author.number)
        if dialogue is None and dialogues.size:
            lap, number = divmod(author.number, dialogues.size)
            dialogue = dialogues.get(author.scene, number)
            sentence = f"all {dialogues.size} conversations were used up, and played again under a fresh prefix."
            author.scene.note("rows_repeated", f"{self.label}: {sentence}")
        assert dialogue, "prepare refuses an empty file"
        return lap, dialogue

    def _output(self, author: Author, exchange: Exchange) -> Output:
        scene = author.scene
        if self.output_tokens or self.max_output_tokens:
            return self.draw_output(author.rng)
        if exchange.output_tokens:
            return Output(exchange.output_tokens)
        if exchange.reply:
            return Output(self._ruler(scene).tokens(exchange.reply_text))
        quarter = scene.context_tokens // 4 if scene.context_tokens else _NATURAL_REPLY_TOKENS
        return Output(min(quarter, _NATURAL_REPLY_TOKENS), forced=False)

    @property
    def _system_tokens(self) -> int:
        return (0 if self.dataset else _SYSTEM_TOKENS) if self.system_tokens is None else self.system_tokens

    def _add_system(self, history: History) -> None:
        if tokens := self._system_tokens:
            history.add("system", history.author.shared_text("system", tokens), tokens)

    def _ruler(self, scene: Scene) -> TokenEstimator:
        def make() -> TokenEstimator:
            rows = filter(None, (self._dialogues(scene).get(scene, number) for number in range(_SAMPLED_ROWS)))
            return TokenEstimator(scene, (each.reply_text for row in rows for each in row.exchanges if each.reply))

        return scene.keep(("ruler", self.dataset), make)

    def _dialogues(self, scene: Scene) -> Dataset[Dialogue]:
        path = self.dataset if isinstance(self.dataset, Path) else Path(__file__).parent / f"data/{self.dataset}.jsonl"
        return scene.keep(("dialogues", path), lambda: open_dialogues(path))
