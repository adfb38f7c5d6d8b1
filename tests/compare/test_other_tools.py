"""`compare` on what `vllm bench serve` 0.32 and AIPerf 0.13 save. The files here have only the keys that matter."""

import gzip
import json

import pytest
from predicted import PLAIN, as_if_run, fixed, predict

from llmload import cli
from llmload.errors import UsageError
from llmload.store.peers import AIPERF_SUMMARY, read_results, result_files

# One user of PLAIN gets the first of 11 tokens after 20 ms and each further one after 10.1 ms. These are half as fast.
BENCH = {
    "backend": "openai-chat",
    "model_id": "smol",
    "num_prompts": 4,
    "request_rate": "inf",
    "max_concurrency": 1,
    "completed": 4,
    "failed": 0,
    "total_input_tokens": 400,
    "total_output_tokens": 44,
    "output_throughput": 45.45,
    "mean_ttft_ms": 40,
    "median_ttft_ms": 40,
    "p99_ttft_ms": 40,
    "mean_tpot_ms": 20.2,
    "median_tpot_ms": 20.2,
}


def aiperf(ttft_ms=40, **phase):
    def figure(value, unit):
        return {"unit": unit, "avg": value, "p50": value, "p99": value}

    phases = [
        {"kind": "warmup", "type": "concurrency", "concurrency": 9},
        {"kind": "profiling", "type": "concurrency", "concurrency": 1} | phase,
    ]
    return {
        "aiperf_version": "0.13.0",
        "request_count": {"unit": "requests", "avg": 4},
        "output_token_throughput": {"unit": "tokens/sec", "avg": 45.45},
        "time_to_first_token": figure(ttft_ms, "ms"),
        "inter_token_latency": figure(20.2, "ms"),
        "input_sequence_length": figure(100, "tokens"),
        "output_sequence_length": figure(11, "tokens"),
        "input_config": {"endpoint": {"type": "chat"}, "phases": phases},
    }


def save(path, *results):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(json.dumps, results)))
    return path


def as_if_real(folder, **load):
    path = as_if_run(predict(folder, workload=fixed(), load={"users": 1} | load, simulator=PLAIN)) / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"simulated": False}))
    return folder


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return as_if_real(tmp_path_factory.mktemp("runs") / "ours", requests=4)


@pytest.fixture
def compared(capsys):
    def run(*words, code=0):
        capsys.readouterr()
        assert cli.main(["compare", *map(str, words)]) == code
        return " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.mark.parametrize(("saved", "tool"), [(BENCH, "vllm bench serve"), (aiperf(), "AIPerf")], ids=["vllm", "aiperf"])
def test_a_result_is_set_beside_a_run_of_the_same_load(tmp_path, ours, compared, saved, tool):
    theirs = save(tmp_path / "old.json", saved)
    text = compared(theirs, ours)
    assert "1 of 1 cell matched" in text and "Output throughput 45.5 tok/s 90.9 tok/s 2.00x (better)" in text
    assert "TTFT p50 40 ms 20 ms 0.50x (better)" in text and "TPOT p50 20.2 ms 10.1 ms 0.50x (better)" in text
    assert f"{tool} and llmload define some figures differently" in text
    assert "TTFT starts before connecting once connected" in text
    compared(theirs, ours, "--fail-on", "tpot_s.p50:10%")
    compared(ours, theirs, "--fail-on", "tpot_s.p50:10%", code=1)
    assert "not measured in old.json" in compared(theirs, ours, "--fail-on", "tpot_s.max:10%", code=3)


@pytest.mark.parametrize(
    "saved",
    [
        BENCH | {"max_concurrency": 2},
        BENCH | {"max_concurrency": None},
        BENCH | {"request_rate": 1},
        BENCH | {"total_input_tokens": 800},
        BENCH | {"total_output_tokens": 88},
        BENCH | {"ramp_up_strategy": "linear"},
        aiperf(type="user_centric"),
    ],
    ids=["users", "a batch", "a rate", "prompts", "replies", "a ramp", "a load that we lack"],
)
def test_another_load_matches_nothing(tmp_path, ours, compared, saved):
    text = compared(save(tmp_path / "old.json", saved), ours, "--fail-on", "tpot_s.p50:10%", code=3)
    assert "0 of 2 cells matched" in text


