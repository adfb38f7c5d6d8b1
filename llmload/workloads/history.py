"""A conversation so far, and how many tokens the server will count in it."""

from typing import Any

from llmload.model.author import Author, Scene
from llmload.model.turn import Message, Reply, Turn
from llmload.workloads import tools
from llmload.workloads.lengths import Output

_KEPT_BYTES = 16  # clipping leaves this much of a message, and so its fresh prefix


def estimate_tokens(text: str) -> int:
    """About four bytes of UTF-8 make a token."""
    return (len(text.encode()) + 3) // 4


def count_tokens(scene: Scene, text: str) -> int | None:
    """The server's count of a text alone."""
    counted = scene.count(Turn(messages=[{"role": "user", "content": text}]))
    return None if counted is None else max(1, counted - scene.vocabulary.user_overhead)


def refused(reply: Reply) -> bool:
    """The server will refuse any request that holds this one, so the conversation must end."""
    return reply.error_kind in ("http_400", "http_413", "http_422")


class History:
    """`tokens` is the length of the next prompt, and `doubt` the most that it can be off by."""

    def __init__(self, author: Author, offered: list[dict[str, Any]] | None = None) -> None:
        self.author = author
        self.offered = offered
        self.messages: list[Message] = []
        self.tokens = author.scene.vocabulary.user_overhead
        self.doubt = 0
        self._new_tokens = 0  # written since the last turn
        self._real: list[Message] = []  # those with real text
        if offered:
            self._add_unknown(tools.describe(offered))
            self.doubt += tools.TEMPLATE_TOKENS

    def add(self, role: str, text: str, tokens: int | None = None, **fields: Any) -> None:
        """Leave `tokens` out for real text, whose length only the server knows."""
        vocabulary = self.author.scene.vocabulary
        if role == "system":
            self.tokens += vocabulary.system_overhead - vocabulary.user_overhead
        elif role == "assistant":
            self.tokens += vocabulary.exchange_overhead
        if tokens is None:
            self._add_unknown(text)
        else:
            self.tokens += tokens
            self.doubt += 0 if vocabulary.exact else tokens // 8
        if role == "user" and self.messages and self.messages[-1]["role"] == "user":  # strict templates refuse two
            text = f"{self.messages.pop()['content']}\n{text}"
            self.tokens, self.doubt = self.tokens + 1, self.doubt + 1
        self.messages.append({"role": role, "content": text, **fields})
        if tokens is None:
            self._real.append(self.messages[-1])
        if fields:
            self._add_unknown(tools.describe(fields))
            self.doubt += vocabulary.exchange_overhead + tools.CALL_TOKENS * max(1, len(fields.get("tool_calls", ())))

    def add_message(self, message: Message, prefix: str = "") -> None:
        fields = {key: value for key, value in message.items() if key not in ("role", "content")}
        self.add(message["role"], prefix + message["content"], **fields)

    def write(self, role: str, tokens: int, **fields: Any) -> None:
        """Add filler of the conversation's own."""
        self.add(role, self.author.text(tokens), tokens, **fields)
        self._new_tokens += tokens

    def learn(self, reply: Reply) -> None:
        """Take the server's own count of the prompt that it has just answered."""
        if reply.ok and reply.input_tokens and not reply.tokens_estimated:
            self.tokens, self.doubt = reply.input_tokens, 0

    def add_reply(self, reply: Reply, output: Output, **fields: Any) -> None:
        self.learn(reply)
        self.quote("assistant", reply, output, **fields)

    def quote(self, role: str, reply: Reply, output: Output, **fields: Any) -> None:
        """Filler stands in for a reply that failed, so that the conversation grows as planned."""
        if not reply.ok:
            self.write(role, output.tokens, **fields)
        elif not reply.text.strip():  # all reasoning, or only a call; some templates refuse an empty message
            self.write(role, 1, **fields)
        else:
            tokens = min(reply.output_tokens, len(reply.text.encode()))
            self.add(role, reply.text, tokens, **fields)
            # Text need not split as it was generated, and one broken byte comes back as a three-byte character.
            self.doubt += 2 + tokens // 8 + 2 * reply.text.count("\ufffd")

    def fits(self, output: Output) -> bool:
        """Whether prompt and reply stay within the context. Only a close call asks the server."""
        context = self.author.scene.context_tokens
        if context is None:
            return True
        room = context - output.tokens
        if self.tokens - self.doubt <= room < self.tokens + self.doubt:
            self.recount()
        return self.tokens + self.doubt <= room

    def clip(self, output: Output) -> Output:
        """Make a first request fit, as `lengths.fit` does, by cutting the end off its longest real text."""
        context = self.author.scene.context_tokens
        if context is None or self.fits(output):
            return output
        self.author.tally("clipped", f"a request was shortened to fit the context of {context} tokens")
        output = output._replace(tokens=min(output.tokens, max(context // 2, context - self.tokens - self.doubt)))
        while (excess := self.tokens + self.doubt + output.tokens - context) > 0:
            longest = max(self._real, key=lambda message: len(message["content"]))
            data = longest["content"].encode()
            if len(data) <= _KEPT_BYTES:
                break
            if not self.doubt:  # it was counted, so the bytes of a token are known
                size = sum(len(message["content"].encode()) for message in self.messages)
                excess = excess * size // self.tokens + _KEPT_BYTES
            cut = min(excess, len(data) - _KEPT_BYTES)
            longest["content"] = data[:-cut].decode(errors="ignore")
            if self.doubt:
                self.tokens -= cut // 4
                self.doubt -= cut - cut // 4
            else:
                self.recount()
        return output

    def recount(self) -> None:
        counted = self.author.scene.count(self.turn(Output(1)))
        if counted is not None:
            self.tokens, self.doubt = counted, 0

    def end_full(self) -> None:
        context = self.author.scene.context_tokens
        self.author.tally("context_full", f"a conversation ended early, at the context limit of {context} tokens")

    def turn(self, output: Output, *, tags: dict[str, str | float] | None = None, build: bool = False) -> Turn:
        new_tokens, self._new_tokens = self._new_tokens, 0
        return Turn(
            messages=list(self.messages),
            tools=self.offered,
            input_tokens=self.tokens,
            input_doubt=self.doubt if self.author.scene.vocabulary.exact else None,
            new_tokens=new_tokens,
            output_tokens=output.tokens if output.forced else None,
            max_output_tokens=None if output.forced else output.tokens,
            tags=tags or {},
            build=build,
        )

    def _add_unknown(self, text: str) -> None:
        # In any script, a token is at least one byte.
        tokens = estimate_tokens(text)
        self.tokens += tokens
        self.doubt += len(text.encode()) - tokens
