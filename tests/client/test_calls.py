"""The clients against a scripted server. Times are compared with the server's own, or bounded only from below."""

import contextlib
import math
import socket
import subprocess
import sys
import threading
import time
import weakref

import gevent
import gevent.socket
import pytest
from installed import registry
from scripted_server import (
    CLOSE,
    DONE,
    END,
    HANG,
    MODEL,
    RESET,
    TEMPLATE_TOKENS,
    delta,
    event,
    head,
    steps,
    stream,
    whole,
)

from llmload.client import clock, native, native_session, reader
from llmload.client.client import Client, clock_name
from llmload.model.server import Preflight, ServerInfo, Vocabulary
from llmload.model.settings import Target, Timeouts, Tls
from llmload.model.turn import Turn

VLLM_FIELDS = frozenset({"include_usage", "continuous_usage_stats", "ignore_eos"})
VOCABULARY = Vocabulary(opener="The", words=("a",), exact=True, user_overhead=0, system_overhead=0, exchange_overhead=0)
PREFLIGHT = Preflight(server=ServerInfo(model=MODEL), vocabulary=VOCABULARY, accepts=VLLM_FIELDS)
TURN = Turn(messages=[{"role": "user", "content": "two words"}], output_tokens=3)
TOKEN = delta(content="a")

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the SDK, of the completions endpoint
all_clients = pytest.mark.parametrize("kind", ["kernel", "recv", "openai"])
native_clients = pytest.mark.parametrize("kind", ["kernel", "recv"])
needs_stamps = pytest.mark.skipif(sys.platform != "linux", reason="only Linux stamps TCP segments")


@pytest.fixture
def kind():
    return "kernel"


@pytest.fixture
def connect(kind, monkeypatch):
    """Gives a function that opens sessions."""
    monkeypatch.setenv("LLMLOAD_CLOCK", kind)
    monkeypatch.setattr(socket, "create_connection", gevent.socket.create_connection)  # the SDK expects gevent's patch

    def connect(host, **settings):
        target = Target(host=host, client="openai" if kind == "openai" else "native", **settings)
        client = Client(target, PREFLIGHT, protocol=registry().protocols[target.endpoint])
        stack.callback(client.close)
        return lambda: stack.enter_context(contextlib.closing(client.session()))

    with contextlib.ExitStack() as stack:
        yield connect


def prepare(session, turn=TURN, user=0):
    call = session.prepare(turn, model=MODEL, request_id=f"id-{user}", conversation=f"chat-{user}", user=user)
    call.connect()
    return call


def finish(call):
    with gevent.Timeout(30):
        call.wait()
    return call


def ask(session, turn=TURN, user=0):
    call = prepare(session, turn, user)
    call.send()
    return finish(call)


