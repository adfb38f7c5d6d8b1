"""Scenario files as people write and save them."""

import enum
import json
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from installed import load_plan, scenario_from_plain

from llmload.config import validate
from llmload.errors import UsageError
from llmload.model.units import Seconds, Settings
from llmload.scenario import loader

CLEAN = """\
name: café 😀
workload:
  kind: fixed
  input_tokens: 2K
load:
  users: 4
  duration: 1m30s
"""
BASE = "workload: {kind: fixed}\nload: {users: 1, requests: 1}\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-32"),
        CLEAN.replace("fixed", "&a fixed").replace("4", "&a 4"),
        b"\xfe\xff" + CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t\n").replace(": ", ":\t"),
        f"---\n# a comment\n{CLEAN}\nplugins:\n---\n",
        json.dumps(yaml.safe_load(CLEAN), indent="\t"),
        json.dumps(yaml.safe_load(CLEAN), separators=(",", ":")),
        CLEAN.replace("users: 4", "<<: {users: 4, duration: 5}"),
    ],
)
def test_however_it_was_saved(one, content):
    scenario = one(content)
    assert (scenario.name, scenario.workload[0].input_tokens.a, scenario.load.duration) == ("café 😀", 2048, 90)
    assert scenario == one(CLEAN)


def test_every_error_comes_at_once_with_its_line(errors):
    found = errors(
        "workload:\n  kind: followup\n  histroy_tokens: 1K\n"
        "load:\n  users: 1.5\n  drain: 1\n  drain: 2\n"
        "target: {endpoint: chta}\n"
        "users: 3\n"
        "thresholds:\n  - error_rate < 1%\n  - eror_rate < 1%\n"
        "simulator: {kv_cache_token: 1K}\n",
        host=None,
    )
    expected = [
        ("s.yaml:7: drain:", "first at s.yaml:6"),
        ("s.yaml:3: workload.histroy_tokens:", "did you mean history_tokens?"),
        ("s.yaml:5: load.users:", "whole number"),
        ("s.yaml:8: target.endpoint:", "did you mean chat?"),
        ("s.yaml:9: users:", "belongs under `load`"),
        ("s.yaml:13: simulator.kv_cache_token:", "did you mean kv_cache_tokens?"),
        ("s.yaml:12: thresholds[1]:", "did you mean error_rate?"),
    ]
    for line, (start, advice) in zip(found.splitlines(), expected, strict=True):
        assert line.startswith(start) and advice in line


