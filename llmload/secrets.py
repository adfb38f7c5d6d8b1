"""Keeps keys and passwords out of everything that is shown or stored.

`redact` hides OPENAI_API_KEY, whatever has the shape of a secret, and what this process was told to `remember`.
"""

import json
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast
from urllib.parse import quote

from llmload.errors import UsageError

T = TypeVar("T")

_MASK = "***"
_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_ONLY_REFERENCES = re.compile(rf"((Bearer|Basic|Token) )?([:/-]?({_REFERENCE.pattern}|{{user}}|{{conversation}}))+")
_SECRET_NAME = re.compile(r"(?i)auth|cookie|credential|passw|secret|signature|key(?![a-z])|token$")
_FREE_FORM = re.compile(r"\.(headers|env|flags|extra_body)\.")
_ALWAYS_SECRET = re.compile(r"(?i)passw|secret|api.?key|^((access|auth|bearer).)?token$")
_NOT_A_PORT = r"(?!\d+/(?:[^\s@]*/)?@)"  # as in host:8000/models/@team
_URL_PASSWORD = re.compile(
    rf"(?<=://)[^\s/:\"'\[]*:{_NOT_A_PORT}[^\s\"']+(?=@)"
    r"|(?<=://)[^\s/\"']+(?=@)"
    rf"|(?<![^\s'\"=])[\w${{}}.%-]+:(?!//){_NOT_A_PORT}\S+(?=@\w)"
)
_QUERY_VALUE = re.compile(r"([?&][\w.%-]+=)([^\s&#\"']+)")
_SECRET_FLAG = re.compile(r"(--[\w-]{0,40}(?:key|token|password|secret)[= ]+)(\S+)")
_SCHEME = re.compile(r"(?i)^(bearer|basic|token) +")
_SHORT = 8

_known: dict[str, str] = {}  # a secret, and what is shown in its place
_credentials: set[str] = set()  # those of them that are more than a setting taken from the environment


def api_key() -> str:
    return os.environ.get("OPENAI_API_KEY", "").strip()


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def remember(secret: str, shown: str = _MASK, *, credential: bool = True) -> None:
    """From now on `redact` hides it, also in the spellings in which a server may echo it."""
    if secret := secret.strip():
        for spelling in (secret, quote(secret, safe=""), json.dumps(secret)[1:-1], _SCHEME.sub("", secret)):
            _known.setdefault(spelling, shown)
            if credential and not (len(spelling) < _SHORT and spelling.isdecimal()):
                _credentials.add(spelling)


def remember_variables(text: str, *, sent: bool = False) -> None:
    """The value of each `${NAME}`. In what is `sent` as part of a request, any of them may be a credential."""
    for name in _REFERENCE.findall(text):
        remember(os.environ.get(name, ""), f"${{{name}}}", credential=sent or is_secret_name(name))


def remember_settings(plain: dict[str, Any]) -> None:
    """The values that `redact_settings` masks for their key's name."""
    _redact_setting(plain, "", remember)


def substitute(text: str) -> str:
    """With the value of each `${NAME}`. Unlike `expand`, it remembers nothing."""
    for name in _REFERENCE.findall(text):
        if name not in os.environ:
            raise UsageError(f"The scenario uses ${{{name}}}, which is not set. Export {name} and run again.")
    return _REFERENCE.sub(lambda reference: os.environ[reference[1]], text)


def expand(text: str) -> str:
    """With the value of each `${NAME}`, which `redact` from now on shows by that name."""
    remember_variables(text)
    return substitute(text)


def redact(text: str) -> str:
    remember(api_key())
    return _redact_by_shape(_hide(text, [secret for secret in _known if secret in text]))


def redact_echo(data: T) -> T:
    """For a server's text, or lists and mappings of it, that is stored as data: only credentials are hidden.

    So a model that was named by `${MODEL}` keeps its name, and a reply keeps the addresses in it.
    """
    if (key := api_key()) not in _known:
        remember(key)
    return cast(T, _hide_credentials(data)) if _credentials else data


def _hide_credentials(data: Any) -> Any:
    if isinstance(data, str):
        return _hide(data, [secret for secret in _credentials if secret in data])
    if isinstance(data, dict):
        return {_hide_credentials(key): _hide_credentials(value) for key, value in data.items()}
    return [_hide_credentials(item) for item in data] if isinstance(data, list) else data


def _hide(text: str, secrets: list[str]) -> str:
    if not secrets:
        return text
    # A short value, such as the customary key "x", would otherwise be found inside other words.
    patterns = [
        re.escape(secret) if len(secret) >= _SHORT else rf"(?<![\w.]){re.escape(secret)}(?!\w|\.\w)"
        for secret in sorted(secrets, key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), lambda found: _known.get(found[0], _MASK), text)


def redact_settings(plain: dict[str, Any]) -> dict[str, Any]:
    """A copy that is safe to store. `${NAME}` stays as it is."""
    return dict(_redact_setting(plain, "", lambda secret: None))


def _redact_setting(value: Any, path: str, on_secret: Callable[[str], None]) -> Any:
    """`on_secret` gets each value that is masked for the name at the end of its dotted path."""
    if isinstance(value, dict):
        return {key: _redact_setting(item, f"{path}.{key}", on_secret) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items, owner = [], path
        for item in value:
            is_flag = str(item).startswith("--")
            items.append(_redact_setting(item, path if is_flag else owner, on_secret))
            if is_flag:  # in a command, the words after a flag are its values
                owner = path if "=" in str(item) else f"{path}.flags.{item}"
        return items
    secret_name = _SECRET_NAME if _FREE_FORM.search(path) else _ALWAYS_SECRET
    if secret_name.search(path.rpartition(".")[2]) and type(value) in (str, int) and _mask(str(value)) == _MASK:
        on_secret(str(value))
        return _MASK
    if not isinstance(value, str):
        return value
    return _redact_by_shape(value.replace(api_key(), _MASK) if len(api_key()) >= _SHORT else value)


def _redact_by_shape(text: str) -> str:
    text = _URL_PASSWORD.sub(lambda found: _mask(found[0]), text)
    for pattern in (_QUERY_VALUE, _SECRET_FLAG):
        text = pattern.sub(lambda found: found[1] + _mask(found[2]), text)
    return text


def _mask(value: str) -> str:
    return value if _ONLY_REFERENCES.fullmatch(value) else _MASK
