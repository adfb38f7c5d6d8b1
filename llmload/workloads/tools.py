"""Tool calls in the shapes of the OpenAI API. The client rewrites them for a server that refuses those."""

import json
from typing import Any

# The most that a chat template is expected to put around the tool definitions, and around one call or result.
TEMPLATE_TOKENS = 256
CALL_TOKENS = 32


def define(name: str, description: str, argument: str) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def marked(offered: list[dict[str, Any]], mark: str) -> list[dict[str, Any]]:
    """Some templates put the tools before any message, where they would be cached for all users and cells."""
    first, *others = offered
    description = f"{mark.strip()} {first['function'].get('description') or ''}".strip()
    return [first | {"function": first["function"] | {"description": description}}, *others]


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