def test_the_type_of_a_setting_decides_what_a_word_means(one):
    scenario = one(
        "name: no\nstore_text: on\nworkload: {kind: fixed, model: 1.10}\nload: {users: 1e3, requests: '8'}\n"
        "target: {headers: {X-Id: 010}, extra_body: {a: 1e3, b: '1', c: true, d: 1:30, e: 'no', f: null, g: -2}}\n"
    )
    assert (scenario.name, scenario.store_text, scenario.workload[0].model) == ("no", True, "1.10")
    assert (scenario.load.users, scenario.load.requests, scenario.target.headers) == (1000, 8, {"X-Id": "010"})
    assert scenario.target.extra_body == {"a": 1000, "b": "1", "c": True, "d": "1:30", "e": "no", "f": None, "g": -2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BASE + "target: {extra_body: {thinking: no}}", r"s.yaml:3: target.extra_body.thinking: no is ambiguous"),
        (BASE + "seed: true", "s.yaml:3: seed: 'true' is not a count"),
        (BASE + "seed:", "s.yaml:3: seed: has no value"),
        (BASE + "slo: {ttft_s: 1,000}", "write 1,000 as 1000"),
        (BASE + "sweep: {load.users: [1,000]}", "leading zero"),
        (BASE + "target: {model:smol}", "space after the colon"),
        (BASE + "load.users: 3", "nest them"),
        (BASE + "target:\n  headers:\n    X-Id: {conversation}", "s.yaml:5: .* in quotes"),
        (BASE + "target:\n\tmodel: a", "s.yaml:4: .* tabs"),
        (BASE + "target: {model: a\nseed: 2", "s.yaml:4: not valid YAML.* starts at s.yaml:3"),
        (f"```yaml\n{BASE}```", "s.yaml:1: .* Markdown"),
        ("name:\xa0a\n" + BASE, "no-break space"),
        ('// mine\n{\n  "name": "a"\n}', "// comments"),
        (BASE + "---\n" + BASE, "second document"),
        (BASE + "name: !!python/object/apply:pathlib.Path.touch [ran]", "s.yaml:3: YAML tags"),
        (BASE + "name: &a [*a]", "needs a finished &a"),
        (BASE + "name: " + "[" * 500, "nested more than 32"),
        (BASE + "#" * 300_000, "at most 256 KiB"),
        (BASE + "name: \0", "control characters"),
        (BASE.encode() + "name: café".encode("latin-1"), "s.yaml:3: this is not UTF-8"),
        ("", "a scenario is a mapping"),
        ("load: {users: 1}", "workload: is missing"),
        ("workload: {input_tokens: 4}", "`kind` is missing; use one of fixed, followup"),
        ("workload: {kind: follow-up}", "did you mean followup"),
        ("workload: fixed", r"\{kind: ...\}"),
        ("workload: {kind: replay}", "workload.dataset: is missing"),
        ("workload: {kind: fixed}\nload: {rate: 1, requests: 1, arrivals: gamma}", r"constant, or \{gamma: ...\}"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_refusals(plan, content, message):
    with pytest.raises(UsageError, match=message):
        plan(content)


@pytest.mark.parametrize(
    ("first", "link", "message"),
    [
        ("[x]", "[@, @, @, @, @, @, @, @, @]", "256 KiB"),
        ("{x: 1}", "{<<: [@, @, @, @, @, @, @, @, @]}", "256 KiB"),
        ("x" * 100_000, "[@]", "256 KiB"),
        ("[x]", "[[[[@]]]]", "nested more than 32"),
    ],
    ids=["wide", "merged", "long", "deep"],
)
def test_alias_bombs(errors, first, link, message):
    lines = [f"a0: &a0 {first}"] + [f"a{n}: &a{n} {link.replace('@', f'*a{n - 1}')}" for n in range(1, 30)]
    assert message in errors("\n".join(lines))


def test_an_unknown_scenario_names_the_nearest():
    with pytest.raises(UsageError, match=r"No such file.*did you mean quickstart"):
        load_plan("quikstart")


def test_paths_are_relative_to_the_file_or_for_set_to_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "in"
    folder.mkdir()
    for path in (folder / "a.json", tmp_path / "a.json"):
        path.touch()
    (folder / "s.yaml").write_text(
        "target: {host: h, tls: {ca: ca.pem}}\nworkload: {kind: chat, dataset: a.json}\nload: {users: 1, requests: 1}"
    )

    def load(*overrides):
        return load_plan("in/s.yaml", overrides).cells[0].scenario

    assert (loader.files(load()), load().target.tls.ca) == ([folder / "a.json"], str(folder / "ca.pem"))
    assert loader.files(load("workload.dataset=a.json")) == [tmp_path / "a.json"]
    assert loader.files(load("workload.dataset=multilingual")) == []


class Colour(enum.Enum):
    RED = "red"


class Inner(Settings, frozen=True):
    wait: Seconds = 1.0

    def __post_init__(self):
        if self.wait > 60:
            raise ValueError("wait a minute at most")


class Strangers(Settings, frozen=True, kw_only=True):
    """A third party's settings, with types that the built-in ones do not use."""

    needed: int
    small: Annotated[float, msgspec.Meta(le=1)] = 0.0
    colour: Colour = Colour.RED
    pair: tuple[int, str] = (0, "")
    level: Literal[1, 2] = 1
    either: str | int = ""
    inner: dict[str, list[Inner]] = {}
    where: Path | None = None


def test_any_settings_class_is_walked():
    written = {"needed": "-2K", "small": "-0.5", "pair": ["1", 2], "level": "2", "either": 3, "where": "/tmp/x"}
    settings = validate.convert(written | {"inner": {"a": {"wait": "9ms"}}}, Strangers)
    assert settings == Strangers(
        needed=-2048, small=-0.5, pair=(1, "2"), level=2, either=3, inner={"a": [Inner(0.009)]}, where=Path("/tmp/x")
    )
    assert validate.convert(json.loads(json.dumps(validate.plain(settings))), Strangers) == settings

    with pytest.raises(UsageError) as raised:
        validate.convert(
            {"small": 2, "colour": "blue", "pair": [1], "inner": {"a": [{}, {"wait": "2m"}]}}, Strangers, "p"
        )
    keys = [line.partition(":")[0] for line in str(raised.value).splitlines()]
    assert keys == ["p.small", "p.colour", "p.pair", "p.inner.a[1]", "p.needed"]


FULL = """\
target: {host: sim, headers: {A: b}, tls: {ca: x}, extra_body: {a: [1]}}
workload: [{kind: fixed, input_tokens: {uniform: [64, 1K]}}, {kind: chat, name: c, model: {a: 1}}]
load: {rate: 2, requests: 3, arrivals: {gamma: 2}, warmup: {requests: 1}}
thresholds: [error_rate < 1%]
server: {model: m, flags: {n: "{load.rate}"}}
simulator: {speed: 2}
plugins: {server_metrics: {timeout: 1}}
"""
ENDINGS = ["", "sweep: {seed: [1, 2], x: [{load.rate: 3}]}", "search: {setting: load.rate, from: 1, to: 4}"]
KEYS = [
    f"{section}{key}"
    for section, keys in {
        "": "name seed target workload load thresholds fail_on server simulator plugins sweep search slo",
        "target.": "host tls tls.ca headers extra_body",
        "workload.": "kind name c c.kind c.dataset c.turns model input_tokens input_tokens.uniform input_tokens.max",
        "load.": "users rate arrivals warmup repeats duration",
        "server.": "flags flags.n command env",
        "plugins.": "server_metrics server_metrics.prometheus x",
        "sweep.": "x seed workload load.users workload.kind target.host",
        "search.": "setting from to step",
    }.items()
    for key in keys.split()
]
WORDS = st.sampled_from([*KEYS, "kind", "fixed", "followup", "replay", "sim", "inf", "no", "{load.users}", "${A}", ""])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 9) | st.integers() | st.floats() | st.text(max_size=4) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=5,
)


