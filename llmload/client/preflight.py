"""Learns about a server before the load starts, and refuses to start on one that can't be tested."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from llmload.client.address import api_url, completions_url
from llmload.client.body import flatten
from llmload.client.fetch import fetch, fetch_json, metrics_urls
from llmload.client.probe import HELLO, VLLM_FIELDS, Answer, Prober
from llmload.client.route import Route
from llmload.client.server import Preflight, ServerInfo, Template, ToolMode
from llmload.client.tokenizer import Tokenizer, find_tokenizer
from llmload.client.transcript import error_message, excerpt
from llmload.client.turn import Turn
from llmload.client.vocabulary import measure_vocabulary
from llmload.errors import UsageError
from llmload.scenario.settings import Target

_KEY_ADVICE = "Set OPENAI_API_KEY to a key that it accepts, or send one with target.headers."


class _Model(Struct):
    id: str
    owned_by: Any = None
    root: str | None = None
    parent: str | None = None  # set for a LoRA adapter
    max_model_len: int | None = None


class _Models(Struct):
    data: list[_Model]


def preflight(target: Target, models: Sequence[str] = (), tools: bool = False) -> Preflight:
    """`models` are those that workloads name; `tools` says that some turn will have tools."""
    listed, unlisted_because = _list_models(target)
    model = _choose_model(target, models, listed, unlisted_because)
    prober = Prober(target, model)
    answer = prober.negotiate()
    _refuse_if_hopeless(target, model, answer)
    works = answer.problem is None
    accepts = prober.accepts
    if answer.status != 200:
        accepts = VLLM_FIELDS if any(entry.owned_by == "vllm" for entry in listed) else frozenset({"include_usage"})
    tool_mode: ToolMode = "parsed"
    if tools:
        tool_mode = prober.tool_mode() if works else "text"
        accepts |= {"tools"} if tool_mode == "parsed" else set()
    tokenizer = find_tokenizer(target, model)
    vocabulary, system_role = measure_vocabulary(tokenizer, prober)
    tokenized = tokenizer.count(HELLO, Template()) if tokenizer and answer.input_tokens else None
    server = _describe(target, model, models, listed, _read_metrics(target), tokenizer)
    gaps = {
        f"A trial request failed ({answer.problem}), so what the server accepts is a guess.": not works,
        "The server reports no usage, so token counts are estimates.": works and not answer.input_tokens,
        "The server takes neither ignore_eos nor min_tokens, so replies may be shorter than asked.": works
        and not accepts & {"ignore_eos", "min_tokens"},
        "Tokens could not be counted beforehand, so prompt lengths take a word for a token. "
        "Set target.tokenize_url or target.tokenizer for exact ones.": not vocabulary.exact,
        f"/tokenize counts {tokenized} tokens for a prompt that the server counts as {answer.input_tokens}, "
        "so prompt lengths may be off by the difference.": tokenized not in (None, answer.input_tokens),
        "The server does not tell its context length, so a scenario that is too long for it is not caught "
        "beforehand. Set target.context_tokens.": server.context_tokens is None,
        "The chat template has no system role, so system prompts start the first user message.": not system_role,
    }
    return Preflight(
        server=server,
        vocabulary=vocabulary,
        accepts=accepts,
        gaps=tuple(sentence for sentence, applies in gaps.items() if applies),
        template=Template(tools=tool_mode, system_role=system_role),
        keeps_connections=prober.keeps_connections,
        tokenizer=tokenizer.kind if tokenizer else None,
    )


def count_tokens(target: Target, preflight: Preflight, turn: Turn) -> int | None:
    """The turn's input length, template included, or None if nothing can count it."""
    if preflight.tokenizer is None:
        return None
    tokenizer = Tokenizer(target, preflight.server.model, preflight.tokenizer)
    if tokenizer.kind != "local" or target.endpoint == "completions":
        return tokenizer.count(turn, preflight.template)
    vocabulary, roles = preflight.vocabulary, [message["role"] for message in turn.messages]
    template = vocabulary.system_overhead if "system" in roles else vocabulary.user_overhead
    text = len(tokenizer.ids(flatten(turn)) or ()) - len(tokenizer.ids("") or ())
    return text + template + roles.count("assistant") * vocabulary.exchange_overhead


