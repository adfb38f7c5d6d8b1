import contextlib
import os
import ssl

import pytest
import trustme
from scripted_server import ScriptedServer

from llmload import secrets
from llmload.client import fetch


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in ("OPENAI_API_KEY", "LLMLOAD_CLOCK"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(secrets, "_known", {})
    monkeypatch.setattr(secrets, "_credentials", set())


@pytest.fixture(autouse=True)
def no_pauses_between_retries(monkeypatch):
    monkeypatch.setattr(fetch, "_PAUSES_S", (0,) * len(fetch._PAUSES_S))


@pytest.fixture
def serve():
    with contextlib.ExitStack() as servers:
        yield lambda *args, **options: servers.enter_context(ScriptedServer(*args, **options))


@pytest.fixture(scope="session")
def private_ca(tmp_path_factory):
    """A server's TLS context, and the file of the CA that signed it."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "llm.test").configure_cert(context)
    file = tmp_path_factory.mktemp("ca") / "ca.pem"
    authority.cert_pem.write_to_path(file)
    return context, str(file)
