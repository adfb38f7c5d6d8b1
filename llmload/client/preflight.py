"""Learns about a server before the load starts, and refuses to start on one that can't be tested."""

import re
from collections.abc import Iterator, Sequence

from llmload.client.address import completions_url
from llmload.client.body import flatten
from llmload.client.fetch import fetch_json, fetch_patiently, metrics_urls
from llmload.client.models import (
    KEY_ADVICE,
    NO_SUCH_MODEL,
    Model,
    choose_model,
    list_models,
    refuse_if_not_served,
    stand_in,
)
from llmload.client.probe import HELLO, VLLM_FIELDS, Answer, Prober
from llmload.client.tokenizer import Tokenizer, find_tokenizer
from llmload.client.transcript import error_message, excerpt
from llmload.client.vocabulary import measure_vocabulary
from llmload.errors import UsageError
from llmload.model.protocol import Protocol
from llmload.model.server import Preflight, ServerInfo, Template, ToolMode
from llmload.model.settings import Target
from llmload.model.turn import Turn
from llmload.secrets import redact_echo


def preflight(
    target: Target, models: Sequence[str] = (), tools: bool = False, *, protocol: Protocol | None = None
) -> Preflight:
    """`models` are those that workloads name; `tools` says that some turn will have tools."""
    listed, unlisted_because = list_models(target)
    model = choose_model(target, models, listed, unlisted_because)
    prober = Prober(target, model)
    answer = prober.negotiate()
    _refuse_if_hopeless(target, model, answer, listed)
    works = answer.problem is None
    answers = {model: answer}
    for name in models:
        if name not in answers and (works or name not in listed):
            answers[name] = prober.ask_model(name)
            _refuse_if_hopeless(target, name, answers[name], listed)
    forced = prober.force_length() if works else answer
    accepts = prober.accepts
    if answer.status != 200:
        is_vllm = any(entry.owned_by == "vllm" for entry in listed.values())
        accepts = VLLM_FIELDS if is_vllm else frozenset({"include_usage"})
    tool_mode: ToolMode = "parsed"
    if tools:
        tool_mode = prober.tool_mode() if works else "text"
        accepts |= {"tools"} if tool_mode == "parsed" else set()
    tokenizer = find_tokenizer(target, model)
    vocabulary, system_role = measure_vocabulary(tokenizer, prober)
    tokenized = tokenizer.count(HELLO, Template()) if tokenizer and answer.input_tokens else None
    used = {model, *models, *(one.model for one in answers.values() if one.model)}
    server = _describe(target, model, used, listed, tokenizer)
    has_usage, length_tried = bool(answer.input_tokens or forced.input_tokens), forced.problem is None
    gaps = {
        f"A trial request failed ({answer.problem}), so what the server accepts is a guess.": not works,
        "The server reports no usage, so token counts are estimates.": works and not has_usage,
        "The server sends no running token count, so the tokens in each chunk are inferred from the total.": (
            length_tried and has_usage and not forced.running_count
        ),
        "Neither ignore_eos nor min_tokens forces a length on this server, so replies may be shorter than asked.": (
            length_tried and not (forced.full_length and accepts & {"ignore_eos", "min_tokens"})
        ),
        "Tokens could not be counted beforehand, so prompt lengths take a word for a token. "
        "Set target.tokenize_url or target.tokenizer for exact ones.": not vocabulary.exact,
        f"/tokenize counts {tokenized} tokens for a prompt that the server counts as {answer.input_tokens}, "
        "so prompt lengths may be off by the difference.": tokenized not in (None, answer.input_tokens),
        "The server does not tell its context length, so a scenario that is too long for it is not caught "
        "beforehand. Set target.context_tokens.": server.context_tokens is None,
        "The chat template has no system role, so system prompts start the first user message.": not system_role,
    }
    sentences = [sentence for sentence, applies in gaps.items() if applies]
    if works:
        sentences += _model_gaps(answers, listed, prober, server.simulated)
    sentences += [
        f"A trial request failed ({problem}), so it is not known {about}."
        for about, problem in prober.unanswered.items()
    ]
    return Preflight(
        server=server,
        vocabulary=vocabulary,
        accepts=accepts,
        gaps=tuple(map(redact_echo, sentences)),
        template=Template(tools=tool_mode, system_role=system_role),
        keeps_connections=not (answer.hung_up and prober.hangs_up()),
        gives_reasons=answer.gave_reason,
        tokenizer=tokenizer.kind if tokenizer else None,
        unredacted_model=None if server.model == model else model,
    )


