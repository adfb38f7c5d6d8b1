import math
import random
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmload.config import validate
from llmload.errors import UsageError
from llmload.model import units
from llmload.model.units import Distribution
from llmload.scenario import thresholds


class Lengths(units.Settings, frozen=True):
    tokens: units.Tokens = Distribution(1)
    pause: units.Pause = Distribution(0)


@pytest.mark.parametrize(
    ("parse", "spellings", "value"),
    [
        (units.parse_count, [32768, 32768.0, "32768", "32K", "32k", "32 K", "32_768", "3.2768e4"], 32768),
        (units.parse_count, ["1.5K", "1536"], 1536),
        (units.parse_count, ["1M"], 1024 * 1024),
        (units.parse_seconds, [90, "90", "90s", "90 s", "1m30s", "1m 30s", "1.5m", "1.5min", "90000ms", "9e1"], 90),
        (units.parse_seconds, ["1d2h3m4s"], 86400 + 7200 + 180 + 4),
        (units.parse_seconds, ["9ms", "9e-3", ".009"], 0.009),
        (units.parse_bytes, ["24GiB", "24G", "24Gi", "24 gib"], 24 * 2**30),
        (units.parse_bytes, ["24GB", "24e9"], 24 * 10**9),
        (units.parse_rate, ["inf", ".inf", ".Inf", "+.inf", "INF", "Infinity", "∞", math.inf], math.inf),
        (units.parse_rate, [0.5, "0.5/s", "30/min"], 0.5),
        (units.parse_share, ["7%", 0.07], 0.07),
    ],
)
def test_spellings(parse, spellings, value):
    assert [parse(spelling) for spelling in spellings] == [value] * len(spellings)


@pytest.mark.parametrize(
    ("parse", "text", "advice"),
    [
        (units.parse_count, "1,000", "comma"),
        (units.parse_count, "1.000", "whole number"),
        (units.parse_count, "1.5", "whole number"),
        (units.parse_count, "010", "leading zero"),
        (units.parse_count, True, "not a count"),
        (units.parse_count, "-1", "not a count"),
        (units.parse_count, "0x10", "not a count"),
        (units.parse_count, "inf", "not a count"),
        (units.parse_count, "1e999", "too large"),
        (units.parse_seconds, "1:30", "1m30s"),
        (units.parse_seconds, "1m30", "1m30s"),
        (units.parse_seconds, "0,5s", "comma"),
        (units.parse_seconds, "nan", "not a duration"),
        (units.parse_rate, "0", "above zero"),
        (units.parse_rate, "-.inf", "not a rate"),
        (units.parse_share, "25", "25%"),
    ],
)
def test_doubtful_spellings_are_refused(parse, text, advice):
    with pytest.raises(ValueError, match=advice):
        parse(text)


@given(st.text("0123456789.,_eE+- kmsdhi%/:", max_size=12) | st.floats() | st.integers())
def test_a_quantity_is_finite_and_not_negative_or_refused(text):
    for parse in (units.parse_count, units.parse_seconds, units.parse_bytes, units.parse_number, units.parse_share):
        try:
            assert 0 <= parse(text) < math.inf
        except ValueError as error:
            assert "could not convert" not in str(error)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("8K", Distribution(8192)),
        ({"uniform": ["1K", "2K"]}, Distribution(1024, 2048, "uniform")),
        ({"uniform": {"min": 1, "max": 5}}, Distribution(1, 5, "uniform")),
        ({"normal": {"mean": "1K", "stddev": 100}, "min": 8}, Distribution(1024, 100, "normal", min=8)),
        ({"lognormal": {"median": "8K", "sigma": 0.6}, "max": "64K"}, Distribution(8192, 0.6, "lognormal", max=65536)),
    ],
)
def test_distributions_are_read_and_written_back(written, expected):
    settings = validate.convert({"tokens": written}, Lengths)
    assert settings.tokens == expected
    assert validate.convert(validate.plain(settings), Lengths) == settings


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        (0, "above zero"),
        ([1, 2], "uniform: "),
        ({"gauss": {"mean": 1}}, "normal: "),
        ({"uniform": [5, 1]}, "swap"),
        ({"normal": {"mean": 9, "stddev": 1}, "min": 5, "max": 2}, "swap"),
        ({"lognormal": {"median": 9, "sigma": 1, "max": 20}}, "beside"),
        ({"lognormal": {"median": "8K", "sigma": 2000}}, "logarithm"),
    ],
)
def test_bad_distributions(written, advice):
    with pytest.raises(UsageError, match=advice):
        validate.convert({"tokens": written}, Lengths)


def test_draws_have_the_quartiles_of_their_shape():
    def quartiles(pause):
        distribution, rng = validate.convert({"pause": pause}, Lengths).pause, random.Random(1)
        return statistics.quantiles([distribution.draw(rng) for _ in range(20_000)])

    z = 0.6745
    assert quartiles({"uniform": ["2s", "6s"]}) == pytest.approx([3, 4, 5], rel=0.02)
    assert quartiles({"normal": {"mean": 10, "stddev": 2}, "min": 9}) == pytest.approx([9, 10, 10 + 2 * z], rel=0.02)
    lognormal = {"lognormal": {"median": 4, "sigma": 0.5}, "max": 5}
    assert quartiles(lognormal) == pytest.approx([4 * math.exp(-z / 2), 4, 5], rel=0.02)


UNITS = {"user_tok_s.min": "tok/s", "error_rate": "share", "kv.live_tokens": "tokens", "latency.p99": "s", "wait": "ms"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("user_tok_s.min > 20", ("user_tok_s.min", ">", 20)),
        ("round.2.ttft_s.p99<=500ms", ("round.2.ttft_s.p99", "<=", 0.5)),
        ("error_rate < 1%", ("error_rate", "<", 0.01)),
        ("error_rate == 0", ("error_rate", "==", 0)),
        ("kv.loaded_bytes >= 2GiB", ("kv.loaded_bytes", ">=", 2**31)),
        ("kv.live_tokens < 1M", ("kv.live_tokens", "<", 2**20)),
        ("kv.live_share < 1.5", ("kv.live_share", "<", 1.5)),
        ("user_tok_s.min > 20 tok/s", ("user_tok_s.min", ">", 20)),
        ("latency.p99 < 500ms", ("latency.p99", "<", 0.5)),
        ("wait < 2s", ("wait", "<", 2000)),
        ("wait < 200", ("wait", "<", 200)),
    ],
)
def test_thresholds(text, expected):
    assert thresholds.parse(text, UNITS.get) == expected


@pytest.mark.parametrize(
    "text",
    [
        "ttft_s.p99",
        "a = 1",
        "a => 1",
        "a < 1 < 2",
        "user_tok_s.min > 5ms",
        "ttft_s.p99 < 5%",
        "error_rate < 1s",
        "error_rate < 5",
    ],
)
def test_bad_thresholds(text):
    with pytest.raises(ValueError, match="write"):
        thresholds.parse(text, UNITS.get)


@pytest.mark.parametrize(
    ("text", "low", "high", "holds"),
    [
        ("a < 2", 0, 1, True),
        ("a < 2", 1, 2, None),
        ("a < 2", 2, math.inf, False),
        ("a == 0", 0, 0, True),
        ("a == 1", 0, 2, None),
        ("a == 0", 1, 2, False),
    ],
)
def test_a_threshold_on_a_range(text, low, high, holds):
    assert thresholds.parse(text, UNITS.get).holds_between(low, high) is holds
