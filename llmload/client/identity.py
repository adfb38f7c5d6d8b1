"""Whether a server is still the one that a run began with: the same model, version and cache size."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gevent
import msgspec

from llmload.client.server_info import describe_again
from llmload.model.server import ServerInfo
from llmload.model.settings import Target
from llmload.secrets import redact, redact_echo

_SIZE_TOLERANCE = 0.03  # vLLM sizes its cache by profiling its memory, which moves a little from start to start
_READINGS = 4  # behind a balancer, replicas that differ take turns
_PATIENCE_S = 20.0


class ServerChanged(Exception):
    """The message names what it was and what it is."""


def server_key(settings: dict[str, Any]) -> bytes:
    """Of a cell's stored settings. Cells with the same key are meant to have the same server."""
    target = settings.get("target", {})
    address = [target.get(name) for name in ("host", "model", "headers", "metrics_urls")]
    return msgspec.json.encode([address, settings.get("server"), settings.get("simulator")], order="sorted")


def verify(target: Target, known: ServerInfo) -> bool:
    """False if the server is down. Raises ServerChanged."""
    for _ in range(_READINGS):
        now = None
        with gevent.Timeout(_PATIENCE_S, False), suppress(OSError):
            now = describe_again(target, known)
        if now is None:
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
