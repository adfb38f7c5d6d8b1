import pytest
from pytest import approx
from runs import Run


def at_speeds(folder, *rounds, **settings):
    run = Run(folder)
    cell = run.cell(**settings)
    for number, users in enumerate(rounds, 1):
        each = [user if isinstance(user, dict) else {"output_tokens": 128, "elapsed_s": 128 / user} for user in users]
        cell.round(number, number * 100, each)
    return run.analyse().cells[0]


@pytest.mark.parametrize(
    ("speeds", "text"),
    [
        ([39, 22, 23, 40, 44, 22.5, 41, 43], "3 users got 22 to 23 tok/s and 5 users got 39 to 44 tok/s"),
        ([20, 21, 22, 23, 30, 33, 37, 41, 45], "4 users got 20 to 23 tok/s and 5 users got 30 to 45 tok/s"),
        (
            [20, 20, 21, 21, 22, 23, 23, 30, 31, 33, 37, 41, 43, 44, 45, 45],
            "7 users got 20 to 23 tok/s and 9 users got 30 to 45 tok/s",
        ),
        ([5, *[20] * 10, *[40] * 10], "11 users got 5 to 20 tok/s and 10 users got 40 tok/s"),
        ([60 / wave for wave in (1, 1, 2, 2, 3, 3, 4, 4, 5)], None),
        ([60 / wave for wave in (1, 1, 1, 2, 2, 2, 3, 3, 3)], None),
        ([60 / wave for wave in (1, 1, 1.26, 1.26, 1.52, 1.52, 1.78, 1.78)], None),
        ([*range(10, 30), 60, 60], None),
        ([41.8, 42, 45, 46], None),
        ([10, 40, 41, 42, 43], None),
        ([10, 12, 14.4, 17.3, 20.7, 24.9], None),
        ([10, 40, 41], None),
        ([{"status": "error"}, {"status": "error"}, 40, 41], None),
    ],
)
def test_two_groups(tmp_path, speeds, text):
    found = [finding.text for finding in at_speeds(tmp_path, speeds).findings if finding.kind == "two_groups"]
    assert [text in each for each in found] == [True] * bool(text)


def test_speeds_pool_over_rounds_and_the_least_fair_round_is_the_cells(tmp_path):
    cell = at_speeds(tmp_path, [40, 40], [30, 10])
    paths = ("user_tok_s.min", "user_tok_s.mean", "fairness", "round.1.fairness")
    assert [cell.metrics[path] for path in paths] == approx([10, 30, 40**2 / (2 * 1000), 1])
    summary, users = cell.sections["per_user"].tables
    assert summary.rows[1][:6] == ["round 2", 2, approx(10), "user 1", approx(30), "user 0"]
    assert (users.export, users.rows[2][:6]) == ("users", [2, 1, "fixed", approx(10), 0.1, approx(12.7)])


def test_workloads_are_not_set_against_each_other(tmp_path):
    cell = at_speeds(tmp_path, [{"workload": "rag", "ttft_s": 9}] * 2 + [{"workload": "chat"}] * 2)
    assert (cell.metrics["fairness"], cell.findings) == (approx(1), [])


def test_failed_and_cut_requests_take_a_users_time(tmp_path):
    run = Run(tmp_path)
    cell = run.cell()
    cell.phase("measure", 0, 20)
    cell.request(0, output_tokens=100, elapsed_s=2)
    cell.request(2, status="error", elapsed_s=3)
    cell.request(5, status="cut", ttft_s=None, elapsed_s=5)
    assert run.analyse().cells[0].metrics["user_tok_s.max"] == 10


def test_a_lane_shows_each_users_wait_and_decode(tmp_path):
    wait, decode = at_speeds(tmp_path, [{}, {"ttft_s": 3}]).sections["per_user"].charts[1].series
    assert (wait.x, wait.start, wait.y) == (["user 1", "user 0"], [0, 0], [3, 0.1])
    assert (decode.start, decode.y) == ([3, 0.1], approx([4, 1.1]))


def test_a_sweep_sets_every_cells_rounds_side_by_side(tmp_path):
    run = Run(tmp_path)
    run.cell("even").round(1, 0, [{"elapsed_s": 1}] * 2)
    run.cell("split").round(1, 9, [{"elapsed_s": 1}] * 2 + [{"elapsed_s": 2}] * 2)
    assert run.analyse().sections["per_user"].tables[0].rows == [
        ["even", "round 1", 2, 101, 101, 101, 101, 1, None],
        ["split", "round 1", 4, 50.5, 101, 75.75, 75.75, approx(0.9), "2 slow, 2 fast"],
    ]


@pytest.mark.parametrize(
    ("load", "lengths", "unchecked"),
    [({"users": 4}, [50] * 4, False), ({"users": 4}, [20, 50, 90, 200], True), ({"rate": 1}, [50] * 4, True)],
)
def test_groups_are_looked_for_only_among_users_who_did_the_same_work(tmp_path, load, lengths, unchecked):
    run = Run(tmp_path)
    cell = run.cell(load=load, fail_on=["two_groups"])
    cell.phase("measure", 0, 5)
    for user, length in enumerate(lengths):
        cell.request(0, user=user, output_tokens=length)
    assert run.analyse().exit_code == (3 if unchecked else 0)
