import pytest
from llmload_plugins.protocols import CHAT

from llmload.client.body import request_body
from llmload.model.settings import Target
from llmload.model.turn import Turn

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.mark.parametrize(
    ("lengths", "accepts", "fields"),
    [
        ({"output_tokens": 8}, {"ignore_eos", "min_tokens"}, {"max_tokens": 8, "ignore_eos": True}),
        ({"output_tokens": 8}, {"min_tokens"}, {"max_tokens": 8, "min_tokens": 8}),
        ({"output_tokens": 8}, {"max_completion_tokens"}, {"max_completion_tokens": 8}),
        ({"max_output_tokens": 8}, {"ignore_eos"}, {"max_tokens": 8}),
        ({}, {"ignore_eos", "include_usage"}, {"stream_options": {"include_usage": True}}),
    ],
)
def test_optional_fields(lengths, accepts, fields):
    body = request_body(Target(), CHAT, Turn(messages=HELLO, **lengths), "m", accepts)
    assert body == {"model": "m", "messages": HELLO, "stream": True} | fields


def test_extra_body_overrides_and_null_removes(monkeypatch):
    monkeypatch.setenv("TEAM", "blue")
    target = Target(extra_body={"temperature": 1, "ignore_eos": None, "metadata": {"teams": ["${TEAM}"]}})
    turn = Turn(messages=HELLO, output_tokens=8, extra_body={"temperature": 0})
    body = request_body(target, CHAT, turn, "m", {"ignore_eos"})
    assert (body["temperature"], body["metadata"], "ignore_eos" in body) == (0, {"teams": ["blue"]}, False)


def test_a_flat_prompt_only_ever_grows():
    messages = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": [{"type": "text", "text": "List"}, {"type": "image_url"}]},
        {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "ls"}}]},
        {"role": "tool", "content": "a.txt"},
        {"role": "assistant", "content": " One file"},
    ]
    prompts = [Turn(messages=messages[:count], tools=[{"name": "ls"}]).as_text() for count in range(1, 6)]
    assert prompts[-1] == '[{"name":"ls"}] Be brief List {"name":"ls"} a.txt One file'
    assert all(prompts[-1].startswith(prompt) for prompt in prompts)


def test_rewriting_for_a_plain_template_alternates_roles_and_leaves_the_history_alone():
    messages = [
        {"role": "system", "content": "Be brief"},
        *HELLO,
        {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "ls"}}]},
        {"role": "tool", "content": "a"},
        {"role": "tool", "content": "b"},
    ]
    turn, before = Turn(messages=messages, tools=[{"name": "ls"}]), repr(messages)
    assert request_body(Target(), CHAT, turn, "m", {"tools_as_text", "no_system_role"})["messages"] == [
        {"role": "user", "content": '[{"name":"ls"}] Be brief Hello'},
        {"role": "assistant", "content": '{"name":"ls"}'},
        {"role": "user", "content": "a b"},
    ]
    assert repr(messages) == before
