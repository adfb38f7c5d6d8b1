"""Whether a server is still the one that a run began with: the same model, version and cache size."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gevent
import msgspec

from llmload.client.address import api_url
from llmload.client.fetch import fetch, fetch_json, metrics_urls
from llmload.model.server import ServerInfo
from llmload.model.settings import Target
from llmload.secrets import redact, redact_echo

_SIZE_TOLERANCE = 0.03  # vLLM sizes its cache by profiling its memory, which moves a little from start to start
_READINGS = 4  # behind a balancer, replicas that differ take turns
_PATIENCE_S = 20.0


class ServerChanged(Exception):
    """The message names what it was and what it is."""


class _Model(msgspec.Struct):
    id: str


class _Models(msgspec.Struct):
    data: list[_Model]


def server_key(settings: dict[str, Any]) -> bytes:
    """Of a cell's stored settings. Cells with the same key are meant to have the same server."""
    target = settings.get("target", {})
    address = [target.get(name) for name in ("host", "model", "headers", "metrics_urls")]
    return msgspec.json.encode([address, settings.get("server"), settings.get("simulator")], order="sorted")


def verify(target: Target, known: ServerInfo) -> bool:
    """False if the server is down. Raises ServerChanged."""
    for _ in range(_READINGS):
        if (now := _read(target, known)) is None:
            return False
        if not (changes := list(differences(known, now))):
            return True
    raise ServerChanged(redact("; ".join(changes)))


def differences(old: ServerInfo, new: ServerInfo) -> Iterator[str]:
    """What either side could not read is no difference."""
    if old.model in old.models and new.models and old.model not in new.models:
        yield f"its model was {old.model} and is now {', '.join(new.models[:5])}"
    if old.version and new.version and redact_echo(old.version) != new.version:
        yield f"its version was {old.version} and is now {new.version}"
    old_sizes, new_sizes = _sizes(old.cache), _sizes(new.cache)
    for (name, unit), before in old_sizes.items():
        after = new_sizes.get((name, unit), before)
        if not math.isclose(before, after, rel_tol=_SIZE_TOLERANCE):
            yield f"its {name} held {before:,.12g} {unit} and now holds {after:,.12g}"


def _sizes(labels: dict[str, str]) -> dict[tuple[str, str], float]:
    def number(label: str) -> float:
        text = labels.get(label, "")
        return float(text) if re.fullmatch(r"\d+(\.\d+)?", text) else 0.0

    sizes = {
        ("KV cache", "tokens"): number("kv_cache_size_tokens") or number("num_gpu_blocks") * number("block_size"),
        ("RAM cache", "blocks"): number("num_cpu_blocks"),
        ("RAM cache", "GiB"): number("kv_offloading_size"),
    }
    # vLLM writes None for a tier that it does not have.
    told = {("RAM cache", "GiB")} if labels.get("kv_offloading_size") == "None" else set()
    return {key: size for key, size in sizes.items() if size or key in told}


def _read(target: Target, known: ServerInfo) -> ServerInfo | None:
    """Asks only for what the server told before."""
    with gevent.Timeout(_PATIENCE_S, False), suppress(OSError):
        status, body = fetch(target, api_url(target).below("models"))
        if status >= 500:
            return None
        models: tuple[str, ...] = ()
        with suppress(ValueError, RecursionError):
            models = tuple(redact_echo(model.id) for model in msgspec.json.decode(body, type=_Models).data)
        version = _version(target) if known.version else None
        return ServerInfo(
            model=known.model, models=models, version=version, cache=_cache(target) if known.cache else {}
        )
    return None


def _version(target: Target) -> str | None:
    version = fetch_json(target, "/version").get("version") or fetch_json(target, "/props").get("build_info")
    return redact_echo(str(version)) if version else None


def _cache(target: Target) -> dict[str, str]:
    with suppress(OSError):
        metrics = fetch(target, metrics_urls(target)[0]).body.decode(errors="replace")
        if labels := re.search(r"^vllm:cache_config_info\{(.*)\}", metrics, re.MULTILINE):
            return dict(re.findall(r'(\w+)="([^"]*)"', labels[1]))
    return {}
