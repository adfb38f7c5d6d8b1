"""How often the gate is wrong, on seeded runs with five repeats a side. `pytest -s -m ''` prints the rates."""

import numpy as np
import pytest
from reports import DECLARED, cell

from llmload.report import gate
from llmload.report.catalogue import Catalogue
from llmload.report.matching import Match

CATALOGUE = Catalogue(DECLARED)
NOISE = {"1 cell": [0.05], "21 cells": [0.05] * 21, "21 uneven cells": [0.05, *np.linspace(0.02, 0.08, 20)]}
SLOW = pytest.mark.slow


def alarms(path, tolerance, noise, factor, trials):
    """The share of comparisons that fail when the first cell's figure is multiplied by `factor`."""
    rng, gates = np.random.default_rng(1), [gate.parse(f"{path}:{tolerance}", CATALOGUE)]
    matches = [Match(str(n), "", None, None, [[cell() for _ in range(5)] for _ in "ab"]) for n in range(len(noise))]
    cells = [each for match in matches for side in match.sides for each in side]
    failed = 0
    for _ in range(trials):
        values = rng.normal(1, np.array(noise)[:, None, None], (len(noise), 2, 5))
        values[0, 1] *= factor
        for each, value in zip(cells, values.ravel().tolist(), strict=True):
            each.metrics[path] = value
        failed += gate.exit_code(gate.judge(gates, matches, ["a", "b"], CATALOGUE)) != 0
    return failed / trials


@pytest.mark.parametrize(("path", "factor"), [("ttft_s.p99", 1.15), pytest.param("output_tok_s", 0.85, marks=SLOW)])
@pytest.mark.parametrize("tolerance", ["0%", "5%", "10%"])
@pytest.mark.parametrize("cells", ["1 cell", *(pytest.param(name, marks=SLOW) for name in list(NOISE)[1:])])
def test_false_alarms_and_catches(cells, tolerance, path, factor):
    false, caught = (alarms(path, tolerance, NOISE[cells], each, 1000) for each in (1, factor))
    print(f"{cells}, {path}:{tolerance}: false alarms {false:.1%}, caught {caught:.1%}")
    assert false <= 0.05
    assert caught >= (0.6 if "uneven" in cells else 0.9)  # cells that are not alike can lend each other little
