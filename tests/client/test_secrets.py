from base64 import b64encode

import pytest

from llmload.client.address import parse_url, remember_target
from llmload.errors import UsageError
from llmload.model.settings import Target
from llmload.secrets import expand, redact, redact_echo, redact_settings, remember_settings, remember_variables


def test_an_expanded_value_is_shown_by_its_name_in_any_spelling(monkeypatch):
    monkeypatch.setenv("TEAM_KEY", 'hunter/2"2')
    assert expand("Key ${TEAM_KEY} costs $5 {user}") == 'Key hunter/2"2 costs $5 {user}'
    assert redact('hunter/2"2, hunter%2F2%222, hunter/2\\"2') == "${TEAM_KEY}, ${TEAM_KEY}, ${TEAM_KEY}"


def test_an_unset_variable_is_refused():
    with pytest.raises(UsageError, match="Export NOT_SET_ANYWHERE"):
        expand("${NOT_SET_ANYWHERE}")


@pytest.mark.parametrize(
    ("key", "text", "shown"),
    [
        ("sk-hunter22", "bad key xsk-hunter22x", "bad key x***x"),
        ("x", "context: the key x.", "context: the key ***."),
        ("1", "127.0.0.1 took 1.5 s", "127.0.0.1 took 1.5 s"),
        ("", "https://me:p@ss@llm.test/v1?sig=abc&v=2 failed", "https://***@llm.test/v1?sig=***&v=*** failed"),
        ("", "me:hunter2@llm.test:8000", "***@llm.test:8000"),
        ("", "--host sets target.host to me:hunter2@llm.test.", "--host sets target.host to ***@llm.test."),
        ("", "http://${USER}:${PASSWORD}@llm.test?key=${KEY}", "http://${USER}:${PASSWORD}@llm.test?key=${KEY}"),
        ("", "serve --api-key abc --max-num-batched-tokens 8", "serve --api-key *** --max-num-batched-tokens 8"),
        ("", "http://me:12/34@llm.test/v1", "http://***@llm.test/v1"),
        ("", "http://llm.test:8000/run/@team/model", "http://llm.test:8000/run/@team/model"),
        ("", "mail me@llm.test, a?b", "mail me@llm.test, a?b"),
    ],
)
def test_redact(monkeypatch, key, text, shown):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    assert redact(text) == shown


@pytest.mark.parametrize("password", ["hun/ter2", "/hunter2", "hunter2/", "hun?ter#2", "h@un/ter2", "a/b/c=="])
@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_password_need_not_be_percent_encoded(scheme, password):
    text = f"{scheme}me:{password}@llm.test:8000/v1"
    assert redact(f"the host is {text}") == f"the host is {scheme}***@llm.test:8000/v1"
    url = parse_url(text)
    assert (str(url), url.basic) == (
        "http://llm.test:8000/v1",
        f"Basic {b64encode(f'me:{password}'.encode()).decode()}",
    )


@pytest.mark.parametrize("text", ["llm.test:8000/a@b", "me:pw@llm.test/@team", "me:pw@llm.test/v1?to=a@b"])
def test_an_at_sign_after_the_host_is_not_a_password(text):
    assert parse_url(text).host == "llm.test"


def test_stored_data_loses_only_credentials(monkeypatch):
    for name, value in {"OPENAI_API_KEY": "16", "MODEL": "org/smol", "TEAM": "blue-team", "HF_TOKEN": "hf_1"}.items():
        monkeypatch.setenv(name, value)
    expand("${MODEL} ${HF_TOKEN}")
    remember_variables("${TEAM}", sent=True)
    kept = ["org/smol", "16", "http://a.test?page=2", 3, None]
    assert redact_echo({"blue-team": ["hf_1", *kept]}) == {"${TEAM}": ["${HF_TOKEN}", *kept]}


def test_settings_lose_their_secrets_and_nothing_else():
    def settings(secret):
        return {
            "target": {
                "host": f"https://{secret}@llm.test",
                "headers": {"X-Api-Key": secret, "Authorization": "Bearer ${KEY}", "X-Session-Key": "{conversation}"},
                "timeouts": {"first_token": "10s"},
                "extra_body": {"max_tokens": "1K", "keyword": "a"},
            },
            "server": {
                "command": ["serve", "--api-key", secret, secret, "--tokenizer", "t", f"--hf-token={secret}"],
                "flags": {"api_key": secret, "max-num-batched-tokens": 8},
                "env": {"HF_TOKEN": secret},
            },
            "plugins": {"mine": {"group_key": "model", "password": secret}},
            "sweep": {"target.headers.Cookie": [secret], "size": [{"target.headers.X-Token": secret}]},
        }

    assert redact_settings(settings("hunter2")) == settings("***")
    remember_settings(settings("hunter2"))
    assert redact("it echoed hunter2") == "it echoed ***"


def test_a_key_that_yaml_read_as_a_number():
    assert redact_settings({"server": {"flags": {"api-key": 123456}}}) == {"server": {"flags": {"api-key": "***"}}}


def test_parsing_remembers_nothing_and_one_call_remembers_a_target(monkeypatch):
    monkeypatch.setenv("TENANT", "mark-tenant")
    target = Target(
        host="http://me:mark%2Dword@llm.test?key=mark-query",
        headers={"X-Api-Key": "mark-header"},
        extra_body={"user": ["${TENANT}"]},
    )
    echo = "mark-word mark-query mark-header mark-tenant"
    parse_url(target.host)
    assert redact(echo) == echo
    remember_target(target)
    assert redact_echo(echo) == "*** *** *** ${TENANT}"
