"""Reads a model's config.json from a path or from the Hugging Face hub."""

import json
import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from llmload.errors import UsageError
from llmload.secrets import redact

Config = dict[str, Any]

_LARGEST_BYTES = 16 * 2**20
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def read_config(model: str) -> Config:
    """The keys of a multimodal model's `text_config` are lifted to the top, and null ones are left out."""
    path = Path(model).expanduser()
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        folder, name = (path, "config.json") if path.is_dir() else (path.parent, path.name)
        read = partial(_from_folder, folder)
    elif _HUB_NAME.fullmatch(model) and path.suffix != ".json":
        read, name = partial(_from_hub, model), "config.json"
    else:
        raise UsageError(
            f"{model}: no such file or folder; give a config.json, its folder, or a hub name (owner/model)"
        )
    if (data := read(name)) is None:
        raise UsageError(f"{model}: no {name} found; check the path or the hub name")
    outer = _decode(data, f"{model}: {name}")
    inner = outer["text_config"] if isinstance(outer.get("text_config"), dict) else {}
    config = {key: value for key, value in (*outer.items(), *inner.items()) if value is not None}
    # ModelOpt checkpoints may say that they are quantised only in a file of their own.
    if not config.get("quantization_config") and (data := read("hf_quant_config.json")):
        config["quantization_config"] = _decode(data, f"{model}: hf_quant_config.json").get("quantization")
    return config


def _decode(data: bytes, where: str) -> Config:
    try:
        return msgspec.json.decode(data.decode(json.detect_encoding(data)), type=Config)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"{where} is not a model's config.json ({error})") from None


def _from_folder(folder: Path, name: str) -> bytes | None:
    try:
        with (folder / name).open("rb") as file:
            return file.read(_LARGEST_BYTES)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UsageError(f"{folder / name}: {error.strerror}") from None


def _from_hub(model: str, name: str) -> bytes | None:
    import requests

    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    token = os.environ.get("HF_TOKEN", "").strip()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        reply = requests.get(f"{hub}/{model}/resolve/main/{name}", headers=headers, timeout=30)
    except (OSError, ValueError) as error:  # its text can hold the token
        cause = type(error).__name__
    else:
        if reply.ok or reply.status_code == 404:
            return reply.content if reply.ok else None
        cause = f"HTTP {reply.status_code}"
    raise UsageError(
        f"{model} is not a local path, and {redact(hub)} did not give its {name} ({cause}). "
        "Check the name, set HF_TOKEN for a gated model, or give the path of a config.json"
    )
