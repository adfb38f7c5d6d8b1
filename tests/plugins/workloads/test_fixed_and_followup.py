import dataclasses
import json

import pytest
from llmload_plugins.workloads.source_code import write_code
from strict_server import StrictServer, failing, tokenize, workload

from llmload.errors import UsageError
from llmload.model.author import Author

TEMPLATE_AND_OPENER = 4  # all that two unrelated prompts have in common


@pytest.mark.parametrize("tokens", [1, 2, 9, 255, 4096, 4098, 10_001])
def test_text_and_code_have_the_length_asked_for(tokens):
    author = Author(StrictServer().scene, "w", 0)
    texts = [author.text(tokens), author.shared_text("name", tokens), write_code(author, tokens)]
    assert [len(tokenize(text)) for text in texts] == [tokens] * 3


def test_a_text_too_long_to_write_is_refused():
    with pytest.raises(UsageError, match="the limit is 16,777,216"):
        Author(StrictServer().scene, "w", 0).text(10**12)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("coding", {"repo_tokens": 10**12}),
        ("followup", {"history_tokens": 10**12, "history": "chat"}),
        ("followup", {"history_tokens": 10**12, "history": "coding"}),
    ],
)
def test_a_draw_too_long_to_write_is_refused(kind, settings):
    with pytest.raises(UsageError, match="the limit is 16,777,216"):
        next(workload(kind, **settings).conversation(Author(StrictServer(None).scene, "w", 0)))


def test_a_shorter_shared_text_is_the_start_of_a_longer_one():
    scene = StrictServer().scene
    longest = Author(scene, "w", 0).shared_text("name", 9000)
    assert all(longest.startswith(Author(scene, "w", 1).shared_text("name", n)) for n in (2, 3, 512, 4098))
    assert Author(scene, "other", 0).shared_text("name", 9000) != longest


def test_long_text_lets_the_loop_breathe():
    pauses = []
    Author(dataclasses.replace(StrictServer().scene, pause=lambda: pauses.append(1)), "w", 0).text(32 * 1024)
    assert len(pauses) >= 7


def test_fixed_is_one_request_of_the_exact_length_with_no_pause_and_no_counting():
    server = StrictServer()
    (request,) = server.play(workload("fixed", input_tokens=300, output_tokens=20))
    assert (request.tokens, request.turn.input_tokens) == (300, 300)
    assert (request.turn.output_tokens, request.turn.max_output_tokens) == (20, None)
    assert (server.pauses, server.counted) == ([], 0)


def test_max_output_tokens_allows_a_natural_stop():
    (request,) = StrictServer().play(workload("fixed", max_output_tokens=20))
    assert (request.turn.output_tokens, request.turn.max_output_tokens) == (None, 20)
    with pytest.raises(UsageError, match="only one"):
        workload("fixed", output_tokens=1, max_output_tokens=2)


def test_the_seed_fixes_lengths_and_the_salt_fixes_text():
    fixed = workload("fixed", input_tokens={"uniform": {"min": 50, "max": 3000}})
    base, again, salted, seeded = (
        StrictServer(seed=seed, salt=salt).play(fixed)[0] for seed, salt in [(1, "a"), (1, "a"), (1, "b"), (2, "a")]
    )
    assert base.turn == again.turn
    assert base.tokens == salted.tokens != seeded.tokens
    assert base.texts[0][:20] != salted.texts[0][:20]


