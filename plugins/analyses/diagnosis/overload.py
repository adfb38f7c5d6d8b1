"""An open loop whose queue never settles, told from the records alone.

A stable queue wanders by up to about the square root of the arrivals; an overloaded one grows in proportion to them.
"""

import numpy as np
from numpy.typing import NDArray

from llmload.hooks import Columns, Finding, quantity

from ..common import ended_s, finite

_FEWEST_REQUESTS = 12
_SHORTEST_ARRIVALS_S = 0.05
_HARMLESS_WAIT_S = 0.05


def overloaded(requests: Columns) -> Finding | None:
    requests = _in_order(requests)
    measured = requests.where(requests["phase"] == "measure")
    gaps_s = np.diff(_due_s(measured))
    if len(measured) < _FEWEST_REQUESTS or gaps_s.sum() < _SHORTEST_ARRIVALS_S:
        return None  # all at once is a batch: there is no rate to keep up with
    rate = 1 / gaps_s.mean()
    noise = np.sqrt(len(measured)) * max(1, gaps_s.std() * rate)
    evidence = _growing_wait(measured, noise / rate) or _growing_backlog(requests, measured, noise)
    if not evidence:
        return None
    advice = "Lower the rate or add capacity"
    if np.median(measured["held_s"]) > 0:
        advice = "Requests waited under load.max_in_flight: raise it, or lower the rate"
    text = (
        f"At {quantity(rate)} requests a second the queue never settled: {evidence}, so latency here depends on the"
        f" test's length. {advice}."
    )
    return Finding("overloaded", "warning", text)


def unchecked(requests: Columns) -> dict[str, str]:
    """For a cell with a finite rate that was not found overloaded."""
    measured = _in_order(requests.where(requests["phase"] == "measure"))
    enough = len(measured) >= _FEWEST_REQUESTS
    long_enough = enough and np.ptp(_due_s(measured)) >= max(_SHORTEST_ARRIVALS_S, np.median(measured["elapsed_s"]))
    if long_enough or _plainly_kept_up(measured):
        return {}
    return {"overloaded": f"measure at least {_FEWEST_REQUESTS} requests, arriving over more time than a reply takes"}


def _plainly_kept_up(measured: Columns) -> bool:
    """The last requests waited hardly longer than any, and those in flight neither piled up nor slowed down."""
    served = np.isfinite(measured["ttft_s"])
    if served.sum() < max(1, len(measured) / 2):
        return False
    due_s, waits_s = _due_s(measured), _waits_s(measured)
    slack_s = max(_HARMLESS_WAIT_S, 0.1 * float(np.ptp(due_s)))
    served_s = waits_s[served]
    if served_s[-len(served_s) // 4 :].min() > served_s.min() + slack_s or waits_s.max() > served_s.max() + slack_s:
        return False
    earlier = measured.where(slice(-1))
    unfinished = (earlier["status"] != "ok") | (ended_s(earlier) > due_s[-1])
    tpot_s = finite(measured["tpot_s"])
    return bool(unfinished.sum() <= len(measured) / 3 or not len(tpot_s) or np.median(tpot_s) <= 2 * tpot_s.min())


def _growing_wait(measured: Columns, noise_s: float) -> str | None:
    unserved = np.isnan(measured["ttft_s"])
    waits_s = _waits_s(measured)
    first, second, third, last = _by_quarter(waits_s)
    if unserved[-len(measured) // 4 :].mean() > 0.5:
        # The later of those that were cut with no token show shorter waits, only because the test ended.
        first, last = waits_s[~unserved].min(initial=np.inf), max(first, second, third, last)
        grows = last > 2 * first
    else:
        grows = last - third > min(0.15 * (last - first), noise_s / 2) and third > second - 0.1 * (last - first)
    if grows and last - first > noise_s:
        return f"the wait for a first token grew from {quantity(first, 's')} to {quantity(last, 's')}"
    return None


def _growing_backlog(requests: Columns, measured: Columns, noise: float) -> str | None:
    """A server with room for every request lets none wait: its batch grows instead, and each token takes longer."""
    due_s, ours_s = _due_s(requests), _due_s(measured)
    # Any server fills up for as long as arrivals speed up, or a reply takes; but then its tokens keep their pace.
    arrivals = np.histogram(ours_s, 4)[0]
    tpot_s = finite(requests["tpot_s"][due_s <= ours_s[-1]])
    if len(tpot_s) < _FEWEST_REQUESTS or arrivals[3] - arrivals[1] > 0.1 * arrivals[1] + noise:
        return None
    if _by_quarter(tpot_s)[2] <= 2 * np.median(tpot_s[:3]):
        return None
    times_s = np.linspace(ours_s[0], ours_s[-1], 200)
    ends_s = np.sort(requests.where(requests["status"] == "ok").compute(ended_s))
    _, second, third, last = _by_quarter(np.searchsorted(due_s, times_s) - np.searchsorted(ends_s, times_s))
    growth = last - second
    if growth > 1.25 * noise and min(last - third, third - second) > 0.3 * growth and last > 1.3 * second:
        return f"unfinished requests grew from {quantity(second)} to {quantity(last)} and kept growing"
    return None


def _in_order(requests: Columns) -> Columns:
    # A failed request leaves the queue early, and the error rate already tells of it.
    requests = requests.where((requests["status"] != "error") & (requests["phase"] != "build"))
    return requests.where(np.argsort(_due_s(requests), kind="stable"))


def _waits_s(requests: Columns) -> NDArray[np.float64]:
    """For a first token, from when each was due; so far, for one that got none."""
    return requests.compute(
        lambda rows: rows["lag_s"] + np.where(np.isnan(rows["ttft_s"]), rows["elapsed_s"], rows["ttft_s"])
    )


def _due_s(requests: Columns) -> NDArray[np.float64]:
    return requests.compute(lambda rows: rows["start_s"] - rows["lag_s"])


def _by_quarter(values: NDArray[np.float64] | NDArray[np.intp]) -> list[float]:
    return [float(np.quantile(quarter, 0.5, method="lower")) for quarter in np.array_split(values, 4)]
