"""How long an agent's tasks took, from the records' tags `task`, `step` and `task_end`."""

import numpy as np
from numpy.typing import NDArray

from llmload.hooks import STATS, Columns, distribution

from .common import by_subagent, ended_s

# How many tasks must have ended for each statistic to be known.
_ENDED_SHARE = {"mean": 1, "min": 0, "p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99, "max": 1}
_FEWEST_TASKS = 10  # that have ended, if others have not


def tasks_s(requests: Columns) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """From a task's first send to its last token, tools included; and the time so far of tasks that did not end."""
    whole_s, unfinished_s = zip(*map(_tasks_of_users, requests.batches(by_user=True)), strict=True)
    return np.concatenate(whole_s), np.concatenate(unfinished_s)


def _tasks_of_users(requests: Columns) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    requests = requests.where(np.lexsort((requests["start_s"], requests["user"])))
    numbers, own = requests.codes("tags.task")[1], ~by_subagent(requests)
    # A sub-agent works on the task of its user's latest own request.
    owner = np.maximum.accumulate(np.where(own, np.arange(len(requests)), 0))
    in_task = own[owner] & (numbers[owner] >= 0) & (requests["user"][owner] == requests["user"])
    key = requests.codes("conversation")[1] * len(requests) + numbers
    tasks, task = np.unique(key[owner][in_task], return_inverse=True)
    turns, own = requests.where(in_task), own[in_task]

    def has(turn: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.bincount(task, turn, len(tasks)) > 0

    sound = has(own & (turns["tags.step"] == 1)) & ~has(turns["status"] == "error")
    ended = has(own & (turns["tags.task_end"] == 1) & (turns["status"] == "ok"))
    start_s, end_s = np.full(len(tasks), np.inf), np.zeros(len(tasks))
    np.minimum.at(start_s, task, turns["start_s"])
    # A sub-agent that goes on in the background after the answer keeps nobody waiting.
    np.maximum.at(end_s, task, np.where(own | ~ended[task], ended_s(turns), 0))
    return (end_s - start_s)[sound & ended], (end_s - start_s)[sound & ~ended]


def task_figures(whole_s: NDArray[np.float64], unfinished_s: NDArray[np.float64]) -> dict[str, float | None]:
    """Kaplan and Meier's estimate. The tasks that ended are the short ones, and the more so the slower the server."""
    if not len(unfinished_s):
        return distribution("task_s", whole_s)
    figures: dict[str, float | None] = {f"task_s.{stat}": None for stat in STATS}
    if len(whole_s) < max(_FEWEST_TASKS, len(unfinished_s) + 1):
        return figures
    whole_s = np.sort(whole_s)
    still_going = len(unfinished_s) - np.searchsorted(np.sort(unfinished_s), whole_s)
    at_risk = np.arange(len(whole_s), 0, -1) + still_going
    ended_share = 1 - np.cumprod(1 - 1 / at_risk)
    for stat in STATS:
        reached_s = whole_s[ended_share >= _ENDED_SHARE[stat] - 1e-9]
        if len(reached_s):
            time_s = np.diff(ended_share, prepend=0) @ whole_s if stat == "mean" else reached_s[0]
            figures[f"task_s.{stat}"] = float(time_s)
    return figures