def until(condition, sleep=gevent.sleep):
    """With `time.sleep` the client gets no turn meanwhile, as in a process that is busy."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        sleep(0.002)


def stall_until_written(server, pieces, then_s=0.05):
    until(lambda: server.completions and len(server.completions[0].written) >= pieces, time.sleep)
    time.sleep(then_s)


@all_clients
@pytest.mark.parametrize("endpoint", ["chat", "completions"])
def test_a_reply_and_its_times(serve, connect, endpoint):
    server = serve(stream(ttft_s=0.05, gap_s=0.01, headers={"X-Replica": "b"}))
    call = ask(connect(server.url, endpoint=endpoint, replica_header="x-replica")())
    reply, timing, request = call.reply, call.timing, server.completions[0]
    assert (reply.status, reply.text, reply.finish_reason) == ("ok", " word word word", "length")
    assert (reply.input_tokens, reply.output_tokens) == (2 + TEMPLATE_TOKENS * (endpoint == "chat"), 3)
    assert timing.sent <= request.arrived <= timing.chunk_times[0] - 0.049  # the role chunk came at once
    assert all(
        wrote - 1e-4 <= got <= timing.ended for wrote, got in zip(request.written[1:4], timing.chunk_times, strict=True)
    )
    assert (timing.replica, request.headers["x-request-id"], request.json["ignore_eos"]) == ("b", "id-0", True)


@all_clients
@pytest.mark.parametrize(
    ("script", "error_kind", "words"),
    [
        ([whole(429, {"error": {"message": "slow down"}})], "http_429", "slow down"),
        ([whole(503, b"no upstream")], "http_503", "no upstream"),
        ([whole(200, {"object": "chat.completion"})], "not_a_stream", "not an event stream"),
        ([head(), END], "empty_reply", "empty"),
        ([head(), TOKEN, event({"error": {"message": "engine died"}}), DONE, END], "stream_error", "engine died"),
        ([head(), TOKEN, b"9\r\ndata: {\n\n\r\n", HANG], "bad_event", "malformed"),
        ([head(), TOKEN, END], "unfinished", "no finish_reason"),
        ([head(), TOKEN, CLOSE], "disconnected", "connection"),
        ([head(), TOKEN, RESET], "disconnected", "connection"),
        ([CLOSE], "disconnected", "connection"),
    ],
)
def test_a_failure_is_a_reply_and_is_never_resent(serve, connect, script, error_kind, words):
    server = serve(steps(*script))
    session = connect(server.url)()
    reply = ask(session).reply
    assert (reply.status, reply.error_kind) == ("error", error_kind)
    assert words in reply.error
    server.script = stream()
    assert ask(session).reply.ok
    assert len(server.completions) == 2


@all_clients
@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("first_token", steps(head(), delta(role="assistant"), HANG)),
        ("between_tokens", steps(head(), TOKEN, HANG)),
        ("total", stream(gap_s=0.01, tokens=5000)),
    ],
)
def test_each_timeout_is_named(serve, connect, name, script):
    call = ask(connect(serve(script).url, timeouts=Timeouts(**{name: 0.05}))())
    assert call.reply.error_kind == f"{name}_timeout"
    assert f"0.05 s (target.timeouts.{name})" in call.reply.error
    assert call.timing.ended - call.timing.sent >= 0.05


@all_clients
def test_no_other_timeout_ends_a_queued_request(serve, connect):
    server = serve(stream(ttft_s=0.3, tokens=1))
    assert ask(connect(server.url, timeouts=Timeouts(between_tokens=0.15))()).reply.ok


@all_clients
def test_by_default_a_request_may_queue_for_days(serve, connect):
    server = serve(steps(head(), delta(role="assistant"), HANG))
    call = prepare(connect(server.url)())
    call.send()
    until(lambda: server.completions)
    call.enforce_timeouts(time.monotonic() + 7 * 86400)
    assert not call.ended


def test_our_own_stall_is_no_timeout(serve, connect):
    server = serve()
    call = prepare(connect(server.url, timeouts=Timeouts(first_token=0.01))())
    call.send()
    stall_until_written(server, 5)
    assert finish(call).reply.ok


@all_clients
def test_a_refused_connection_fails_when_it_is_due(connect):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        call = prepare(connect(f"127.0.0.1:{not_listening.getsockname()[1]}")())
        due = time.monotonic() + 0.02
        call.send(due)
        assert finish(call).reply.error_kind == "connect_failed"
    assert call.timing.sent >= due


@native_clients
def test_a_refused_call_is_freed_without_the_collector(connect):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        call = connect(f"127.0.0.1:{not_listening.getsockname()[1]}")().prepare(
            TURN, model=MODEL, request_id="r", conversation="c", user=0
        )
        call.connect()
    held = weakref.ref(call)
    del call
    assert held() is None


@all_clients
def test_a_handshake_that_hangs_is_a_connect_timeout(connect):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        sessions = connect(f"https://127.0.0.1:{mute.getsockname()[1]}", timeouts=Timeouts(connect=0.05))
        assert ask(sessions()).reply.error_kind == "connect_timeout"


@all_clients
def test_a_cut_keeps_what_has_arrived(serve, connect):
    call = prepare(connect(serve(steps(head(), TOKEN, TOKEN, HANG)).url)())
    call.send()
    until(lambda: call.tokens == 2)
    call.cut()
    call.cut()
    assert (finish(call).reply.status, call.reply.output_tokens, len(call.timing.chunk_times)) == ("cut", 2, 2)


@all_clients
def test_calls_that_are_cut_or_dropped_unsent_never_arrive(serve, connect):
    server = serve()
    session = connect(server.url)()
    prepare(session, user=1)
    cut = prepare(session, user=2)
    cut.send(time.monotonic())
    cut.cut()
    assert (cut.reply.status, cut.sent, cut.reply.input_tokens) == ("cut", None, None)
    assert ask(session).reply.ok
    assert [request.headers["x-request-id"] for request in server.completions] == ["id-0"]
    assert len(server.connections) == 1


@native_clients
def test_a_due_call_does_not_wait_for_other_users_to_get_ready(serve, connect):
    sessions = connect(serve().url)
    other = sessions()
    prepare(other)  # connects, so that the next one does not yield
    due = prepare(sessions())
    due.send(time.monotonic())
    prepare(other)
    assert due.sent is not None
    assert finish(due).reply.ok


@native_clients
def test_scheduled_calls_leave_in_order_and_never_early(serve, connect):
    sessions = connect(serve().url)
    calls = [prepare(sessions()) for _ in range(4)]
    dues = [time.monotonic() + delay for delay in (0.06, 0.02, 0.04, 0.02)]
    for call, due in zip(calls, dues, strict=True):
        call.send(due)
    assert [call.sent for call in calls] == [None] * 4
    assert all(finish(call).sent >= due for call, due in zip(calls, dues, strict=True))
    assert calls[1].sent < calls[3].sent < calls[2].sent < calls[0].sent


@native_clients
@pytest.mark.parametrize("soon", [False, True])
def test_a_connection_that_is_closed_while_its_call_waits_for_a_release_is_replaced(serve, connect, soon):
    server = serve()
    call = prepare(connect(server.url)())
    until(lambda: server.connections)
    call.send_in_order(time.monotonic() + (0 if soon else 3600))
    server.close_connections()
    if soon:
        time.sleep(0.01)  # the loop has no turn in which to notice
    else:
        until(lambda: len(server.connections) == 2)
        call.launch()
    assert finish(call).reply.ok
    assert [request.connection > 0 for request in server.completions] == [True]


@native_clients
def test_a_call_that_is_cut_before_its_release_leaves_its_connection(serve, connect):
    server = serve()
    session = connect(server.url)()
    call = prepare(session, user=1)
    call.send_in_order(time.monotonic() + 3600)
    call.cut()
    assert (call.reply.status, call.sent, ask(session).reply.status) == ("cut", None, "ok")
    assert (len(server.completions), len(server.connections)) == (1, 1)


@all_clients
def test_a_call_that_was_prepared_ahead_has_the_cookie_of_the_reply_before_it(serve, connect):
    server = serve(stream(headers={"set-cookie": "replica=b"}))
    session = connect(server.url)()
    ahead = session.prepare(TURN, model=MODEL, request_id="ahead", conversation="c", user=0)
    ask(session)
    ahead.send()
    assert finish(ahead).reply.ok
    assert [request.headers.get("cookie") for request in server.completions] == [None, "replica=b"]


@needs_stamps
def test_a_stream_near_its_cap_ends_while_the_passes_rest(serve, connect, monkeypatch):
    monkeypatch.setattr(native, "_FEW_STREAMS", 0)
    resting = threading.Event()
    session = connect(serve(steps(head() + TOKEN * 6, resting, TOKEN * 2 + DONE + END)).url)()
    call = prepare(session, Turn(messages=TURN.messages, output_tokens=8))
    call.send()
    until(lambda: call.tokens == 6)
    session.client.reader._rest_until = math.inf
    resting.set()
    assert (finish(call).reply.text, call.timing.watched) == ("a" * 8, False)


@native_clients
@pytest.mark.parametrize("many", [50, 256])
def test_many_streams_and_then_nothing_is_left_running(serve, connect, monkeypatch, many):
    monkeypatch.setattr(reader, "_MANY_STREAMS", many)
    everyone_has_begun = threading.Event()
    sessions = connect(serve(steps(head(), TOKEN, everyone_has_begun, TOKEN, DONE + END)).url)
    calls = [prepare(sessions()) for _ in range(100)]
    for call in calls:
        call.send()
    until(lambda: all(call.tokens for call in calls))
    everyone_has_begun.set()
    assert [finish(call).reply.text for call in calls] == ["aa"] * 100
    assert sum(call.timing.watched for call in calls) == 100 / native.WATCH_ONE_IN
    assert gevent.wait(timeout=10)  # the loop has no timer left, so an idle client uses no CPU


@native_clients
def test_a_connection_is_reused_and_reopened_once_closed(serve, connect):
    server = serve()
    session = connect(server.url)()
    first, second = ask(session), ask(session)
    server.close_connections()
    third = ask(session)
    closed_while_prepared = prepare(session)
    server.close_connections()
    closed_while_prepared.send()
    calls = [first, second, third, finish(closed_while_prepared)]
    assert all(call.reply.ok for call in calls)
    assert [request.connection for request in server.completions] == [0, 0, 1, 2]
    assert [call.timing.connect_s > 0 for call in calls] == [True, False, True, True]


def test_a_connection_near_the_servers_idle_limit_is_replaced_before_it_is_needed(serve, connect, monkeypatch):
    monkeypatch.setattr(native_session, "REFRESH_AFTER_S", 0.1)
    server = serve()
    session = connect(server.url)()
    ask(session)
    call = prepare(session)
    until(lambda: len(server.connections) == 2 and server.connections[0].fileno() == -1)
    call.send()
    assert call.sent is not None
    assert finish(call).reply.ok
    assert [request.connection for request in server.completions] == [0, 1]


def test_a_server_that_never_ends_the_message_after_done(serve, connect):
    assert ask(connect(serve(steps(head(), TOKEN, DONE, HANG)).url)()).reply.ok


@native_clients
@pytest.mark.parametrize("secure", [False, True])
def test_a_body_larger_than_the_socket_buffer(serve, connect, private_ca, secure):
    server = serve(stream(with_usage=False), tls=private_ca[0] if secure else None)
    text = "0123456789" * 1_000_000
    turn = Turn(messages=[{"role": "user", "content": text}], input_tokens=1)
    assert ask(connect(server.url, tls=Tls(ca=private_ca[1]))(), turn).reply.ok
    assert server.completions[0].json["messages"][0]["content"] == text


@native_clients
def test_an_upload_that_is_stuck_holds_up_nobody_and_hears_an_early_refusal(connect):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        sessions = connect(f"127.0.0.1:{listener.getsockname()[1]}")
        large, small = (
            prepare(sessions(), Turn(messages=[{"role": "user", "content": "x" * 20_000_000}])),
            prepare(sessions()),
        )
        large.send()
        small.send()
        with listener.accept()[0] as never_read, listener.accept()[0] as other:
            other.sendall(head() + TOKEN + DONE + END)
            assert finish(small).reply.ok
            never_read.sendall(whole(413, b"too large"))
            assert finish(large).reply.error_kind == "http_413"


@all_clients
def test_each_user_has_its_own_cookies_and_headers(serve, connect, monkeypatch):
    def pin(request):
        return stream(headers={"set-cookie": f"replica={request.headers['x-user']}; Path=/"})(request)

    monkeypatch.setenv("TEAM", "blue")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-abc")
    server = serve(pin)
    sessions = connect(server.url, headers={"X-User": "{user}", "X-Session": "${TEAM}/{conversation}"})
    users = [sessions(), sessions()]
    for user in (0, 1, 0, 1):
        ask(users[user], user=user)
    users[0].forget()
    ask(users[0])
    seen = [request.headers for request in server.completions]
    assert [headers.get("cookie") for headers in seen] == [None, None, "replica=0", "replica=1", None]
    assert (seen[1]["x-session"], seen[1]["authorization"]) == ("blue/chat-1", "Bearer sk-abc")


@pytest.mark.parametrize("removal", ["Max-Age=0", "Expires=Thu, 01 Jan 1970 00:00:00 GMT"])
def test_a_cookie_can_be_taken_back(serve, connect, removal):
    server = serve()
    session = connect(server.url)()
    for cookie in ("a=1; Expires=Fri, 01 Jan 2999 00:00:00 GMT", f"a=; {removal}", None):
        server.script = stream(headers={"set-cookie": cookie})
        ask(session)
    assert [request.headers.get("cookie") for request in server.completions] == [None, "a=1", None]


@all_clients
def test_no_key_means_no_authorization(serve, connect):
    server = serve()
    ask(connect(server.url)())
    assert "authorization" not in server.completions[0].headers


@all_clients
def test_secrets_that_the_server_echoes_are_not_in_the_error(serve, connect, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-" + "hunter" * 80)
    monkeypatch.setenv("TEAM", "hunter-env")
    server = serve(lambda request: [whole(500, f"{request.target} {list(request.headers.values())[::-1]}".encode())])
    sessions = connect(f"{server.url}?sig=hunter-query", headers={"X-Api-Key": "hunter-plain", "X-Team": "${TEAM}"})
    error = ask(sessions()).reply.error
    assert "/v1/chat/completions?sig=***" in error
    assert "hunter" not in error


@all_clients
def test_tls(serve, connect, private_ca):
    context, ca = private_ca
    url = serve(tls=context).url
    trusting = connect(url, tls=Tls(ca=ca))()
    assert ask(trusting).reply.ok
    assert ask(trusting).reply.ok
    assert ask(connect(url, tls=Tls(verify=False))()).reply.ok
    assert "CERTIFICATE_VERIFY_FAILED" in ask(connect(url)()).reply.error


def test_session_tickets_do_not_look_like_a_close(serve, connect, private_ca):
    server = serve(tls=private_ca[0])
    call = prepare(connect(server.url, tls=Tls(ca=private_ca[1]))())
    until(lambda: server.connections and server.connections[0].version())  # its handshake ends with the tickets
    call.send()
    assert finish(call).reply.ok
    assert len(server.connections) == 1


@all_clients
def test_a_plain_request_through_a_proxy(serve, connect, monkeypatch):
    proxy = serve()
    monkeypatch.setenv("http_proxy", f"http://me:pw@127.0.0.1:{proxy.port}")
    assert ask(connect("llm.test:8000")()).reply.ok
    request = proxy.completions[0]
    assert request.target == "http://llm.test:8000/v1/chat/completions"
    assert (request.headers["host"], request.headers["proxy-authorization"]) == ("llm.test:8000", "Basic bWU6cHc=")


@all_clients
def test_a_proxy_with_no_password(serve, connect, monkeypatch):
    proxy = serve()
    monkeypatch.setenv("http_proxy", proxy.url)
    assert ask(connect("llm.test:8000")()).reply.ok
    assert "proxy-authorization" not in proxy.completions[0].headers


@all_clients
def test_https_through_a_tunnel(serve, connect, private_ca, monkeypatch):
    server, asked = serve(tls=private_ca[0]), []

    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def tunnel():
        with listener.accept()[0] as near, socket.socket() as far:
            far.connect(("127.0.0.1", server.port))
            asked.append(near.recv(65536))
            near.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            threading.Thread(target=pump, args=(far, near), daemon=True).start()
            pump(near, far)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=tunnel, daemon=True).start()
        monkeypatch.setenv("HTTPS_PROXY", f"me:pw@127.0.0.1:{listener.getsockname()[1]}")
        assert ask(connect("https://llm.test", tls=Tls(ca=private_ca[1]))()).reply.ok
    assert asked[0].startswith(b"CONNECT llm.test:443 HTTP/1.1\r\n")
    assert b"Basic bWU6cHc=" in asked[0]
    assert "proxy-authorization" not in server.completions[0].headers


def test_a_proxy_that_refuses_the_tunnel(serve, connect, monkeypatch):
    monkeypatch.setenv("https_proxy", serve().url)
    assert "the proxy refused the tunnel: 404" in ask(connect("https://llm.test")()).reply.error


def stalled(server, session, *writes):
    """Sends a call, and reads nothing until all of the reply has long been written. Gives when it woke, too."""
    stalling = threading.Event()
    server.script = steps(stalling, *(writes or [head() + TOKEN + DONE + END]))
    call = prepare(session)
    call.send()
    stalling.set()
    stall_until_written(server, sum(isinstance(step, bytes) for step in writes) or 1)
    woke = time.monotonic()
    return finish(call).timing, woke


@needs_stamps
@pytest.mark.parametrize("secure", [False, True])
def test_a_token_is_timed_when_it_arrives_however_late_we_look(serve, connect, private_ca, secure):
    server = serve(tls=private_ca[0] if secure else None)
    timing, woke = stalled(server, connect(server.url, tls=Tls(ca=private_ca[1]))())
    assert server.completions[0].written[0] - 1e-4 <= timing.chunk_times[0] < woke
    assert not timing.first_doubtful


@needs_stamps
def test_a_new_connections_first_segment_has_a_stamp():
    """Linux starts to stamp only a while after a socket asks, and stops when the last such socket has closed."""
    clock.KernelClock()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for _ in range(20):
            with socket.create_connection(listener.getsockname()) as receiver, listener.accept()[0] as sender:
                receiver.setsockopt(socket.SOL_SOCKET, clock.SO_TIMESTAMPNS, 1)
                sender.send(b".")
                assert receiver.recvmsg(1, clock.STAMP_SPACE)[1]
            time.sleep(0.01)


@pytest.mark.parametrize("kind", ["recv"])
def test_the_portable_clock_admits_a_late_first_read(serve, connect):
    server = serve()
    timing, woke = stalled(server, connect(server.url)())
    assert timing.chunk_times[0] >= woke
    assert timing.first_doubtful
    assert clock_name(Target()) == "recv"


@needs_stamps
@pytest.mark.parametrize(
    ("writes", "merged"),
    [
        pytest.param([head() + TOKEN, 0.02, TOKEN, 0.04, TOKEN + DONE + END], 2, id="we let them wait"),
        pytest.param([0.02, head() + TOKEN * 3 + DONE + END], 0, id="the server sent them together"),
    ],
)
def test_chunks_that_lost_their_stamps_are_counted(serve, connect, writes, merged):
    server = serve()
    timing, _ = stalled(server, connect(server.url)(), *writes)
    assert (timing.merged_chunks, timing.first_doubtful) == (merged, merged > 0)


@needs_stamps
def test_every_merge_of_a_stream_that_is_always_read_late_is_counted(serve, connect):
    gates = [threading.Event() for _ in range(10)]
    server = serve(steps(head(), *[step for gate in gates for step in (gate, TOKEN, TOKEN, TOKEN)], HANG))
    call = prepare(connect(server.url)(), Turn(messages=TURN.messages))
    call.send()
    for number, gate in enumerate(gates, 1):
        gate.set()
        stall_until_written(server, 1 + 3 * number, then_s=0.02)
        until(lambda tokens=3 * number: call.tokens == tokens)
    call.cut()
    assert call.timing.merged_chunks == 30 - len(set(call.timing.chunk_times)) > native._AUDITED_TOGETHER


@needs_stamps
@pytest.mark.parametrize("step_s", [-3600, -0.002, 3600])
def test_a_step_of_the_wall_clock_moves_no_token(serve, connect, monkeypatch, step_s):
    """The real clock plays the time after the step, so the client starts out with one that is off."""
    server = serve()
    with monkeypatch.context() as before:
        offset = clock._measure_offset()
        before.setattr(clock, "_measure_offset", lambda: offset + step_s)
        before.setattr(clock, "time", lambda: time.time() - step_s)
        session = connect(server.url)()
    timing, woke = stalled(server, session, 0.02, head() + TOKEN + DONE + END)
    assert server.completions[0].written[0] - 1e-4 <= timing.chunk_times[0] < woke


@needs_stamps
def test_a_wall_clock_that_is_not_the_kernels_changes_nothing(serve, connect, monkeypatch):
    monkeypatch.setattr(clock, "time", lambda: time.time() + 86400)
    server = serve()
    timing, woke = stalled(server, connect(server.url)())
    assert server.completions[0].written[0] - 1e-4 <= timing.chunk_times[0] < woke


def test_the_file_limit_is_raised_or_the_reason_given():
    program = """
import resource
from llmload.runner.file_limit import raise_file_limit
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 256))
print(raise_file_limit(200), resource.getrlimit(resource.RLIMIT_NOFILE)[0], raise_file_limit(1 << 40))
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.startswith("None 256 This load needs about 1,099,511,627,776 open files, but the limit is 256")
