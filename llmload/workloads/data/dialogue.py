"""A conversation from a data file, in a form that a strict chat template accepts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from llmload.model.data_format import UnusableRow
from llmload.model.turn import Message
from llmload.workloads.history import as_json, is_valid_tool_call


@dataclass
class Exchange:
    prompt: list[Message]  # the user's message, or the results of the calls before it
    reply: Message | None = None

    @property
    def reply_text(self) -> str:
        reply = self.reply or {"content": ""}
        return "".join([reply["content"], *(as_json(call["function"]) for call in reply.get("tool_calls", ()))])


class Dialogue:
    """Made of OpenAI `messages` in any order, or of `prompts` that are each a request. Raises UnusableRow."""

    def __init__(
        self,
        messages: Iterable[Message] = (),
        *,
        prompts: Iterable[object] = (),
        system: object = None,
        tools: object = None,
        output_tokens: int | None = None,
    ) -> None:
        self.system = _text(system)
        self.tools = _tools(tools)
        self.output_tokens = output_tokens  # of every reply
        self.exchanges = [Exchange([{"role": "user", "content": text}]) for text in map(_text, prompts) if text]
        for message in messages:
            self._add(message)
        if not self.exchanges:
            raise UnusableRow("no user message")

    def _add(self, message: Message) -> None:
        role, text, call_id = message["role"], _text(message.get("content")), message.get("tool_call_id")
        if role not in ("system", "user", "assistant", "tool"):
            raise UnusableRow("a message with an unknown role")
        if role == "assistant":
            calls = _calls(message.get("tool_calls"))
            if self.exchanges and (text or calls):
                last = self.exchanges[-1]
                last.reply = last.reply or {"role": "assistant", "content": ""}
                last.reply["content"] = _join(last.reply["content"], text)
                if calls:
                    last.reply.setdefault("tool_calls", []).extend(calls)
        elif role == "system" and not self.exchanges:
            self.system = _join(self.system, text)
        elif role == "tool" and self._awaits_result(call_id):
            self._next_prompt().append({"role": "tool", "content": text, "tool_call_id": call_id})
        elif text:  # a late system message, and a result with no call, have no place of their own in most templates
            prompt = self._next_prompt()
            if prompt and prompt[-1]["role"] == "user":
                text = _join(prompt.pop()["content"], text)
            prompt.append({"role": "user", "content": text})

    def _next_prompt(self) -> list[Message]:
        if not self.exchanges or self.exchanges[-1].reply:
            self.exchanges.append(Exchange([]))
        return self.exchanges[-1].prompt

    def _awaits_result(self, call_id: object) -> bool:
        """Whether the assistant made that call, and only results have come since."""
        for exchange in reversed(self.exchanges):
            if exchange.reply:
                return any(call["id"] == call_id for call in exchange.reply.get("tool_calls", ()))
            if exchange.prompt[-1]["role"] == "user":
                break
        return False


def _join(first: str, second: str) -> str:
    return f"{first}\n\n{second}" if first and second else first or second


def _text(content: Any) -> str:
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else part for part in content]
        if not all(isinstance(part, str) for part in parts):
            raise UnusableRow("content other than text, such as an image")
        content = "\n".join(map(str, parts))
    if isinstance(content, dict | bool):
        raise UnusableRow("content that is not text")
    text = "" if content is None else str(content)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UnusableRow("text that is not UTF-8") from None
    return text if text.strip() else ""


def _calls(calls: Any) -> list[dict[str, Any]]:
    if not calls:
        return []
    if not isinstance(calls, list) or not all(map(is_valid_tool_call, calls)):
        raise UnusableRow("a tool call with no id or name, or whose arguments are not a JSON object in a string")
    _text(as_json(calls))
    return calls


def _tools(tools: Any) -> list[dict[str, Any]] | None:
    if not tools:
        return None
    if not isinstance(tools, list) or not all(
        isinstance(tool, dict) and isinstance(tool.get("function"), dict) for tool in tools
    ):
        raise UnusableRow("`tools` is not a list of functions")
    _text(as_json(tools))
    return tools