def reset_cache(target: Target) -> str | None:
    """Empties the prefix cache and the RAM tier behind it, or says why it could not."""
    try:
        status, body = fetch(target, "/reset_prefix_cache?reset_external=true", json={}, timeout_s=30)
    except OSError as error:
        return f"The prefix cache was not reset: {excerpt(str(error))}."
    if status in (404, 405):
        return "The prefix cache was not reset: vLLM has /reset_prefix_cache only with VLLM_SERVER_DEV_MODE=1."
    if status != 200:
        return f"The prefix cache was not reset: HTTP {status}: {excerpt(error_message(body))}."
    if re.search(rb'"success":\s*false', body):
        return "The prefix cache was not wholly reset: the server declined, as it does while requests hold blocks."
    return None


def _list_models(target: Target) -> tuple[list[_Model], str]:
    """The first contact, and so where an unreachable server shows."""
    import ssl  # see address.py

    url = api_url(target).below("models")
    route = Route(api_url(target))
    try:
        route.dial(target.timeouts.connect).close()
    except OSError as error:
        raise UsageError(
            f"Can't connect to {route}: {excerpt(str(error))}. Check the host, and that the server is up."
        ) from None
    try:
        status, body = fetch(target, url)
    except ssl.SSLCertVerificationError as error:
        raise UsageError(
            f"The certificate of {route} is not trusted: {excerpt(error.verify_message)}. "
            "Name your CA's file in target.tls.ca, or set target.tls.verify to false."
        ) from None
    except ssl.SSLError as error:
        raise UsageError(f"TLS with {route} failed: {error.reason}. If it speaks plain HTTP, write http://.") from None
    except OSError as error:
        return [], f"{url} failed: {excerpt(str(error))}. Check the host, and whether it needs https://."
    if status in (401, 403):
        return [], f"{url} answered HTTP {status}. {_KEY_ADVICE}"
    try:
        return msgspec.json.decode(body, type=_Models).data, f"{url} lists none."
    except (ValueError, RecursionError):
        return [], f"{url} gave no list (HTTP {status}). Check the host's path."


def _choose_model(target: Target, wanted: Sequence[str], listed: list[_Model], unlisted_because: str) -> str:
    names = [entry.id for entry in listed]
    known = ", ".join(names[:20]) + (f" and {len(names) - 20} more" if len(names) > 20 else "")
    for name in filter(None, [target.model, *wanted]):
        if names and name not in names:
            raise UsageError(f"The server has no model {name!r}. It has: {known}. Name one of those.")
    bases = [entry for entry in listed if not entry.parent]
    if target.model:
        return target.model
    if len({entry.root or entry.id for entry in bases}) == 1:  # aliases share a root
        return bases[0].id
    if wanted:
        return wanted[0]
    if names:
        raise UsageError(f"The server has several models: {known}. Choose one with --set target.model=NAME.")
    raise UsageError(f"Can't tell which model to test. {unlisted_because} Or name it with --set target.model=NAME.")


def _refuse_if_hopeless(target: Target, model: str, answer: Answer) -> None:
    """A server that is overloaded or failing is still tested: the run is there to show that."""
    status = answer.status or 0
    if status in (401, 403):
        advice = _KEY_ADVICE
    elif status == 407:
        advice = "Put the proxy's user and password in its URL."
    elif status in (404, 405):
        advice = f"Check the host's path, target.endpoint, and that the model is called {model!r}."
    elif answer.refused:
        advice = "Check target.extra_body. A model with no chat template needs target.endpoint: completions."
    elif 300 <= status < 400:
        advice = "Redirects are not followed: give the final address as the host."
    else:
        return
    raise UsageError(f"{completions_url(target)} refused a trial request ({answer.problem}). {advice}")


def _read_metrics(target: Target) -> str:
    try:
        status, body = fetch(target, metrics_urls(target)[0])
    except OSError:
        return ""
    return body.decode(errors="replace") if status == 200 else ""


def _describe(
    target: Target, model: str, wanted: Sequence[str], listed: list[_Model], metrics: str, tokenizer: Tokenizer | None
) -> ServerInfo:
    about = fetch_json(target, "/version")
    version = about.get("version")
    used = {model, *wanted}
    used |= {entry.parent for entry in listed if entry.id in used and entry.parent}
    contexts = [target.context_tokens, *(entry.max_model_len for entry in listed if entry.id in used)]
    if tokenizer and tokenizer.kind == "llama.cpp":
        properties = fetch_json(target, "/props")
        version = version or properties.get("build_info")
        contexts.append(properties.get("default_generation_settings", {}).get("n_ctx"))
    labels = re.search(r"^vllm:cache_config_info\{(.*)\}", metrics, re.MULTILINE)
    return ServerInfo(
        model=model,
        models=tuple(entry.id for entry in listed),
        version=str(version) if version else None,
        context_tokens=min(filter(None, contexts), default=None),
        cache=dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels[1])) if labels else {},
        simulated=about.get("simulated") is True,
    )
