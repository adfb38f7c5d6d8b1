"""ShareGPT, OpenAI messages and prompt lists, as conversations that a strict chat template accepts."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from llmload.model.turn import Message
from llmload.workloads import tools
from llmload.workloads.data.dataset import Dataset, edition, parsed
from llmload.workloads.data.formats import Unusable, fields, read_rows, whole_number

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(
        ("assistant", "gpt", "chatgpt", "bing", "bard", "model", "function_call", "tool_call"), "assistant"
    ),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "tool_response"), "tool"),
}


@dataclass
class Exchange:
    prompt: list[Message]  # the user's message, or the results of the calls before it
    reply: Message | None = None
    output_tokens: int | None = None

    @property
    def reply_text(self) -> str:
        reply = self.reply or {"content": ""}
        return "".join([reply["content"], *(tools.describe(call["function"]) for call in reply.get("tool_calls", ()))])


@dataclass
class Dialogue:
    system: str = ""
    tools: list[dict[str, Any]] | None = None
    exchanges: list[Exchange] = field(default_factory=list)


def open_dialogues(path: Path) -> Dataset[Dialogue]:
    return _open(path, edition(path))


@lru_cache(maxsize=4)
def _open(path: Path, _edition: object) -> Dataset[Dialogue]:
    return Dataset(path, lambda: parsed(read_rows(path), parse_dialogue))


def parse_dialogue(value: Any) -> Dialogue:
    row = {"prompt": value} if isinstance(value, str) else fields(value)
    dialogue = Dialogue(system=_text(row.get("system")), tools=_tools(row.get("tools")))
    messages = row.get("conversations", row.get("conversation", row.get("messages")))
    prompts = row.get("turns", row.get("prompt"))
    if isinstance(prompts, list) and any(isinstance(prompt, dict) for prompt in prompts):
        messages = messages or prompts
    if isinstance(messages, list):
        for message in messages:
            _append(dialogue, fields(message))
    elif "turns" in row or "prompt" in row:
        texts = map(_text, prompts if isinstance(prompts, list) else [prompts])
        dialogue.exchanges = [Exchange([{"role": "user", "content": text}]) for text in texts if text]
    elif "timestamp" in row:
        raise Unusable("a row of a trace, which needs `kind: replay`")
    else:
        raise Unusable("no `conversations`, `messages`, `turns` or `prompt`")
    if not dialogue.exchanges:
        raise Unusable("no user message")
    length = row.get("outputtokens", row.get("outputlength"))
    if length is not None and str(length).strip():
        if not (tokens := whole_number(length, "output_tokens")):
            raise Unusable("output_tokens is 0")
        for exchange in dialogue.exchanges:
            exchange.output_tokens = tokens
    return dialogue


def _append(dialogue: Dialogue, message: dict[str, Any]) -> None:
    role = _ROLES.get(str(message.get("role", message.get("from"))).strip().lower())
    if role is None:
        raise Unusable("a message with an unknown role")
    if not message.keys() & {"content", "value", "toolcalls"}:
        raise Unusable("a message with no `content` or `value`")
    text = _text(message.get("content", message.get("value")))
    last = dialogue.exchanges[-1] if dialogue.exchanges else None

    if role == "assistant":
        calls = _calls(message.get("toolcalls"))
        if last and (text or calls):
            last.reply = last.reply or {"role": "assistant", "content": ""}
            last.reply["content"] = _join(last.reply["content"], text)
            if calls:
                last.reply.setdefault("tool_calls", []).extend(calls)
    elif role == "system" and not last:
        dialogue.system = _join(dialogue.system, text)
    elif role == "tool" and (call_id := _open_call(dialogue, message.get("toolcallid"))):
        _prompt(dialogue).append({"role": "tool", "content": text, "tool_call_id": call_id})
    elif text:  # a late system message, and a result with no call, have no place of their own in most templates
        prompt = _prompt(dialogue)
        if prompt and prompt[-1]["role"] == "user":
            text = _join(prompt.pop()["content"], text)
        prompt.append({"role": "user", "content": text})


def _prompt(dialogue: Dialogue) -> list[Message]:
    if not dialogue.exchanges or dialogue.exchanges[-1].reply:
        dialogue.exchanges.append(Exchange([]))
    return dialogue.exchanges[-1].prompt


def _open_call(dialogue: Dialogue, call_id: Any) -> str | None:
    """The id, if the assistant made that call and only results have come since."""
    for exchange in reversed(dialogue.exchanges):
        if exchange.reply:
            return next((call["id"] for call in exchange.reply.get("tool_calls", ()) if call["id"] == call_id), None)
        if exchange.prompt[-1]["role"] == "user":
            break
    return None


def _join(first: str, second: str) -> str:
    return f"{first}\n\n{second}" if first and second else first or second


def _text(content: Any) -> str:
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else part for part in content]
        if not all(isinstance(part, str) for part in parts):
            raise Unusable("content other than text, such as an image")
        content = "\n".join(map(str, parts))
    if isinstance(content, dict | bool):
        raise Unusable("content that is not text")
    text = "" if content is None else str(content)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise Unusable("text that is not UTF-8") from None
    return text if text.strip() else ""


def _calls(calls: Any) -> list[dict[str, Any]]:
    if not calls:
        return []
    if not isinstance(calls, list) or not all(map(tools.is_sound, calls)):
        raise Unusable("a tool call with no id or name, or whose arguments are not a JSON object in a string")
    _text(tools.describe(calls))
    return calls


def _tools(offered: Any) -> list[dict[str, Any]] | None:
    """ShareGPT files keep theirs in a string, in no one shape; those are left out."""
    if not offered or isinstance(offered, str):
        return None
    if not isinstance(offered, list) or not all(
        isinstance(tool, dict) and isinstance(tool.get("function"), dict) for tool in offered
    ):
        raise Unusable("`tools` is not a list of functions")
    _text(tools.describe(offered))
    return offered
