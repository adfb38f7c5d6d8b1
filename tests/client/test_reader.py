import socket
import sys
import time
from contextlib import ExitStack
from functools import partial

import gevent
import pytest
from gevent.event import Event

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
