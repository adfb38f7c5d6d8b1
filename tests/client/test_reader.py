import math
import socket
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial

import gevent
import pytest
from gevent.event import Event

from llmload.client import reader as reading
from llmload.client.reader import EpollReader

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs epoll")


def test_a_user_whose_stream_has_ended_does_not_wait_for_the_rest_of_a_long_pass():
    reader, order = EpollReader(), []

    def read(fd, ended):
        until = time.monotonic() + 0.002
        while time.monotonic() < until:  # a long read, which does not yield
            pass
        order.append("read")
        reader.unwatch(fd)
        ended.set()

    def user(ended):
        ended.wait()
        order.append("user")

    with ExitStack() as stack:
        stack.callback(reader.close)
        users = []
        for _ in range(3):
            ours, theirs = map(stack.enter_context, socket.socketpair())
            ended = Event()
            users.append(gevent.spawn(user, ended))
            reader.watch(ours.fileno(), partial(read, ours.fileno(), ended))
            reader.cool(ours.fileno())
            theirs.send(b"the end")
        gevent.sleep(0)
        reader._read_all()
        gevent.joinall(users, timeout=30, raise_error=True)

    assert order == ["read", "user"] * 3


@pytest.fixture
def cooled():
    """Gives a reader, a function that adds a cold stream with something to read, and the names of those read."""
    reader, order = EpollReader(), []

    def add(name):
        ours, theirs = map(stack.enter_context, socket.socketpair())
        ours.setblocking(False)

        def read():
            with suppress(BlockingIOError):
                order.append(ours.recv(100).decode())

        reader.watch(ours.fileno(), read)
        reader.cool(ours.fileno())
        theirs.send(name.encode())
        return ours.fileno(), theirs

    with ExitStack() as stack:
        stack.callback(reader.close)
        yield reader, add, order


def test_from_its_expected_end_on_a_stream_waits_for_no_pass(cooled):
    reader, add, order = cooled
    add("far from its end")
    reader.expect_end(add("not yet")[0], time.monotonic() + 3600)
    fd, server = add("ending")
    reader.expect_end(fd, 0)
    reader.expect_end(fd, 0)
    reader._rest_until = math.inf
    reader._read_all()
    server.send(b"later than expected")
    reader._read_all()
    assert order == ["ending", "later than expected"]


def test_an_expected_end_does_not_pass_to_the_next_stream_of_a_connection(cooled):
    reader, add, order = cooled
    fd, _ = add("ended sooner")
    reader.expect_end(fd, 0)
    reader.unwatch(fd)
    reader.watch(fd, lambda: order.append("the next"))
    reader.cool(fd)
    reader._rest_until = math.inf
    reader._read_all()
    assert order == []


@pytest.mark.parametrize(("waited_s", "is_read"), [(-3600, False), (3600, True)])
def test_streams_that_end_hold_a_pass_up_but_not_for_ever(cooled, monkeypatch, waited_s, is_read):
    reader, add, order = cooled
    monkeypatch.setattr(reading, "_LONGEST_WAIT_S", 7200)
    monkeypatch.setattr(reading, "_LOOK_GAP_S", 1)
    add("cold")
    for _ in range(2 * reading._ENDING_IN_A_SLICE):
        reader.expect_end(add("ending")[0], 0)
    reader._rest_until = time.monotonic() - 7200 - waited_s
    reader._read_all()
    assert order[: reading._ENDING_IN_A_SLICE + 1] == ["ending"] * reading._ENDING_IN_A_SLICE + ["cold"] * is_read
