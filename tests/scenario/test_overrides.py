"""Sweeps, and what --set and Locust's flags do to them."""

import json

import pytest

from llmload.scenario import loader

BASE = "workload: {kind: fixed, output_tokens: 8}\nload: {users: 4, requests: 8}\n"
OPEN = "workload: {kind: fixed}\nload: {rate: 2, duration: 5, ramp: 2, arrivals: constant, max_in_flight: 3}\n"
MIX = "workload: [{kind: chat, output_tokens: 8}, {kind: rag, name: docs}]\nload: {users: 4, requests: 8}\n"
SIZES = """\
workload: {kind: followup, rounds: 3, weight: 2}
sweep:
  size:
    - {load.users: 4, workload.history_tokens: 32K}
    - {load.users: 8, workload.history_tokens: 16K}
    - {load.users: 8, workload.history_tokens: 32K}
  workload.output_tokens: [128, 512]
"""
MANAGED = BASE + (
    "server: {model: m}\nsweep:\n  kv:\n    - {load.users: 2, name: full}\n"
    "    - {load.users: 2, name: half, server.flags.kv-cache-memory-bytes: 1G}\n"
)


def names(plan):
    return [cell.name for cell in plan.cells]


def test_a_sweep_is_the_product_of_its_axes(plan):
    swept = plan(SIZES)
    assert names(swept) == [
        f"{size} output={output}"
        for size in ("users=4 history=32K", "users=8 history=16K", "users=8 history=32K")
        for output in (128, 512)
    ]
    assert swept.cells[3].axes == {"load.users": 8, "workload.history_tokens": 16384, "workload.output_tokens": 512}
    assert swept.cells[3].scenario.workload[0].history_tokens.a == 16384
    assert [swept.next_cell([False] * done) for done in range(7)] == [*swept.cells, None]


def test_the_stored_scenario_gives_the_same_cells(plan):
    swept = plan(SIZES)
    assert "history_tokens" not in swept.plain["workload"][0]
    assert plan(json.dumps(swept.plain)).cells == swept.cells


def test_each_repeat_is_a_cell(plan):
    cells = plan(BASE + "sweep: {seed: [1, 2]}", "load.repeats=2").cells
    expected = [(0, "seed=1", 1), (1, "seed=1", 2), (2, "seed=2", 1), (3, "seed=2", 2)]
    assert [(cell.index, cell.name, cell.repeat) for cell in cells] == expected


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [
        ("{load.rate: [0.5, .inf]}", ["rate=0.5", "rate=inf"]),
        ("{workload: [{kind: chat}, {kind: rag}]}", ["workload=chat", "workload=rag"]),
        ("{workload.kind: [chat, rag]}", ["kind=chat", "kind=rag"]),
        ("{workload.input_tokens: [{uniform: [64, 1K]}]}", ["input=uniform:min:64,max:1K"]),
        ("{target.model: [a/x], workload.model: [b/x]}", ["target.model=a/x workload.model=b/x"]),
        ("{a: [{name: x, seed: 1, load.users: 1}, {name: x, seed: 1, load.users: 2}]}", ["users=1 x", "users=2 x"]),
        ("{load: [{load.users: 1}, {}]}", ["users=1", "s"]),
        ("{target.headers.Authorization: [secret-one, secret-two]}", ["Authorization=***", "Authorization=*** #2"]),
    ],
)
def test_cell_names(plan, sweep, expected):
    assert names(plan(f"{BASE}sweep: {sweep}")) == expected


def test_a_name_is_the_whole_label_until_an_override_makes_it_untrue(plan):
    named = BASE + "sweep: {a: [{name: few, load.users: 1, seed: 1}, {name: many, load.users: 9, seed: 2}]}"
    assert names(plan(named)) == ["few", "many"]
    assert names(plan(named, users=2)) == ["seed=1", "seed=2"]


def test_users_replace_their_sweep_and_leave_no_duplicates(plan):
    swept = plan(SIZES, users=2)
    assert names(swept) == [f"history={history} output={output}" for history in ("32K", "16K") for output in (128, 512)]
    assert {cell.scenario.load.users for cell in swept.cells} == {2}
    assert swept.overrides[1:] == ["-u sets load.users to 2.", "The sweep over load.users is replaced by -u."]


def test_set_replaces_or_reshapes_a_sweep(plan):
    assert names(plan(SIZES, "workload.history_tokens=600", "workload.max_output_tokens=9")) == ["users=4", "users=8"]
    assert names(plan(SIZES, "sweep=null", users=1)) == ["s"]
    reshaped = plan(SIZES, "sweep.load.users=[1, 2]", "workload.output_tokens=9")
    assert names(reshaped) == [f"history={history} users={users}" for history in ("32K", "16K") for users in (1, 2)]


