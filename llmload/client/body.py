"""A turn as the JSON body that this server takes."""

from collections.abc import Collection
from typing import Any

import msgspec

from llmload import secrets
from llmload.model.server import Template
from llmload.model.settings import Target
from llmload.model.turn import Message, Turn


def request_body(
    target: Target, turn: Turn, model: str, accepts: Collection[str], template: Template
) -> dict[str, Any]:
    body = {"model": model, **prompt_fields(target, turn, template), "stream": True}
    if options := {name: True for name in ("include_usage", "continuous_usage_stats") if name in accepts}:
        body["stream_options"] = options
    if limit := turn.output_tokens or turn.max_output_tokens:
        body["max_completion_tokens" if "max_completion_tokens" in accepts else "max_tokens"] = limit
    if turn.output_tokens and "ignore_eos" in accepts:
        body["ignore_eos"] = True
    elif turn.output_tokens and "min_tokens" in accepts:
        body["min_tokens"] = turn.output_tokens
    body |= _expanded(target.extra_body) | turn.extra_body
    return {name: value for name, value in body.items() if value is not None}


def prompt_fields(target: Target, turn: Turn, template: Template) -> dict[str, Any]:
    if target.endpoint == "completions":
        return {"prompt": flatten(turn)}
    messages = turn.messages
    if template.tools == "text" or not template.system_role:
        messages = _as_text(turn, template)
    if not turn.tools or template.tools == "text":
        return {"messages": messages}
    return {
        "messages": messages,
        "tools": turn.tools,
        **({"tool_choice": "none"} if template.tools == "unparsed" else {}),
    }


def flatten(turn: Turn) -> str:
    """One space between messages adds no token, and each prompt of a conversation starts with the one before."""
    texts = [text for text in [_json(turn.tools), *map(_text_of, turn.messages)] if text]
    return "".join(text if index == 0 or text[0].isspace() else f" {text}" for index, text in enumerate(texts))


def _as_text(turn: Turn, template: Template) -> list[Message]:
    """What the template does not take becomes plain text, in roles that alternate as strict templates demand."""
    no_tools = template.tools == "text"
    foreign = {"tool": no_tools, "system": not template.system_role}
    messages: list[Message] = []
    for message in turn.messages:
        if foreign.get(message["role"]):
            message = {"role": "user", "content": _text_of(message)}
        elif no_tools and message.get("tool_calls"):
            message = {"role": "assistant", "content": _text_of(message)}
        if messages and messages[-1]["role"] == message["role"] == "user":
            message = {"role": "user", "content": f"{_text_of(messages.pop())} {_text_of(message)}"}
        messages.append(message)
    if no_tools and turn.tools and messages:
        messages[0] = messages[0] | {"content": f"{_json(turn.tools)} {_text_of(messages[0])}"}
    return messages


def _text_of(message: Message) -> str:
    content = message.get("content") or ""
    parts = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    calls = [_json(call.get("function")) for call in message.get("tool_calls") or ()]
    return " ".join(filter(None, parts + calls))


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode() if value else ""


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return secrets.expand_sent(value) if isinstance(value, str) else value