def count_tokens(target: Target, preflight: Preflight, turn: Turn, *, protocol: Protocol | None = None) -> int | None:
    """The turn's input length, template included, or None if nothing can count it."""
    if preflight.tokenizer is None:
        return None
    tokenizer = Tokenizer(target, preflight.model, preflight.tokenizer)
    if tokenizer.kind != "local" or target.endpoint == "completions":
        return tokenizer.count(turn, preflight.template)
    vocabulary, roles = preflight.vocabulary, [message["role"] for message in turn.messages]
    template = vocabulary.system_overhead if "system" in roles else vocabulary.user_overhead
    text = len(tokenizer.ids(flatten(turn)) or ()) - len(tokenizer.ids("") or ())
    return text + template + roles.count("assistant") * vocabulary.exchange_overhead


def reset_cache(target: Target) -> str | None:
    """Empties the prefix cache and the RAM tier behind it, or says why it could not."""
    try:
        status, body = fetch_patiently(target, "/reset_prefix_cache?reset_external=true", json={}, timeout_s=30)
    except OSError as error:
        return f"The prefix cache was not reset: {excerpt(str(error))}."
    if status in (404, 405):
        return "The prefix cache was not reset: vLLM has /reset_prefix_cache only with VLLM_SERVER_DEV_MODE=1."
    if status != 200:
        return f"The prefix cache was not reset: HTTP {status}: {excerpt(error_message(body))}."
    if re.search(rb'"success":\s*false', body):
        return "The prefix cache was not wholly reset: the server declined, as it does while requests hold blocks."
    return None


def _model_gaps(answers: dict[str, Answer], listed: dict[str, Model], prober: Prober, simulated: bool) -> Iterator[str]:
    unconfirmed = []
    for name, answer in answers.items():
        if answer.problem:
            yield f"A trial request failed ({answer.problem}), so it is not known whether the server serves {name}."
        elif other := stand_in(name, answer, listed):
            yield f"The server answered a request for {name} with its model {other}, so that is what is tested."
        elif name not in listed:
            unconfirmed.append(name)
    if unconfirmed and not simulated and prober.ask_model(NO_SUCH_MODEL).problem is None:
        yield f"The server answers to any model's name, so it is not known whether it has {', '.join(unconfirmed)}."


def _refuse_if_hopeless(target: Target, model: str, answer: Answer, listed: dict[str, Model]) -> None:
    """A server that is overloaded or failing is still tested: the run is there to show that."""
    refuse_if_not_served(model, answer, listed)
    status = answer.status or 0
    if status in (401, 403):
        advice = KEY_ADVICE
    elif status == 407:
        advice = "Put the proxy's user and password in its URL."
    elif status in (404, 405):
        advice = f"Check the host's path, target.endpoint, and that the model is called {redact_echo(model)!r}."
    elif answer.refused:
        advice = "Check target.extra_body. A model with no chat template needs target.endpoint: completions."
    elif 300 <= status < 400:
        advice = "Redirects are not followed: give the final address as the host."
    else:
        return
    trial = f"a trial request for {redact_echo(model)}"
    raise UsageError(f"{completions_url(target)} refused {trial} ({answer.problem}). {advice}")


def _read_metrics(target: Target) -> str:
    try:
        status, body = fetch_patiently(target, metrics_urls(target)[0])
    except OSError:
        return ""
    return body.decode(errors="replace") if status == 200 else ""


def _describe(
    target: Target, model: str, used: set[str], listed: dict[str, Model], tokenizer: Tokenizer | None
) -> ServerInfo:
    about = fetch_json(target, "/version")
    version = about.get("version")
    used = used | {entry.parent for entry in listed.values() if entry.id in used and entry.parent}
    contexts = [target.context_tokens, *(entry.max_model_len for entry in listed.values() if entry.id in used)]
    if tokenizer and tokenizer.kind == "llama.cpp":
        properties = fetch_json(target, "/props")
        version = version or properties.get("build_info")
        contexts.append(properties.get("default_generation_settings", {}).get("n_ctx"))
    labels = re.search(r"^vllm:cache_config_info\{(.*)\}", _read_metrics(target), re.MULTILINE)
    return ServerInfo(
        model=redact_echo(model),
        models=tuple(map(redact_echo, listed)),
        version=redact_echo(str(version)) if version else None,
        context_tokens=min(filter(None, contexts), default=None),
        cache=redact_echo(dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels[1]))) if labels else {},
        simulated=about.get("simulated") is True,
    )
