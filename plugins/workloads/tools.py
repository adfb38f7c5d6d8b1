"""Tool calls in the shapes of the OpenAI API. The client rewrites them for a server that refuses those."""

import json
from typing import Any

from llmload.hooks import Author


def _define(name: str, description: str, argument: str) -> dict[str, Any]:
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


CODING_TOOLS = [
    _define("read_file", "Read a file of the repository.", "path"),
    _define("search", "List the lines that match a regular expression.", "pattern"),
    _define("apply_patch", "Apply a unified diff.", "patch"),
    _define("run", "Run a shell command and return its output.", "command"),
]


def marked(tools: list[dict[str, Any]], mark: str) -> list[dict[str, Any]]:
    """Some templates put the tools before any message, where they would be cached for all users and cells."""
    first, *others = tools
    description = f"{mark.strip()} {first['function'].get('description') or ''}".strip()
    return [first | {"function": first["function"] | {"description": description}}, *others]


def scripted_call(author: Author, number: int, *, tool: int) -> dict[str, Any]:
    function = CODING_TOOLS[tool % len(CODING_TOOLS)]["function"]
    arguments = json.dumps({function["parameters"]["required"][0]: "src" + author.words(2)}, ensure_ascii=False)
    called = {"name": function["name"], "arguments": arguments}
    # Mistral's templates insist on an id of nine letters and digits.
    return {"id": f"call{number:05}", "type": "function", "function": called}
