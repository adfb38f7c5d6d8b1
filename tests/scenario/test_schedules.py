import math
from itertools import islice, takewhile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmload.model.settings import Gamma, Load
from llmload.scenario.arrivals import schedule, start_offsets
from llmload.scenario.mix import apportion


def first(count, seed=1, **load):
    return list(islice(schedule(Load(**load), seed), count))


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        ({"rate": 4, "arrivals": "constant"}, [0, 0.25, 0.5, 0.75]),
        ({"rate": math.inf}, [0, 0, 0, 0]),
        # The rate is t / 2 until t = 4, so t * t / 4 have arrived by then.
        ({"rate": 2, "arrivals": "constant", "ramp": 4}, [0, 2, 8**0.5, 12**0.5, 4, 4.5, 5]),
    ],
)
def test_exact_schedules(load, expected):
    assert first(len(expected), **load) == pytest.approx(expected)


def test_poisson_gaps_are_exponential():
    gaps = np.sort(np.diff(first(20_001, rate=200)))
    distance = np.abs(1 - np.exp(-200 * gaps) - np.arange(1, 20_001) / 20_000).max()
    assert distance < 1.63 / math.sqrt(20_000)  # Kolmogorov-Smirnov at 1%


@pytest.mark.parametrize("shape", [0.25, 4])
def test_gamma_keeps_the_rate_and_sets_the_burstiness(shape):
    gaps = np.diff(first(50_000, rate=8, arrivals=Gamma(shape)))
    assert gaps.mean() == pytest.approx(1 / 8, rel=0.03)
    assert gaps.std() / gaps.mean() == pytest.approx(shape**-0.5, rel=0.03)


def test_a_random_rate_ramps_linearly():
    times = list(takewhile(lambda t_s: t_s < 30, schedule(Load(rate=1000, ramp=20), 1)))
    assert np.histogram(times, [0, 10, 20, 30])[0] == pytest.approx([2500, 7500, 10_000], rel=0.05)


def test_the_seed_fixes_the_schedule():
    assert first(9, "1/1", rate=5) == first(9, "1/1", rate=5) != first(9, "1/2", rate=5)


@pytest.mark.parametrize(
    ("load", "expected"),
    [({}, [0, 0, 0, 0]), ({"ramp": 8}, [0, 2, 4, 6]), ({"ramp": 8, "spawn_rate": 2}, [0, 0.5, 1, 1.5])],
)
def test_when_users_start(load, expected):
    assert start_offsets(Load(users=4, **load)) == expected


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=8))
def test_a_mix_is_never_a_whole_turn_from_its_weights(weights):
    given_turns = np.cumsum(np.eye(len(weights))[list(islice(apportion(weights), 200))], axis=0)
    shares = np.outer(np.arange(1, 201), weights) / sum(weights)
    assert np.abs(given_turns - shares).max() < 1 + 1e-9


def test_whole_weights_are_met_exactly():
    assert sorted(islice(apportion([5, 3, 2]), 10)) == [0] * 5 + [1] * 3 + [2] * 2
