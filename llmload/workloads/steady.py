"""`start: steady`: users who are already in mid-session when the measurement begins."""

import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from msgspec import structs

from llmload.model.author import Author, Scene
from llmload.model.turn import Reply, Turn
from llmload.model.workload import Script, Think, Workload

_MAX_TURNS = 200  # a script may be endless
_UNCAPPED_REPLY_TOKENS = 128


def mid_session(workload: Workload, scene: Scene, number: int) -> Script:
    """Conversation `number` from a seeded turn on, after one build request that caches all that came before it."""
    script = workload.conversation(Author(scene, workload.label, number))
    if workload.round_count() is not None or workload.brings_schedule():
        return (yield from script)

    rng = random.Random(f"{scene.seed}/{workload.label}/{number}/steady")
    quiet = replace(scene, note=lambda *_: None, tally=None)
    author = Author(quiet, f"{workload.label}/past", number)
    dry_run = _dry_run(workload.conversation(Author(quiet, workload.label, number)), author)
    *pauses_s, closing_s = (pause_s for _, pause_s in islice(dry_run, _MAX_TURNS + 1))
    skipped = rng.randrange(len(pauses_s)) if pauses_s else 0
    turn, pause_s = next(islice(_dry_run(script, author), skipped, None), (None, 0.0))
    if turn is None:
        return None
    if skipped == 0:  # it follows the last pause of a conversation like this one
        pause_s += closing_s

    replies = [index for index, message in enumerate(turn.messages) if message["role"] == "assistant"]
    if replies and not turn.build:
        past, new = turn.messages[: replies[-1] + 1], turn.messages[replies[-1] + 1 :]
        messages = past + [{**message, "content": author.text(1)} for message in new]
        yield Turn(
            messages=messages, tools=turn.tools, extra_body=turn.extra_body, output_tokens=1, build=True, number=skipped
        )
    if pause_s:
        yield Think(pause_s * rng.random())

    step: Turn | Think = structs.replace(turn, number=skipped + 1)
    try:
        while True:
            step = script.send((yield step))
    except StopIteration:
        return None


def _dry_run(script: Script, author: Author) -> Iterator[tuple[Turn | None, float]]:
    """Each turn, and then the end, with the pause before it, with filler in place of the server."""
    pause_s = 0.0
    try:
        step = next(script)
        while True:
            if isinstance(step, Think):
                pause_s += step.seconds
                step = script.send(Reply())
                continue
            yield step, pause_s
            author.scene.pause()
            pause_s, tokens = 0.0, step.output_tokens or step.max_output_tokens or _UNCAPPED_REPLY_TOKENS
            step = script.send(Reply(text=author.text(tokens), output_tokens=tokens))
    except StopIteration:
        yield None, pause_s
