import numpy as np
import pytest
from pytest import approx
from runs import Run


def test_figures_by_turn(tmp_path):
    run = Run(tmp_path)
    cell = run.cell()
    cell.phase("measure", 0, 20)
    for user in (0, 1):
        cell.request(0, user=user, turn=1, input_tokens=100, ttft_s=1, answer_s=1.25)
        cell.request(5, user=user, turn=2, input_tokens=400, cached_tokens=200 * user, ttft_s=0.5, answer_s=None)
    [result] = run.analyse().cells
    first, second = result.sections["turns"].tables[1].rows
    assert first[1:] == ["1", 2, 100, 0, 1, 1, 0.25, 2]
    assert second[1:] == ["2", 2, 400, 0.25, 0.5, 0.5, 1, 1.5]
    assert (result.metrics["reasoning_s.mean"], result.metrics["answering_s.mean"]) == approx((0.625, 0.75))


def test_a_task_runs_from_its_first_send_to_its_last_token(tmp_path):
    run = Run(tmp_path)
    cell = run.cell()
    cell.phase("measure", 0, 99)
    turns = [
        (0, 0, {"task": 1, "step": 4, "task_end": 1}),  # begun before the window
        (0, 10, {"task": 2, "step": 1}),
        (0, 14, {"task": 2, "step": 2, "task_end": 1}),
        (1, 10, {"task": 2, "step": 1, "task_end": 1}),
        (1, 20, {"task": 3, "step": 1}),
        (1, 50, {"task": 3, "step": 2, "task_end": 1}),
    ]
    for user, at, tags in turns:
        cell.request(at, user=user, tags=tags, elapsed_s=1)
    metrics = run.analyse().cells[0].metrics
    assert [metrics[f"task_s.{stat}"] for stat in ("min", "p50", "max")] == [1, 5, 31]
    assert metrics["reasoning_s.mean"] is None


def test_with_no_whole_task_there_is_no_task_time(tmp_path):
    run = Run(tmp_path)
    cell = run.cell(thresholds=["task_s.p50 < 60"])
    cell.phase("measure", 0, 9)
    cell.request(0, tags={"task": 1, "step": 1})
    report = run.analyse()
    assert (report.cells[0].metrics["task_s.p50"], report.exit_code) == (None, 3)


def task_times(folder, whole_s, unfinished_s):
    run = Run(folder)
    cell = run.cell()
    cell.phase("measure", 0, float(max([*whole_s, *unfinished_s])))
    for user, seconds in enumerate([*whole_s, *unfinished_s]):
        tags = {"task": 1, "step": 1} | ({"task_end": 1} if user < len(whole_s) else {})
        cell.request(0, user=user, tags=tags, elapsed_s=float(seconds), output_tokens=2)
    metrics = run.analyse().cells[0].metrics
    return [metrics[f"task_s.{stat}"] for stat in ("p50", "p90", "max", "mean")]


@pytest.mark.parametrize(
    ("whole_s", "unfinished_s", "expected"),
    [
        pytest.param([1, 2, 3], [0.5], [None] * 4, id="too few ended"),
        pytest.param(range(1, 11), [0.5] * 10, [None] * 4, id="half of them did not"),
        pytest.param(range(1, 12), [20] * 4, [8, None, None, None], id="the long ones are still going"),
        pytest.param(range(1, 12), [0.5] * 4, [6, 10, 11, 6], id="tasks that have just begun say nothing"),
    ],
)
def test_unfinished_tasks_are_lower_bounds(tmp_path, whole_s, unfinished_s, expected):
    assert task_times(tmp_path, whole_s, unfinished_s) == approx(expected)


def test_a_slower_server_does_not_get_the_shorter_tasks(tmp_path):
    """Eight agents work through the same tasks for a minute."""
    tasks_s = np.random.default_rng(1).lognormal(2, 1, (8, 40))
    medians = []
    for slowdown in (1, 2, 20):
        end_s = (slowdown * tasks_s).cumsum(axis=1)
        start_s = end_s - slowdown * tasks_s
        whole_s, unfinished_s = (end_s - start_s)[end_s <= 60], (60 - start_s)[(start_s < 60) & (end_s > 60)]
        medians.append(task_times(tmp_path / str(slowdown), whole_s, unfinished_s)[0])
    assert medians[0] < medians[1] and medians[2] is None