def test_failed_requests_are_other_work(tmp_path, ours, compared):
    theirs = save(tmp_path / "old.json", BENCH | {"failed": 1, "num_prompts": 5})
    assert "1 request failed in old.json" in compared(theirs, ours, "--fail-on", "tpot_s.p50:10%", code=3)


def test_a_rate_over_a_whole_run_gates_no_rate_over_a_window(tmp_path, compared):
    timed, theirs = as_if_real(tmp_path / "timed", duration=2), save(tmp_path / "old.json", BENCH)
    assert "includes its start and its tail" in compared(theirs, timed, "--fail-on", "output_tok_s:10%", code=3)
    compared(theirs, timed, "--fail-on", "tpot_s.p50:10%")


def test_a_folder_is_a_sweep_and_results_of_one_load_are_repeats(tmp_path, compared):
    for name, factor in [("before", 1), ("after", 2)]:
        for users in (1, 2):
            repeats = [BENCH | {"max_concurrency": users, "median_tpot_ms": factor * ms} for ms in (19, 20, 21)]
            save(tmp_path / name / f"{users}.json", *repeats)
    text = compared(tmp_path / "before", tmp_path / "after")
    assert "TPOT p50 is worse in after in 2 of 2 cells, by up to 2.00x" in text
    assert "95% interval" in text and "define some figures differently" not in text
    save(tmp_path / "after/other.json", BENCH | {"model_id": "large"})
    assert "more than one model (large, smol)" in compared(tmp_path / "before", tmp_path / "after", code=2)


def test_aiperfs_warm_up_is_no_repeat(tmp_path, ours, compared):
    summary = save(tmp_path / "artifacts/one" / AIPERF_SUMMARY, aiperf())
    save(summary.parent / "phases/warmup" / AIPERF_SUMMARY, aiperf(ttft_ms=900))
    assert result_files(tmp_path / "artifacts") == result_files(summary.parent) == [summary]
    assert "one vs ours" in (text := compared(summary.parent, ours)) and "TTFT p50 40 ms 20 ms" in text


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(BENCH, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(BENCH).encode("utf-16"),
        json.dumps(BENCH).encode("utf-16-be"),
        json.dumps(BENCH | {"remark": "café"}, ensure_ascii=False).encode("latin-1"),
        json.dumps([BENCH]).encode(),
        gzip.compress(json.dumps(BENCH).encode()),
    ],
    ids=["Windows", "UTF-16", "with no mark", "Latin-1", "a list", "gzip"],
)
def test_it_does_not_matter_how_a_result_was_saved(tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    assert read_results(tmp_path / "other") == read_results(save(tmp_path / "plain", BENCH)) != []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(BENCH)[:-20], "is not whole JSON"),
        (json.dumps(BENCH | {"median_ttft_ms": "fast"}), "median_ttft_ms is not a number"),
        (json.dumps(BENCH | {"output_throughput": float("nan")}), "output_throughput is not a number"),
        (json.dumps(aiperf() | {"request_latency": {"unit": "ticks", "avg": 1}}), "is in ticks"),
        (json.dumps(BENCH) + "\n{}", "result 2: it is of neither"),
    ],
)
def test_a_damaged_result_is_refused(tmp_path, text, message):
    (tmp_path / "old.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_results(tmp_path / "old.json")


def test_another_kind_of_file_is_refused(tmp_path, ours, compared):
    assert "holds no result of another tool" in compared(save(tmp_path / "a.json", {"a": 1}), ours, code=2)


def test_a_small_change_between_tools_may_be_their_definitions(tmp_path, ours, compared):
    near = BENCH | {"output_throughput": 86, "median_ttft_ms": 21, "p99_ttft_ms": 21, "median_tpot_ms": 10}
    text = compared(save(tmp_path / "old.json", near), ours)
    assert "No run has clearly the highest output rate." in text and "(better)" not in text
