"""The scene of a cell, which the master builds to check its workloads and each worker to play them."""

import time
from collections.abc import Callable
from functools import partial

import gevent

from llmload.client.preflight import count_tokens
from llmload.model.author import Scene
from llmload.model.server import Preflight
from llmload.model.settings import Scenario
from llmload.runner.interim import registry

_LONGEST_STALL_S = 0.002


def scene_for(
    scenario: Scenario,
    preflight: Preflight,
    cell_id: str,
    note: Callable[[str, str], None] = lambda kind, text: None,
    tally: Callable[[str, str], None] | None = None,
) -> Scene:
    breathed = time.monotonic()

    def pause() -> None:
        nonlocal breathed
        if time.monotonic() - breathed > _LONGEST_STALL_S:
            gevent.sleep(1e-6)  # sleep(0) would not let the loop poll its sockets
            breathed = time.monotonic()

    return Scene(
        vocabulary=preflight.vocabulary,
        context_tokens=preflight.server.context_tokens,
        parses_tools="tools" in preflight.accepts,
        seed=scenario.seed,
        salt=str(scenario.seed) if scenario.cache == "reuse" else cell_id,
        count=partial(
            count_tokens, scenario.target, preflight, protocol=registry().protocols[scenario.target.endpoint]
        ),
        data_formats=list(registry().data_formats.values()),
        note=note,
        tally=tally,
        pause=pause,
    )