def test_conversations_share_no_prefix():
    server = StrictServer()
    assert max(server.play(workload("fixed"), n)[0].cached for n in range(10)) <= TEMPLATE_AND_OPENER + 1


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("fixed", {"input_tokens": 4000, "output_tokens": 97}, "4097 tokens.*is 4096"),
        ("fixed", {"input_tokens": {"lognormal": {"median": 99, "sigma": 1}, "max": "8K"}}, "8320 tokens.*is 4096"),
        ("fixed", {"input_tokens": 7}, "input_tokens to 8 or more"),
        ("followup", {"history_tokens": "32K"}, "32936 tokens.*is 4096"),  # and 16 + 16 + 8 + 128
        ("followup", {"history_tokens": 3000, "grow": True, "rounds": 10}, "4536 tokens.*is 4096"),
        ("followup", {"history_tokens": 100, "history": "coding"}, "history_tokens is 100"),
        ("chat", {"system_tokens": 4000}, "4187 tokens.*is 4096"),
        ("rag", {"chunks": 8}, "4524 tokens.*is 4096"),
        ("coding", {"system_tokens": "8K"}, "system_tokens.*is 4096"),
        ("coding", {"compact_at": 4000}, "compact_at 4000.*is 4096"),
        ("coding", {"compact_at": 500}, "compact at 500"),
    ],
)
def test_what_cannot_fit_is_refused_with_both_numbers(kind, settings, message):
    with pytest.raises(UsageError, match=message):
        workload(kind, **settings).prepare(StrictServer().scene)


def test_tails_are_clipped_and_counted():
    fixed = workload("fixed", input_tokens={"lognormal": {"median": 100, "sigma": 3}}, output_tokens=96)
    free, server = StrictServer(None), StrictServer()
    drawn = [free.play(fixed, n)[0].tokens for n in range(12)]
    assert [server.play(fixed, n)[0].tokens for n in range(12)] == [min(tokens, 4000) for tokens in drawn]
    assert server.tallies["clipped"] - free.tallies["clipped"] == sum(tokens > 4000 for tokens in drawn) > 0


@pytest.mark.parametrize("history", ["filler", "chat", "coding"])
def test_followup_repeats_one_follow_up_on_the_history_and_its_real_reply(history):
    server = StrictServer()
    build, *rounds = server.play(workload("followup", history_tokens=3000, history=history), limit=4)
    assert build.turn.build
    assert build.tokens == build.turn.input_tokens == 3000
    assert (len(build.turn.messages) > 1) == (history != "filler")
    assert ("tool" in [message["role"] for message in build.turn.messages]) == (history == "coding")
    assert rounds[0].texts[:-1] == [*build.texts, build.reply.text]
    assert rounds[0].turn == rounds[1].turn == rounds[2].turn
    assert not rounds[0].turn.build
    assert rounds[0].tokens == rounds[0].turn.input_tokens == 3000 + 16 + 16 + 8


@pytest.mark.parametrize("settings", [{"kind": "followup", "history": "coding"}, {"kind": "coding"}])
def test_tool_definitions_that_come_first_are_not_cached_by_an_earlier_cell(settings):
    earlier, later = StrictServer(salt="a"), StrictServer(salt="b")
    earlier.play(workload(**settings), limit=1)
    later.seen = earlier.seen
    (request,) = later.play(workload(**settings), limit=1)
    assert request.cached < len(tokenize(json.dumps(request.turn.tools[0]))) / 2


def test_a_history_of_turns_is_not_counted_for_each_user():
    server, followup = StrictServer(), workload("followup", history="coding")
    followup.prepare(server.scene)
    counted = server.counted
    server.play(followup, 1, limit=3)
    assert server.counted == counted


def test_a_grown_followup_holds_every_reply_and_ends_when_the_context_is_full():
    server = StrictServer()
    _, *rounds = server.play(workload("followup", history_tokens=3000, grow=True))
    assert [request.tokens for request in rounds] == list(range(3040, 4096 - 128 + 1, 128 + 16 + 8))
    assert rounds[1].texts[:-1] == [*rounds[0].texts, rounds[0].reply.text]
    assert server.tallies == {"context_full": 1}


@pytest.mark.parametrize("grow", [False, True])
def test_failed_turns_change_no_length(grow):
    followup = workload("followup", grow=grow)
    healthy, failed = (StrictServer(answer=answer).play(followup, limit=4) for answer in (None, failing(1, 2)))
    assert [request.tokens for request in failed] == [request.tokens for request in healthy]
