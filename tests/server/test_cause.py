from pathlib import Path

import pytest

from llmload.server.cause import find_cause


@pytest.mark.parametrize(
    ("name", "start", "end"),
    [
        ("bad_flag", "vllm serve: error: argument --max-num-seqs", "invalid int value: 'many'"),
        ("no_sequences", "ValidationError: 2 validation", "; max_num_seqs Input should be greater than or equal to 1"),
        ("small_cache", "ValueError: To serve at least one request", "for more details."),
    ],
)
def test_trimmed_logs_of_vllm_0_32(name, start, end):
    cause = find_cause((Path(__file__).parent / "logs" / f"vllm_{name}.txt").read_text())
    assert (cause[: len(start)], cause[-len(end) :]) == (start, end)


POINTER = "RuntimeError: Engine core initialization failed. See root cause above.\n"


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        pytest.param(
            "ImportError: no triton\n"
            "\x1b[1;36m(VllmWorker-0 pid=7)\x1b[0m ERROR 01-01 00:00:00 [w.py:1] torch.OutOfMemoryError: CUDA is full\n"
            f"{POINTER}BrokenPipeError: while shutting down\n",
            "OutOfMemoryError: CUDA is full",
            id="neither harmless errors before it nor the wreckage after",
        ),
        pytest.param(
            f"WARNING 01-01 00:00:00 [a.py:1] OSError: optional\nERROR 01-01 00:00:01 [b.py:1] Worker died\n{POINTER}",
            "Worker died",
            id="a pointer at no exception",
        ),
        pytest.param(
            "loading\nfailed to open x.gguf\nexiting due to error\n", "failed to open x.gguf", id="not Python"
        ),
        pytest.param("one\ntwo\n\n", "two", id="no complaint"),
        pytest.param("", "its log is empty", id="silence"),
    ],
)
def test_made_up_logs(log, cause):
    assert find_cause(log) == cause
