"""examples/tgi.py against a server that speaks only TGI's API, in the shapes of its router's source."""

import json

import pytest
from product import ROOT
from scripted_server import END, ScriptedServer, chunk, head, steps, whole

EXAMPLE = ROOT / "examples" / "tgi.py"
TTFT_S, GAP_S, NATURAL_TOKENS = 0.1, 0.02, 10
SETTINGS = {"workload": {"kind": "fixed", "input_tokens": 20, "output_tokens": 8}, "load": {"users": 2, "requests": 4}}


def event(value):
    return chunk(b"data:%s\n\n" % json.dumps(value).encode())


def generate(request):
    """A word is a token, after a begin-of-text token. The tenth token ends the text."""
    limit = request.json["parameters"]["max_new_tokens"]
    count = min(limit, NATURAL_TOKENS)
    yield head()
    for index in range(1, count + 1):
        special = index == NATURAL_TOKENS
        token = {"id": index, "text": "</s>" if special else " word", "logprob": -0.1, "special": special}
        details = {
            "finish_reason": "eos_token" if special else "length",
            "generated_tokens": count,
            "input_length": 1 + len(request.json["inputs"].split()),
        }
        yield TTFT_S + (index - 1) * GAP_S if request.is_load else 0
        yield event({"index": index, "token": token, "details": details if index == count else None})
    yield END


def tgi(script=generate, lists_models=False):
    routes = {
        "/generate_stream": lambda request: (script if request.is_load else generate)(request),
        "/tokenize": steps(whole(422, b"missing field `inputs`")),
    }
    return ScriptedServer(routes=routes if lists_models else routes | {"/v1/models": None})


def run(product, server, **target):
    return product.run("--host", server.url, "--plugin", EXAMPLE, target={"endpoint": "tgi", **target}, **SETTINGS)


def test_the_example_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 80


@pytest.mark.parametrize("lists_models", [False, True])
def test_times_and_counts(product, lists_models):
    with tgi(lists_models=lists_models) as server:
        run(product, server, **{} if lists_models else {"model": "any"}).ends_with(0)
    sent = {request.headers["x-request-id"]: request for request in server.completions}
    records = product.folder.records()
    assert len(records) == len(sent) == 4
    for record in records:
        request = sent[record["request_id"]]
        first, last = request.written[1], request.written[8]
        assert (record["status"], record["input_tokens"], record["output_tokens"]) == ("ok", 20, 8)
        assert not record.get("tokens_estimated") and not record.get("bounds")
        assert TTFT_S <= record["ttft_s"] == pytest.approx(first - request.arrived, abs=0.05)
        assert record["e2e_s"] - record["ttft_s"] == pytest.approx(last - first, abs=0.02)
    gaps_s = [(request.written[8] - request.written[1]) / 7 for request in sent.values()]
    assert product.folder.metrics["tpot_s"]["mean"] == pytest.approx(sum(gaps_s) / 4, rel=0.1)
    assert "Nothing forces a length on this server" in json.dumps(product.folder.summary)


def test_an_error_in_the_stream(product):
    with tgi(steps(head(), event({"error": "Model is overloaded", "error_type": "overloaded"}), END)) as server:
        run(product, server, model="any").ends_with(1)
    failures = {(record["error_kind"], record["error"]) for record in product.folder.records()}
    assert failures == {("stream_error", "the server sent an error: Model is overloaded")}


@pytest.mark.parametrize(
    ("target", "words"), [({}, "target.model=NAME"), ({"client": "openai"}, "Set target.client to native")]
)
def test_what_is_refused(product, target, words):
    with tgi() as server:
        assert words in run(product, server, **target).ends_with(2).output
    assert not server.completions
