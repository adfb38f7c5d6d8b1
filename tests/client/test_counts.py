"""What a reply's stream says about its tokens, where the truth is a token each 10 ms."""

import pytest
from llmload_plugins.protocols import CHAT
from pytest import approx
from scripted_server import DONE, END, delta, event, head, usage

from llmload.client.parser import ReplyParser
from llmload.client.reply_builder import ReplyBuilder
from llmload.model.turn import Turn
from llmload.store.records import record_of

PROMPT = [{"role": "user", "content": "The" + " word" * 995}]
TURN = Turn(messages=PROMPT, input_tokens=1000, input_doubt=0, new_tokens=996, output_tokens=40)
WHOSE = {"cell": 0, "phase": "measure", "worker": 0, "user": 0, "conversation": "", "turn": 1}


def record(*steps, turn=TURN):
    """A number is a wait."""
    builder, now_s = ReplyBuilder(turn.cap, expects_reason=True), 0
    parser = ReplyParser(builder, CHAT)
    for step in [head(), 0.05, *steps, DONE, END]:
        if isinstance(step, bytes):
            parser.feed(step, now_s)
        else:
            now_s += step
    reply = builder.reply(turn)
    timing = builder.timing(turn, reply, 0, now_s)
    return record_of(turn, reply, timing, origin=0, due=0, window=None, workload="", model="", request_id="", **WHOSE)


def words(count, size=1, gap_s=0.01, **fields):
    return [step for _ in range(count) for step in (gap_s * size, delta(**fields or {"content": " word" * size}))]


def ending(tokens=40, prompt=1000, reason="length", **details):
    counts = {"prompt_tokens": prompt, "completion_tokens": tokens, **details}
    return delta(reason), event({"choices": [], "usage": counts})


def counting(first, last):
    def chunk(total):
        return {"choices": [{"delta": {"content": " word"}}], "usage": {"completion_tokens": total}}

    return [step for total in range(first, last + 1) for step in (0.01, event(chunk(total)))]


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([*words(40), *ending()], id="plain"),
        pytest.param([0.3, *words(10), *ending(completion_tokens_details={"reasoning_tokens": 30})], id="hidden"),
        pytest.param([0.3, *counting(31, 40), *ending()], id="hidden, with a running count"),
        pytest.param([*counting(1, 10), 0.3, *ending(reason="tool_calls")], id="held back by a tool parser"),
        pytest.param([*words(2, 20), *ending()], id="large chunks"),
        pytest.param([*words(20, gap_s=0), 0.2, *words(20, gap_s=0), *ending()], id="a proxy's two flushes"),
        pytest.param(
            [*words(30, gap_s=0.0003), *words(10, gap_s=0.01 - 29 * 0.00003), *ending()], id="most of it held"
        ),
        pytest.param([*words(39), 0.01, *ending(reason="stop")], id="an end-of-text token"),
        pytest.param([*words(40, reasoning_details=[{"text": " hm"}]), *ending()], id="reasoning_details"),
        pytest.param([*words(40, content=[{"type": "text", "text": " word"}]), *ending()], id="parts"),
        pytest.param([*words(40, content=[{"thinking": [{"text": " hm"}]}]), *ending()], id="thinking parts"),
    ],
)
def test_the_true_pace_is_recovered(steps):
    found = record(*steps)
    assert (found.status, found.tpot_s, found.bounds) == ("ok", approx(0.01), {})


@pytest.mark.parametrize(
    ("steps", "bounds"),
    [
        pytest.param([0.3, *words(10), *ending()], {"least_output_tokens": 10}, id="hidden without a word"),
        pytest.param([*words(39), 0.3, *ending(reason="stop")], {"most_later_tokens": 69}, id="slow to close"),
        pytest.param([*words(40), *ending(400)], {"least_output_tokens": 40}, id="above the cap"),
        pytest.param([*words(10, 4), *ending(10)], {"least_output_tokens": 40}, id="chunks counted as tokens"),
        pytest.param([*words(40), *ending(prompt=512)], {"least_input_tokens": 995}, id="a truncated prompt"),
        pytest.param([*words(40), *ending(prompt=2000)], {"most_input_tokens": 1000}, id="a prompt counted twice"),
        pytest.param(
            [*words(40), *ending(prompt_tokens_details={"cached_tokens": 900})],
            {"most_cached_tokens": 4},
            id="new text that is cached",
        ),
        pytest.param(
            [*words(5), 0.3, *words(5), *ending(completion_tokens_details={"reasoning_tokens": 30})],
            {"least_later_tokens": 9, "most_later_tokens": 39},
            id="hidden in the middle",
        ),
    ],
)
def test_a_count_that_the_text_does_not_bear_out_gets_bounds(steps, bounds):
    assert record(*steps).bounds.items() >= bounds.items()


def test_a_tool_parsers_own_tokens_leave_the_count_undoubted():
    call = {"tool_calls": [{"index": 0, "function": {"arguments": " word"}}]}
    assert "least_output_tokens" not in record(0.1, *words(25, **call), *ending(reason="tool_calls")).bounds


@pytest.mark.parametrize(
    ("content", "truncated"),
    [("語" * 5500, True), ("語" * 400, False), (f"<think>{' hm' * 900}</think> Yes.", False)],
    ids=["CJK, cut short", "CJK", "dropped reasoning"],
)
def test_prompts_whose_words_say_little(content, truncated):
    turn = Turn(messages=[{"role": "assistant", "content": content}], output_tokens=40)
    assert bool(record(*words(40), *ending(prompt=256), turn=turn).bounds) == truncated


def test_indented_code_is_not_taken_for_a_truncated_prompt():
    code = Turn(messages=[{"role": "user", "content": "        return x\n" * 100}], output_tokens=40)
    assert record(*words(40), *ending(prompt=400), turn=code).bounds == {}


@pytest.mark.parametrize(
    ("steps", "kind", "cause"),
    [
        ([*words(4), *ending(-4)], "bad_event", "completion_tokens"),
        ([*words(4), *ending(prompt=10**30)], "bad_event", "prompt_tokens"),
        ([*words(4), *ending(prompt_tokens_details={"cached_tokens": -1})], "bad_event", "cached_tokens"),
        ([*words(4), *ending(4, reason="content_filter")], "filtered", "content_filter"),
        ([*words(4), *ending(4, reason="cancelled")], "stream_error", "cancelled"),
        ([*words(4), usage(1000, 4)], "unfinished", "no finish_reason"),
        (words(1000), "endless_reply", "past its cap of 40"),
    ],
)
def test_an_impossible_reply_is_an_error_with_its_cause(steps, kind, cause):
    found = record(*steps)
    assert (found.status, found.error_kind) == ("error", kind)
    assert cause in found.error
