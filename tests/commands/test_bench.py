"""The expected meanings and defaults are those in the source of vLLM 0.32."""

import shlex

import pytest
import yaml
from scripted_server import ScriptedServer

from llmload import cli

HOST = "http://127.0.0.1:8000"


@pytest.fixture
def scenario_of(capsys):
    def shown(flags):
        assert cli.main(["bench", *shlex.split(flags), "--show-scenario"]) == 0
        return yaml.safe_load(capsys.readouterr().out)

    return shown


def test_the_defaults_are_vllms(scenario_of):
    assert scenario_of("") == {
        "name": "bench-1024in-128out",
        "seed": 0,
        "target": {"host": HOST, "endpoint": "completions"},
        "workload": {"kind": "fixed", "input_tokens": 1024, "output_tokens": 128},
        "load": {"rate": "inf", "requests": 1000},
    }


@pytest.mark.parametrize(
    ("flags", "section", "expected"),
    [
        ("--max-concurrency 8 --num-prompts 80", "load", {"users": 8, "requests": 80}),
        ("serve --max_concurrency=8 -t 1m", "load", {"users": 8, "duration": "1m"}),
        (
            "--request-rate 2.5 --max-concurrency 8 --burstiness 0.5 --num-warmups 3",
            "load",
            {"rate": 2.5, "max_in_flight": 8, "arrivals": {"gamma": 0.5}, "requests": 1000, "warmup": {"requests": 3}},
        ),
        ("--request-rate 2 --burstiness inf", "load", {"rate": 2, "arrivals": "constant", "requests": 1000}),
        ("-u 1,2 --input-len 64,1K", "sweep", {"workload.input_tokens": [64, 1024], "load.users": [1, 2]}),
        ("--request-rate 0.5,inf", "sweep", {"load.rate": [0.5, "inf"]}),
        (
            """--random-input-len 7 --input-len 101 --random-range-ratio '{"input": 0.5, "output": 0}'""",
            "workload",
            {"kind": "fixed", "input_tokens": {"uniform": [50, 152]}, "output_tokens": 128},
        ),
        ("--goodput ttft:500 e2el:2000", "slo", {"ttft_s": 0.5, "e2e_s": 2}),
        ("--label h100 --label gpu=H100", "name", "h100"),
        ("--host ::1 --port 9", "target", {"host": "http://[::1]:9", "endpoint": "completions"}),
        ("--host localhost:9 --backend openai-chat", "target", {"host": "localhost:9", "endpoint": "chat"}),
        ("--endpoint /team/v1/chat/completions", "target", {"host": f"{HOST}/team", "endpoint": "chat"}),
        (f"--base-url {HOST}/v1 --endpoint /completions", "target", {"host": HOST, "endpoint": "completions"}),
        (
            """--model a --served-model-name b --temperature 0 --top-k 5 --extra-body '{"top_k": 9}'""",
            "target",
            {"host": HOST, "endpoint": "completions", "model": "b", "extra_body": {"temperature": 0, "top_k": 9}},
        ),
    ],
)
def test_flags_mean_what_they_do_in_vllm(scenario_of, flags, section, expected):
    assert scenario_of(flags)[section] == expected


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--profile --logprobs 2", "--profile: llmload bench does not take this flag\n--logprobs: "),
        ("--max-concurency 2", "did you mean --max-concurrency?"),
        ("--dataset-name sharegpt", "--dataset-name sharegpt: "),
        ("--backend openai-embeddings", "--backend: invalid choice"),
        ("--backend openai-chat --endpoint /v1/completions", "--backend openai-chat sends to /v1/chat/completions"),
        ("--endpoint /generate", "--endpoint /generate: "),
        ("--metric-percentiles 50,99.9", "and not 99.9"),
        ("--burstiness 0.5", "--burstiness needs a --request-rate"),
        ("--port 9", "--port goes with"),
        ("--input-len 1,024", "for one number, write 1024"),
        ("--num-prompts 1,000", "--num-prompts: the comma"),
        ("--max-concurrency 1 2", "with commas and no spaces"),
        ("--max-concurrency 0,1", "--max-concurrency: must be above zero"),
        ("--request-rate fast", "--request-rate: 'fast' is not a rate"),
        ("--goodput itl:5", "--goodput itl:5: "),
        ("--metadata gpu", "write KEY=VALUE"),
    ],
)
def test_what_it_cannot_honour_is_refused_by_name(capsys, flags, said):
    try:
        code = cli.main(["bench", "--host", "sim", *shlex.split(flags)])
    except SystemExit as error:
        code = error.code
    assert code == 2
    assert said in capsys.readouterr().err


def test_a_sweep_sends_what_was_asked_and_stores_no_key(product):
    flags = "--input-len 40 --output-len 1 -u 1,2 --num-prompts 3 --temperature 0.5 --result-dir all"
    with ScriptedServer() as server:
        header = "Authorization=Bearer sk-not-for-the-files"
        process = product.llmload("bench", "--host", server.url, "--header", header, *flags.split()).ends_with(0)
    (product.folder.path,) = (product.cwd / "all").glob("bench-40in-1out-*")
    assert [cell["name"] for cell in product.folder.summary["cells"]] == ["users=1", "users=2"]
    assert len(product.folder.kept_records()) == 6 and not product.folder.summary["simulated"]
    last = [request for request in server.requests if request.path == "/v1/completions"][-1]
    assert (last.headers["authorization"], last.json["temperature"]) == ("Bearer sk-not-for-the-files", 0.5)
    assert "sk-not" not in process.output + (product.folder.path / "run.json").read_text()
