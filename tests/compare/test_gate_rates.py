"""How often the gate is wrong, on seeded runs with five repeats a side. `pytest -s -m ''` prints the rates."""

import numpy as np
import pytest
from reports import DECLARED, cell

from llmload.analysis.checks import exit_for
from llmload.compare import regression, same_work
from llmload.compare.match import Match
from llmload.model.metric_index import MetricIndex
from llmload.model.repeats import Repeats
from llmload.model.report import Counts
from llmload.stats import distribution

INDEX = MetricIndex(DECLARED)
NOISE = {"1 cell": [0.05], "21 cells": [0.05] * 21, "21 uneven cells": [0.05, *np.linspace(0.02, 0.08, 20)]}
SLOW = pytest.mark.slow


def outcomes(path, tolerance, noise, factor, trials):
    """The shares of comparisons that fail and that are unknown, with the first cell's figure times `factor`."""
    rng, gates = np.random.default_rng(1), [regression.parse(f"{path}:{tolerance}", INDEX)]
    matches = [
        Match(str(n), "", None, None, {run: Repeats(cell() for _ in range(5)) for run in "ab"})
        for n in range(len(noise))
    ]
    cells = [each for match in matches for side in match.sides.values() for each in side]
    codes = []
    for _ in range(trials):
        values = rng.normal(1, np.array(noise)[:, None, None], (len(noise), 2, 5))
        values[0, 1] *= factor
        for each, value in zip(cells, values.ravel().tolist(), strict=True):
            each.metrics[path] = value
        codes.append(exit_for({remark.level for remark in regression.judge(gates, matches, INDEX)}))
    return codes.count(1) / trials, codes.count(3) / trials


@pytest.mark.parametrize(("path", "factor"), [("ttft_s.p99", 1.15), pytest.param("output_tok_s", 0.85, marks=SLOW)])
@pytest.mark.parametrize("tolerance", ["0%", "5%", "10%"])
@pytest.mark.parametrize("cells", ["1 cell", *(pytest.param(name, marks=SLOW) for name in list(NOISE)[1:])])
def test_false_alarms_and_catches(cells, tolerance, path, factor):
    (false, doubted), (caught, unsure) = (outcomes(path, tolerance, NOISE[cells], each, 1000) for each in (1, factor))
    missed = max(0, 1 - caught - unsure)
    print(
        f"{cells}, {path}:{tolerance}: the same server fails {false:.1%}, is unknown {doubted:.1%};"
        f" a slower one fails {caught:.1%}, is unknown {unsure:.1%}, passes {missed:.1%}"
    )
    assert missed <= (0.1 if tolerance == "10%" else 0.01)
    assert false <= 0.05
    assert caught >= (0.6 if "uneven" in cells else 0.9)  # cells that are not alike can lend each other little


@SLOW
@pytest.mark.parametrize("cells", NOISE)
def test_a_tolerance_well_above_the_noise_lets_the_same_server_pass(cells):
    false, doubted = outcomes("ttft_s.p99", "15%", NOISE[cells], 1, 1000)
    print(f"{cells}, ttft_s.p99:15%: the same server fails {false:.1%}, is unknown {doubted:.1%}")
    assert false + doubted <= 0.03


@SLOW
@pytest.mark.parametrize("sigma", [0.5, 1])
@pytest.mark.parametrize("count", [10, 30, 300])
def test_replies_of_natural_length_are_seldom_taken_for_other_work(count, sigma):
    rng = np.random.default_rng(1)

    def side():
        metrics = distribution("output_tokens", rng.lognormal(5, sigma, count))
        return Repeats([cell(metrics=metrics, requests=Counts(ok=count))])

    doubted = np.mean([any(same_work.differences({"a": side(), "b": side()})) for _ in range(1000)])
    print(f"{count} replies, sigma {sigma}: {doubted:.1%}")
    assert doubted <= (0.005 if count > 10 else 0.03)
