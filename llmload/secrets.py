"""Keeps keys and passwords out of everything that is shown or stored."""

import json
import os
import re
from typing import Any
from urllib.parse import quote

from llmload.errors import UsageError

_MASK = "***"
_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_ONLY_REFERENCES = re.compile(rf"(\w+ )?(:?{_REFERENCE.pattern})+")
_SECRET_NAME = re.compile(r"(?i)auth|cookie|credential|passw|secret|signature|key(?![a-z])|token$")
_FREE_FORM = re.compile(r"(^|\.)(headers|env|flags|extra_body|plugins)\.")
_URL_PASSWORD = re.compile(r"(?<=://)[^\s/\"']+(?=@)|^[^\s/@:]+:[^\s/]+(?=@)")
_QUERY_VALUE = re.compile(r"([?&][\w.%-]+=)([^\s&#\"']+)")
_SECRET_FLAG = re.compile(r"(--[\w-]*(?:key|token|password|secret)[= ]+)(\S+)")
_SHORT = 8

_known: dict[str, str] = {}  # a secret, and what is shown in its place


def api_key() -> str:
    return os.environ.get("OPENAI_API_KEY", "").strip()


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def remember(secret: str, shown: str = _MASK) -> None:
    """From now on `redact` hides it, also in the spellings in which a server may echo it."""
    if secret := secret.strip():
        for spelling in (secret, quote(secret, safe=""), json.dumps(secret)[1:-1], re.sub(r"^\w+ +", "", secret)):
            _known.setdefault(spelling, shown)


def expand(text: str) -> str:
    def value_of(reference: re.Match[str]) -> str:
        value = os.environ.get(reference[1])
        if value is None:
            raise UsageError(
                f"The scenario uses {reference[0]}, which is not set. Export {reference[1]} and run again."
            )
        remember(value, reference[0])
        return value

    return _REFERENCE.sub(value_of, text)


def redact(text: str) -> str:
    remember(api_key())
    # A short value, such as the customary key "x", would otherwise be found inside other words.
    patterns = [
        re.escape(secret) if len(secret) >= _SHORT else rf"(?<![\w.]){re.escape(secret)}(?!\w|\.\w)"
        for secret in sorted(_known, key=len, reverse=True)
        if secret in text
    ]
    if patterns:
        text = re.sub("|".join(patterns), lambda found: _known[found[0]], text)
    return _redact_by_shape(text)


def redact_settings(plain: dict[str, Any]) -> dict[str, Any]:
    """A copy that is safe to store. `${NAME}` stays as it is."""
    return {key: _redact_setting(str(key), value) for key, value in plain.items()}


def _redact_setting(path: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redact_setting(f"{path}.{key}", item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        flags = [f"{path}.flags.{item}" if str(item).startswith("--") else path for item in value]
        return [_redact_setting(before, item) for before, item in zip([path, *flags], value, strict=False)]
    if not isinstance(value, str):
        return value
    if _FREE_FORM.search(path) and is_secret_name(path.rpartition(".")[2]) and not value.startswith("--"):
        if _mask(value) == _MASK:
            remember(value)
        return _mask(value)
    return _redact_by_shape(value.replace(api_key(), _MASK) if len(api_key()) >= _SHORT else value)


def _redact_by_shape(text: str) -> str:
    text = _URL_PASSWORD.sub(lambda found: _mask(found[0]), text)
    for pattern in (_QUERY_VALUE, _SECRET_FLAG):
        text = pattern.sub(lambda found: found[1] + _mask(found[2]), text)
    return text


def _mask(value: str) -> str:
    return value if _ONLY_REFERENCES.fullmatch(value) else _MASK
