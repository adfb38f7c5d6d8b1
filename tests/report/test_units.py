import numpy as np
import pytest

from llmload.formatting import quantity


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (0.0123, "s", "12.3 ms"),
        (0.00002, "s", "0.0200 ms"),
        (0.9996, "s", "1.00 s"),
        (1891.4, "s", "1,891 s"),
        (0.0, "s", "0 s"),
        (0.07, "share", "7%"),
        (1.0, "share", "100%"),
        (0.999999, "share", "99.99%"),
        (0.00001, "share", "0.00100%"),
        (1023, "bytes", "1,023 B"),
        (24 * 1024**3, "bytes", "24 GiB"),
        (8869.2, "tok/s", "8,869 tok/s"),
        (99.96, "", "100"),
        (-0.0, "", "0"),
        (np.int64(12), "", "12"),
        (None, "s", "-"),
        (float("nan"), "s", "-"),
        (float("inf"), "s", "inf"),
    ],
)
def test_quantity(value, unit, text):
    assert quantity(value, unit) == text
