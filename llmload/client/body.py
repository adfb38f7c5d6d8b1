"""A turn as the JSON body that this server takes."""

from typing import Any

from msgspec.structs import replace

from llmload import secrets
from llmload.model.protocol import Protocol
from llmload.model.settings import Target
from llmload.model.turn import Message, Turn, json_of, text_of


def request_body(target: Target, protocol: Protocol, turn: Turn, model: str, options: frozenset[str]) -> dict[str, Any]:
    fitted = fit_to_template(turn, options) if protocol.takes_messages else turn
    body = protocol.body(fitted, model, options) | _expanded(target.extra_body) | turn.extra_body
    return {name: value for name, value in body.items() if value is not None}


def fit_to_template(turn: Turn, options: frozenset[str]) -> Turn:
    """What the template does not take becomes plain text, in roles that alternate as strict templates demand."""
    no_tools, no_system = "tools_as_text" in options, "no_system_role" in options
    if not (no_tools or no_system):
        return turn
    messages: list[Message] = []
    for message in turn.messages:
        if (message["role"] == "tool" and no_tools) or (message["role"] == "system" and no_system):
            message = {"role": "user", "content": text_of(message)}
        elif no_tools and message.get("tool_calls"):
            message = {"role": "assistant", "content": text_of(message)}
        if messages and messages[-1]["role"] == message["role"] == "user":
            message = {"role": "user", "content": f"{text_of(messages.pop())} {text_of(message)}"}
        messages.append(message)
    if no_tools and turn.tools and messages:
        messages[0] = messages[0] | {"content": f"{json_of(turn.tools)} {text_of(messages[0])}"}
    return replace(turn, messages=messages, tools=None if no_tools else turn.tools)


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return secrets.substitute(value) if isinstance(value, str) else value