def test_users_replace_a_rate_and_a_search(plan, one):
    load = one(OPEN + "sweep: {load.rate: [1, 2]}", users=3).load
    assert (load.users, load.rate, load.max_in_flight) == (3, None, None)
    searched = plan(BASE + "search: {setting: load.users, from: 1, to: 9}\nthresholds: [error_rate < 1]", users=3)
    assert (searched.search, len(searched.cells), "search" in searched.plain) == (None, 1, False)


def test_run_time_replaces_requests_and_rounds(plan, one):
    load = one(BASE + "sweep: {load.requests: [1, 2]}", duration_s=7).load
    assert (load.duration, load.requests) == (7, None)
    timed = plan("workload: {kind: followup}\nload: {users: 1}\nsweep: {workload.rounds: [1, 2]}", duration_s=7.0)
    assert [cell.scenario.load.duration for cell in timed.cells] == [7]
    assert "-t sets load.duration to 7, in place of load.requests." in plan(BASE, duration_s=7.0).overrides


def test_spawn_rate_harms_neither_rounds_nor_a_rates_ramp(plan, one):
    assert len(plan(SIZES, spawn_rate=2.0).cells) == 6
    assert one(OPEN, spawn_rate=2.0).load.ramp == 2
    assert one(BASE, spawn_rate=2.0).load.spawn_rate == 2


def test_locusts_flags_win_over_set(one):
    assert one(BASE, "load.rate=9", "load.users=8", users=2).load.users == 2


@pytest.mark.parametrize(
    ("content", "override", "key", "rival"),
    [
        (BASE, "load.duration=5", "duration", "requests"),
        (OPEN, "load.requests=5", "requests", "duration"),
        (BASE, "load.rate=5", "rate", "users"),
        (OPEN, "load.users=5", "users", "rate"),
        (BASE, "workload.max_output_tokens=5", "max_output_tokens", "output_tokens"),
        (MIX, "workload.chat.max_output_tokens=5", "max_output_tokens", "output_tokens"),
    ],
)
def test_a_setting_replaces_its_rival(one, content, override, key, rival):
    plain = loader.to_plain(one(content, override))
    settings = plain["load"] | plain["workload"][0]
    assert (settings[key], settings[rival]) == (5, None)


def test_rivals_given_together_clash(errors):
    assert "remove one" in errors(BASE, "load.duration=5", "load.requests=5")


def test_set_reaches_all_of_a_mix_or_one(one, errors):
    def outputs(*overrides):
        return {w.label: w.output_tokens and w.output_tokens.a for w in one(MIX, *overrides).workload}

    assert outputs("workload.output_tokens=5") == {"chat": 5, "docs": 5}
    assert outputs("workload.docs.output_tokens=5") == {"chat": 8, "docs": 5}
    assert outputs("workload.output_tokens=null") == {"chat": None, "docs": None}
    assert outputs("workload.docs=null") == {"chat": 8}
    assert "no workload is named doc; did you mean docs?" in errors(MIX, "workload.doc.chunks=2")


def test_a_new_kind_starts_from_its_defaults(plan):
    changed = plan(SIZES, "workload.input_tokens=64", "workload.kind=fixed", "load.requests=4")
    assert names(changed) == ["users=4", "users=8"]
    (workload,) = changed.cells[0].scenario.workload
    assert (workload.kind, workload.input_tokens.a, workload.output_tokens, workload.weight) == ("fixed", 64, None, 2)
    assert len(plan(SIZES, "workload.kind=followup").cells) == 6


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("load.users", "write KEY=VALUE"),
        ("load..users=1", "write KEY=VALUE"),
        ("load.user=1", "--set: load.user: unknown key; did you mean users?"),
        ("load.users=", "load.users: '' is not a count"),
        ("load.users=[1", "--set load.users: not valid YAML"),
        ("load.users=[1, 2]", "a list is not a count"),
    ],
)
def test_bad_sets(errors, override, message):
    assert message in errors(BASE, override)


def test_a_given_host_is_not_labelled_with_flags_that_it_never_got(plan):
    assert names(plan(MANAGED, host=None)) == names(plan(MANAGED)) == ["full", "half"]
    given = plan(MANAGED, host="http://127.0.0.1:1")
    assert [(cell.name, cell.scenario.server) for cell in given.cells] == [("users=2", None)]
    assert any("`server` is not started" in note for note in given.overrides)


def test_overrides_are_printed_without_secrets(plan):
    sets = ("target.headers.Authorization=Bearer hunter2-a", "server={model: m, flags: {api-key: hunter2-b}}")
    notes = plan(BASE, *sets, host="http://me:hunter2-c@127.0.0.1:1").overrides
    assert len(notes) == 3 and "hunter2" not in " ".join(notes)
