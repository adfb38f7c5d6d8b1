"""The order in which calls leave, and which of them are read eagerly."""

import itertools
from collections import Counter
from time import monotonic

import gevent
import pytest
from llmload_plugins.protocols import CHAT
from scripted_server import MODEL

from llmload.client import native, reader
from llmload.client.client import Client
from llmload.client.preflight import preflight
from llmload.model.settings import Target
from llmload.model.turn import Turn
from llmload.scenario import mix

TURN = Turn(messages=[{"role": "user", "content": "Hello"}], output_tokens=1)


@pytest.fixture
def release(serve):
    """Gives a function that releases three calls, of which the first has lost its connection."""
    target = Target(host=serve().url)
    client = Client(target, preflight(target, protocol=CHAT), protocol=CHAT)
    sessions = [client.session() for _ in range(3)]

    def release(before_connecting):
        calls = [one.prepare(TURN, model=MODEL, request_id="id", conversation="c", user=0) for one in sessions]
        for call in calls:
            call.connect()
        connect = client.connect
        sessions[0].take().close()
        client.connect = lambda: (before_connecting(calls), connect())[1]
        now = monotonic()
        for rank, call in enumerate(calls):
            call.send_in_order(now + rank * 1e-6)
        for call in calls:
            call.wait()
        assert all(call.reply.ok for call in calls)
        return sorted(range(3), key=lambda rank: calls[rank].sent)

    yield release
    for session in sessions:
        session.close()
    client.close()


def test_a_call_that_has_to_reconnect_keeps_its_place(release, monkeypatch):
    monkeypatch.setattr(reader, "_LONGEST_HOLD_S", 60)
    assert release(lambda calls: gevent.sleep(0.01)) == [0, 1, 2]


def test_a_connection_that_takes_long_does_not_hold_the_others_for_ever(release):
    assert release(lambda calls: calls[2].wait()) == [1, 2, 0]


@pytest.mark.parametrize("weights", [(1, 1), (3, 1), (7, 3), (19, 1)])
def test_the_watched_sample_has_the_shares_of_the_mix(weights):
    calls = itertools.islice(mix.apportion(weights), 40_000)
    watched = Counter(itertools.compress(calls, native.watch_sample()))
    assert watched.total() == 40_000 / native.WATCH_ONE_IN
    assert watched[1] / watched.total() == pytest.approx(weights[1] / sum(weights), abs=0.025)
