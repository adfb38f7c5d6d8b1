import socket
import subprocess
import sys

import pytest
from llmload_plugins.protocols import CHAT
from scripted_server import CLOSE, head, steps, whole

from llmload.client.address import endpoint_url, parse_url, proxy_for, root_url
from llmload.client.fetch import fetch, metrics_urls
from llmload.client.preflight import preflight
from llmload.errors import UsageError
from llmload.model.settings import Target


@pytest.mark.parametrize(
    ("host", "completions", "root"),
    [
        ("localhost:8000", "http://localhost:8000/v1/chat/completions", ""),
        (" HTTP://LocalHost:8000/ ", "http://localhost:8000/v1/chat/completions", ""),
        ("localhost:8000/v1/", "http://localhost:8000/v1/chat/completions", ""),
        ("localhost:8000/v1/chat/completions", "http://localhost:8000/v1/chat/completions", ""),
        ("localhost:8000/v1/completions", "http://localhost:8000/v1/chat/completions", ""),
        ("https://llm.test:443/team a", "https://llm.test/team%20a/v1/chat/completions", "/team%20a"),
        ("https://llm.test/team/v1", "https://llm.test/team/v1/chat/completions", "/team"),
        ("https://llm.test/x/chat/completions?v=2", "https://llm.test/x/chat/completions?v=2", "/x"),
        ("[::1]:8000", "http://[::1]:8000/v1/chat/completions", ""),
    ],
)
def test_ways_to_write_a_host(host, completions, root):
    url = endpoint_url(Target(host=host), CHAT)
    assert (url.origin + url.resource, root_url(Target(host=host)).path) == (completions, root)


@pytest.mark.parametrize("host", ["ftp://llm.test", "http://", "llm.test:port", "::1", "llm test", "http://[::1"])
def test_what_is_not_a_host(host):
    with pytest.raises(UsageError, match="is not an HTTP address"):
        parse_url(host)


def test_a_gateway_with_a_prefix_and_a_password(serve):
    server = serve(prefix="/team")
    assert preflight(Target(host=server.url.replace("//", "//me:p%40ss@") + "/v1/"), protocol=CHAT).tokenizer == "vllm"
    assert {request.headers["authorization"] for request in server.requests} == {"Basic bWU6cEBzcw=="}


def test_localhost_reaches_a_server_that_has_only_ipv4(serve):
    assert fetch(Target(host=f"localhost:{serve().port}"), "/health").status == 200


def test_ipv6(serve):
    try:
        server = serve(host="::1")
    except OSError:
        pytest.skip("no IPv6 loopback")
    assert fetch(Target(host=server.url), "/health").status == 200
    assert server.requests[0].headers["host"] == f"[::1]:{server.port}"


@pytest.mark.parametrize(
    ("url", "no_proxy", "proxied"),
    [
        ("llm.test", "", True),
        ("llm.test", "*", False),
        ("a.llm.test", "other.test, LLM.test", False),
        ("a.llm.test", ".llm.test", False),
        ("allm.test", "llm.test", True),
        ("llm.test:8000", "llm.test:8000", False),
        ("llm.test:8001", "llm.test:8000", True),
        ("192.0.2.7", "192.0.2.0/24", False),
        ("198.51.100.7", "192.0.2.0/24", True),
        ("localhost", "", False),
        ("127.0.0.1", "", False),
        ("[::1]", "", False),
    ],
)
def test_no_proxy(monkeypatch, url, no_proxy, proxied):
    monkeypatch.setenv("ALL_PROXY", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert (proxy_for(parse_url(url)) is not None) == proxied


def test_a_socks_proxy_is_refused_rather_than_passed_by(monkeypatch):
    monkeypatch.setenv("all_proxy", "socks5://me:hunter2@proxy.test")
    with pytest.raises(UsageError, match=r"socks5://\*\*\*@proxy.test is not an http:// proxy"):
        proxy_for(parse_url("llm.test"))


def test_metrics_urls():
    assert metrics_urls(Target(host="llm.test")) == ["/metrics"]
    target = Target(metrics_urls=("a.test:9/", "http://b.test/stats"))
    assert metrics_urls(target) == ["a.test:9/metrics", "http://b.test/stats"]


def test_a_redirect_is_followed_only_within_the_origin(serve):
    other = serve()
    redirects = {"/near": "/health", "/far": f"{other.url}/health"}
    server = serve(routes={path: steps(whole(307, b"", {"location": to})) for path, to in redirects.items()})
    assert [fetch(Target(host=server.url), path).status for path in redirects] == [200, 307]
    assert not other.requests


@pytest.mark.parametrize("answer", [b"", b"nonsense\r\n\r\n", whole(200, b"whole")[:-2], head() + b"5\r\nab"])
def test_a_broken_answer_is_an_os_error(serve, answer):
    with pytest.raises(OSError):
        fetch(Target(host=serve(routes={"/x": steps(answer, CLOSE)}).url), "/x")


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(TimeoutError):
        fetch(Target(host=f"127.0.0.1:{mute.getsockname()[1]}"), "/x", timeout_s=0.05)


def test_what_may_be_imported_before_gevents_patch_leaves_ssl_alone():
    modules = "llmload.client.preflight, llmload_plugins.protocols"
    program = f"import sys, {modules}; print({{'ssl', 'gevent', 'openai'}} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"
