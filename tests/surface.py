"""Prints what a user's program can rely on, as JSON: `python tests/surface.py > tests/surface.json` at a release.

It runs as a process of its own, because importing `LLMUser` imports Locust, which patches the process.
"""

import dataclasses
import inspect
import json
import typing

import locust

from llmload import LLMUser, hooks


def parameters(function):
    """Each parameter as `name`, `name=` if it is optional, and with a leading `*` if it must be given by name."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # of a built-in
        return []
    return [
        f"{'*' if one.kind == one.KEYWORD_ONLY else ''}{one.name}{'' if one.default is one.empty else '='}"
        for one in found
        if one.name != "self" and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    ]


def members(name, value):
    yield name, parameters(value) if inspect.isfunction(value) or inspect.isclass(value) else []
    if inspect.isclass(value):
        own = [base for base in value.__mro__ if base.__module__.startswith("llmload")]
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        for member in {*fields, *(member for base in own for member in vars(base))}:
            if not member.startswith("_") or member in ("__len__", "__getitem__"):
                attribute = inspect.getattr_static(value, member, None)
                yield f"{name}.{member}", parameters(attribute) if inspect.isfunction(attribute) else []


def surface():
    named = {name: getattr(hooks, name) for name in hooks.__all__}
    named |= {"LLMUser": LLMUser, "Conversation": typing.get_type_hints(LLMUser.conversation)["return"]}
    found = dict(member for name, value in named.items() for member in members(name, value))
    found["Conversation"] = []  # only LLMUser makes one
    specs = inspect.getmodule(hooks.Declaration)
    found |= {f"hook {name}": parameters(one) for name, one in vars(specs).items() if hasattr(one, "llmload_spec")}
    parser = locust.argument_parser.get_parser()
    (flags,) = [group._group_actions for group in parser._action_groups if group.title == "llmload options"]
    return found | {f"flag {flag.option_strings[0]}": [] for flag in flags}


if __name__ == "__main__":
    print("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(surface().items())) + "\n}")
