"""Whatever can count tokens without generating any: vLLM's /tokenize, llama.cpp's, or a local tokenizer."""

import functools
from pathlib import Path
from typing import Any

from llmload import secrets
from llmload.client.address import parse_url, root_url
from llmload.client.body import fit_to_template
from llmload.client.fetch import fetch_json
from llmload.errors import UsageError
from llmload.model.protocol import Protocol
from llmload.model.server import TokenizerKind
from llmload.model.settings import Target
from llmload.model.turn import Turn

_TEMPLATE_FIELDS = ("chat_template", "chat_template_kwargs", "add_generation_prompt", "add_special_tokens")


class Tokenizer:
    def __init__(self, target: Target, protocol: Protocol, model: str, kind: TokenizerKind) -> None:
        self.kind = kind
        self._target, self._protocol, self._model = target, protocol, model
        url = parse_url(target.tokenize_url) if target.tokenize_url else root_url(target)
        self._url = url if url.path.strip("/") and target.tokenize_url else url.below("tokenize")

    def ids(self, text: str) -> list[int] | None:
        """As a prompt with no template, so perhaps after a begin-of-text token."""
        if self.kind == "local":
            return list(_load(self._target.tokenizer).encode(text).ids)
        return self._ask({"prompt": text} if self.kind == "vllm" else {"content": text, "add_special": True})

    def count(self, turn: Turn, options: frozenset[str] = frozenset()) -> int | None:
        """With the chat template, which only the server knows."""
        ids = None
        if not self._protocol.takes_messages:
            ids = self.ids(turn.as_text())
        elif tokenize_body := self._protocol.tokenize_body:
            fields = tokenize_body(fit_to_template(turn, options), options)
            extra = self._target.extra_body | turn.extra_body
            fields |= {name: extra[name] for name in _TEMPLATE_FIELDS if name in extra}
            if self.kind == "vllm":
                ids = self._ask(fields)
            elif self.kind == "llama.cpp":
                text = fetch_json(self._target, "/apply-template", json=fields).get("prompt")
                ids = self.ids(text) if text else None
        return len(ids) if ids else None

    def _ask(self, fields: dict[str, Any]) -> list[int] | None:
        patience_s = 5 + len(str(fields)) / 20_000
        answer = fetch_json(self._target, self._url, json={"model": self._model} | fields, timeout_s=patience_s)
        ids, count = answer.get("tokens"), answer.get("count")
        if ids and isinstance(ids, list):
            return ids
        return [0] * count if isinstance(count, int) and 0 < count < 1 << 24 else None


def find_tokenizer(target: Target, protocol: Protocol, model: str) -> Tokenizer | None:
    kinds: list[TokenizerKind] = ["vllm", "llama.cpp", "local"] if target.tokenizer else ["vllm", "llama.cpp"]
    return next((found for kind in kinds if (found := Tokenizer(target, protocol, model, kind)).ids("The end")), None)


@functools.cache
def _load(name: str) -> Any:
    try:
        import tokenizers
    except ImportError:
        raise UsageError("target.tokenizer needs the tokenizers package: pip install 'llmload[tokenizer]'.") from None
    path = Path(secrets.expand(name)).expanduser()
    file = path / "tokenizer.json" if path.is_dir() else path
    try:
        if path.exists() or path.is_absolute() or path.suffix == ".json":
            tokenizer = tokenizers.Tokenizer.from_file(str(file))
        else:
            tokenizer = tokenizers.Tokenizer.from_pretrained(secrets.expand(name))
        return tokenizer.compile()
    except Exception as error:  # it raises nothing narrower
        raise UsageError(
            f"target.tokenizer: can't load {name} ({secrets.redact(str(error))}). "
            "Name a tokenizer.json, its folder, or a Hugging Face model."
        ) from None