def survives(plan, content, *overrides):
    """Either it is refused, or each cell reaches a worker unchanged."""
    try:
        loaded = plan(content, *overrides, host=None)
    except UsageError as error:
        return bool(str(error))
    json.dumps(loaded.plain, allow_nan=False)
    scenarios = [cell.scenario for cell in (*loaded.cells, loaded.next_cell([]))]
    return all(scenario_from_plain(json.loads(json.dumps(loader.to_plain(s), allow_nan=False))) == s for s in scenarios)


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_undamaged_scenario_loads(plan, ending):
    assert plan(FULL + ending).cells and survives(plan, FULL + ending)


@given(st.sampled_from(ENDINGS), st.lists(st.tuples(st.sampled_from(KEYS), VALUES), max_size=2))
def test_no_value_anywhere_crashes_the_loader(plan, ending, changes):
    sets = [f"{key}={yaml.safe_dump(value, default_flow_style=True)}" for key, value in changes]
    assert survives(plan, FULL + ending, *sets)


@given(st.sampled_from(ENDINGS), st.integers(0, 380), st.integers(0, 12), st.binary(max_size=3) | WORDS.map(str.encode))
def test_no_damage_to_a_file_crashes_the_loader(plan, ending, at, length, damage):
    data = (FULL + ending).encode()
    assert survives(plan, data[:at] + damage + data[at + length :])
