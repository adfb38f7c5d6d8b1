"""A peer that sends a byte now and then never lets a socket time out, but must not hold us for ever."""

import contextlib
import itertools
import socket
import subprocess
import sys
import threading

import gevent.socket
import pytest
from scripted_server import head

from llmload.client.address import parse_url, tls_context
from llmload.client.connection import Connection
from llmload.client.fetch import fetch
from llmload.client.route import Route
from llmload.model.settings import Target, Tls

LONG_TLS_RECORD = b"\x16\x03\x03\x3f\xff"
OPEN_HEADER = b"HTTP/1.1 200 OK\r\nx-slow: "


@pytest.fixture
def dripping():
    """Gives a function that starts a server which sends `start`, and then `drop` for ever, and returns its address."""
    done = threading.Event()

    def drip(listener, start, drop):
        with contextlib.suppress(OSError), listener, listener.accept()[0] as connection:
            for data in itertools.chain([start], itertools.repeat(drop)):
                connection.sendall(data)
                if done.wait(0.01):
                    return

    def dripping(start, drop=b"a"):
        listener = socket.create_server(("127.0.0.1", 0))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        threading.Thread(target=drip, args=(listener, start, drop), daemon=True).start()
        return address

    yield dripping
    done.set()


@pytest.mark.parametrize(
    ("scheme", "start", "drop"),
    [
        ("http", OPEN_HEADER, b"a"),
        ("http", head() + b"1;", b"a"),
        ("http", head() + b"0\r\nx-trailer: ", b"a"),
        ("https", LONG_TLS_RECORD, b"a"),
    ],
    ids=["header", "chunk size", "trailer", "handshake"],
)
def test_a_small_request_has_one_limit_for_the_whole_answer(dripping, scheme, start, drop):
    with pytest.raises(TimeoutError):
        fetch(Target(host=f"{scheme}://{dripping(start, drop)}"), "/metrics", timeout_s=0.1)


def test_so_it_has_under_gevent(dripping):
    code = f"""
import locust
from llmload.client.fetch import fetch
from llmload.model.settings import Target
for host in ("https://{dripping(LONG_TLS_RECORD)}", "http://{dripping(OPEN_HEADER)}"):
    try:
        fetch(Target(host=host), "/metrics", timeout_s=0.1)
    except TimeoutError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, timeout=60)
    assert done.stdout.count("timed out") == 2


def test_a_handshake_of_the_load_times_out(dripping):
    route = Route(parse_url(f"https://{dripping(LONG_TLS_RECORD)}"), gevent.socket)
    with pytest.raises(TimeoutError):
        Connection(route, tls_context(Tls()), 0.1, stamped=False)


def test_a_proxys_tunnel_times_out(dripping, monkeypatch):
    monkeypatch.setenv("https_proxy", f"http://{dripping(OPEN_HEADER)}")
    with pytest.raises(TimeoutError):
        Route(parse_url("https://llm.test")).dial(0.1)
