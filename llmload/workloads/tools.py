"""Tool calls in the shapes of the OpenAI API, and in plain text for a server that refuses those."""

import json
from typing import Any

from llmload.client.turn import Message, Turn
from llmload.workloads.author import Scene

# The most that a chat template is expected to put around the tool definitions, and around one call or result.
TEMPLATE_TOKENS = 256
CALL_TOKENS = 32


def define(name: str, description: str, argument: str) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def call(tool: dict[str, Any], value: str, number: int) -> dict[str, Any]:
    function = tool["function"]
    arguments = json.dumps({function["parameters"]["required"][0]: value}, ensure_ascii=False)
    # Mistral's templates insist on an id of nine letters and digits.
    return {
        "id": f"call{number:05}",
        "type": "function",
        "function": {"name": function["name"], "arguments": arguments},
    }


def is_sound(call: Any) -> bool:
    """vLLM parses the calls in a history, and answers 400 if one is not a JSON object."""
    try:
        function = call["function"]
        return bool(call["id"] and function["name"]) and isinstance(json.loads(function["arguments"]), dict)
    except (KeyError, TypeError, ValueError, RecursionError):
        return False


def describe(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def taken(scene: Scene) -> bool:
    """Whether the server takes the real shapes. Most with no parser do; a strict template won't count them."""

    def probe() -> bool:
        tool = define("look", "Look.", "at")
        messages: list[Message] = [
            {"role": "user", "content": "Look."},
            {"role": "assistant", "content": "Yes.", "tool_calls": [call(tool, "it", 0)]},
            {"role": "tool", "content": "Done.", "tool_call_id": call(tool, "it", 0)["id"]},
        ]
        if scene.count(Turn(messages=messages, tools=[tool])) is not None:
            return True
        scene.note("plain_tools", "The server may not take tool messages, so calls and results were sent as text.")
        return False

    return scene.parses_tools or scene.keep("tools taken", probe)


def as_text(messages: list[Message], offered: list[dict[str, Any]] | None) -> list[Message]:
    plain: list[Message] = []
    for message in messages:
        role, text = "user" if message["role"] == "tool" else message["role"], message["content"]
        if offered and not plain:
            text += "\n" + describe(offered)
        for each in message.get("tool_calls", ()):
            text += "\n" + describe(each["function"])
        if plain and plain[-1]["role"] == role:
            text = plain.pop()["content"] + "\n" + text
        plain.append({"role": role, "content": text})
    return plain
