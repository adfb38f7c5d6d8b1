"""Rules that span several settings."""

import re
from pathlib import Path

import pytest
from installed import load_plan

from llmload.errors import UsageError

FIXED = "workload: {kind: fixed}\n"
BASE = FIXED + "load: {users: 4, requests: 8}\n"
ROUNDS = "workload: {kind: followup}\nload: {users: 2}\n"
REPLAY = "{kind: replay, dataset: s.yaml}"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FIXED + "load: {users: 1, rate: 1, requests: 1}", "s.yaml:2: load.rate: a load has `users`"),
        (BASE + "thresholds: [error_rate < 5]", "write a share such as 0.25 or 25%"),
        (FIXED + "load: {requests: 1}", "s.yaml:2: load: set `users`"),
        (FIXED + "load: {users: 1}", "nothing ends the cell; set `duration` or `requests`, or give -t"),
        (FIXED + "load: {users: 1, requests: 1, duration: 1}", "`duration` or by `requests`"),
        (FIXED + "load: {rate: inf, duration: 1}", "needs `requests`"),
        (FIXED + "load: {rate: inf, requests: 1, warmup: 1s}", "counted warm-up"),
        (FIXED + "load: {rate: inf, requests: 1, ramp: 1s}", "remove the ramp"),
        (FIXED + "load: {users: 1, requests: 1, max_in_flight: 1}", "load.max_in_flight: this is for an open loop"),
        (FIXED + "load: {users: 1, requests: 1, arrivals: constant}", "load.arrivals: this is for an open loop"),
        (FIXED + "load: {rate: 1, requests: 1, start: steady}", "closed loop"),
        (FIXED + "load: {rate: 1, requests: 1, arrivals: {gamma: 1e-9}}", "gamma from"),
        (FIXED + "load: {users: 1e9, requests: 1}", "limit is 1,000,000"),
        (FIXED + "load: {rate: 1e12, duration: 1}", "load.rate: the limit is 100,000 a second"),
        (FIXED + "load: {rate: inf, requests: 1e6}", "load.requests: .*limit is 100,000 requests"),
        (FIXED + "load: {rate: inf, requests: 1e8, max_in_flight: 8}", "load.requests: .*1,000,000 with"),
        (FIXED + "load: {rate: inf, requests: 1, warmup: {requests: 1e8}}", "load.warmup: .*limit is 100,000"),
        ("workload: {kind: followup, rounds: 1e12}\nload: {users: 2}", "workload.rounds: the limit is 1,000,000"),
        (
            "workload: {kind: followup, history_tokens: 1e12}\nload: {users: 2}",
            "history_tokens: the limit is 16,777,216",
        ),
        ("workload: {kind: rag, chunks: 1e9}\nload: {users: 2, requests: 2}", "chunks: the limit is 16,777,216 tokens"),
        ("workload: {kind: followup, history_tokens: 1M}\nload: {users: 2000}", "load.users: 2,000 prompts at once"),
        ("workload: {kind: fixed, input_tokens: 1M}\nload: {rate: inf, requests: 2000}", "2,000 prompts at once"),
        (
            "workload: [{kind: followup}, {kind: followup, name: b, order: oldest_first}]\nload: {users: 2}",
            "same `order`",
        ),
        ("workload: {kind: followup}\nload: {rate: 1}", "needs `users`"),
        ("workload: [{kind: followup}, {kind: fixed}]\nload: {users: 2}", "mixed only with"),
        ("workload: [{kind: followup}, {kind: followup, name: b, rounds: 9}]\nload: {users: 2}", "same `rounds`"),
        (f"workload: {REPLAY}\nload: {{users: 2}}", "load.users: replay brings its own arrivals"),
        (f"workload: [{REPLAY}, {{kind: fixed}}]", "can't be in a mix"),
        ("workload:\n  kind: replay\n  dataset: gone.csv", "s.yaml:3: workload.dataset: .*gone.csv does not exist"),
        ("workload: [{kind: fixed}, {kind: fixed}]\nload: {users: 2, requests: 2}", "its own `name`"),
        ("workload: {kind: fixed, name: a.b}\nload: {users: 2, requests: 2}", "without dots"),
        (BASE + "thresholds: [workload.fixd.error_rate < 1]", "no workload is named fixd; did you mean fixed"),
        (ROUNDS + "thresholds: [round.3.error_rate < 1]", "no round 3; the workload has 2"),
        (BASE + "fail_on: [drfit]", r"s.yaml:3: fail_on\[0\]: .*did you mean drift"),
        (BASE + "plugins: {cots: {}}", "s.yaml:3: plugins.cots: .*did you mean cost"),
        (BASE + "plugins:\n  cost:\n    per_huor: 1", "s.yaml:5: plugins.cost.per_huor: .*did you mean per_hour"),
        (BASE + "plugins: {per_user: off}\nthresholds: [fairness > 0.9]", "per_user, which is off"),
        (BASE + "target: {model: '${MODEL}'}", r"s.yaml:3: target.model: \$\{MODEL\} is expanded only in"),
        (BASE + "target: {extra_body: {n: 2}}", "s.yaml:3: target.extra_body.n: several replies"),
        ("workload: {kind: fixed, extra_body: {stream: false}}", "s.yaml:1: workload.extra_body.stream: only a"),
        (BASE + "target: {extra_body: {max_tokens: 9}}", "target.extra_body.max_tokens: .*max_output_tokens"),
        (BASE + "server: {port: 80}", "set `model`"),
        (BASE + "server: {command: llama-server -m x}", "write a list"),
        (BASE + "server: {model: m, flags: {max-num-seqs: 1, --max_num_seqs: 2}}", "max-num-seqs again"),
        (BASE + "server: {model: m, flags: {a: '{load.rate}'}}", "server.flags.a: {load.rate} has no single value"),
        (BASE + "sweep: {load.users: 4}", "s.yaml:3: sweep.load.users: write a list"),
        (BASE + "sweep: {users: [4]}", "dotted key"),
        (BASE + "sweep:\n  load.users:\n    - 4\n    - 0", "s.yaml:6: load.users: must be above zero"),
        (BASE + "sweep: {load.users: [1], b: [{load.users: 2}]}", "sets load.users too"),
        (BASE + f"sweep: {{load.users: {[*range(1, 41)]}, seed: {[*range(40)]}}}", "more than 1,000 cells"),
        (BASE + f"sweep: {{a: {[{'name': 'a'}] * 1001}}}", "sweep.a: this makes more than 1,000 cells"),
        (BASE + f"sweep: {{seed: {[*range(900)]}}}\nname: {'x' * 9000}", "more than 4 MiB"),
        (BASE + f"sweep: {{a: [{ {f'server.env.V{n}': 1 for n in range(65)} }]}}", "more than 64 settings"),
        (FIXED + "load: {users: 1, requests: 1, repeats: 1e9}", "more than 1,000 cells"),
    ],
    ids=lambda value: value[-40:],
)
def test_refusals(errors, content, message):
    assert re.search(message, errors(content))


def test_a_trace_needs_no_load_and_rounds_need_no_end(one):
    assert one(f"workload: {REPLAY}").load.users is None
    assert one(ROUNDS).load.duration is None


def test_only_the_quickstart_has_a_host_of_its_own(errors):
    assert load_plan("quickstart").cells[0].scenario.target.host == "sim"
    assert "there is no host" in errors(BASE, host=None)
    assert load_plan("s.yaml", require_host=False).cells[0].scenario.target.host is None


@pytest.mark.parametrize(("overrides", "host"), [([], ""), ([], " "), (["target.host="], None)])
def test_an_empty_host_is_never_the_simulator(overrides, host):
    with pytest.raises(UsageError, match="the host is empty"):
        load_plan("quickstart", overrides, host=host, require_host=False)


def test_a_simulated_run_leaves_the_real_servers_addresses_alone(one):
    target = (
        "target: {host: 'http://a', metrics_urls: ['http://a/m'], tokenize_url: 'http://a/t', endpoint: completions}"
    )
    simulated = one(BASE + target).target
    assert (simulated.metrics_urls, simulated.tokenize_url, simulated.endpoint) == ((), None, "completions")


def test_a_run_is_simulated_or_real(errors):
    assert "not both" in errors(BASE + "sweep: {target.host: [sim, 'http://a']}", host=None)


def test_server_flags_follow_other_settings_in_each_cell(plan):
    server = (
        "server:\n  command: [serve, '--tag=u{load.users}']\n  env: {A: '${A}-{workload.input_tokens}'}\n"
        "  flags: {quoted: '{load.users}', bare: {load.users}, port: {port}, template: '{{m.role}}'}\n"
    )
    cells = plan(BASE + server + "sweep: {load.users: [2, 3]}", host=None).cells
    for cell, users in zip(cells, (2, 3), strict=True):
        server = cell.scenario.server
        assert server.flags == {"quoted": users, "bare": users, "port": "{port}", "template": "{{m.role}}"}
        assert (server.command, server.env) == (("serve", f"--tag=u{users}"), {"A": "${A}-256"})


def test_a_locustfile_brings_its_own_users(one, errors):
    scenario = load_plan(None, ["slo.ttft_s=2s"], host="sim", users=5, duration_s=9).cells[0].scenario
    assert (scenario.name, scenario.workload, scenario.load.users, scenario.slo.ttft_s) == ("locustfile", (), None, 2)
    assert one("thresholds: [workload.mine.error_rate < 1]", own_users=True).workload == ()
    assert "s.yaml:1: workload: this locustfile has its own users" in errors(BASE, own_users=True)


def test_the_reference_names_every_key():
    page = (Path(__file__).parents[2] / "docs/scenarios.md").read_text()
    plain = load_plan("quickstart", ["server.model=m", "slo.ttft_s=1"]).plain
    target = plain["target"]
    sections = (plain, target, target["timeouts"], target["tls"], plain["load"], plain["server"], plain["slo"])
    assert [key for section in sections for key in section if not re.search(rf"`(\w+\.)?{key}[`.]", page)] == []


def test_a_limit_is_read_by_its_metrics_unit(plan, install):
    install(
        mine='@hookimpl\ndef declare():\n    return Declaration(metrics=[Metric("latency", "s", "lower", "", STATS)])'
    )
    rules = "thresholds: [kv.live_tokens < 1M, kv.live_share < 1.5, latency.p99 < 500ms]\nfail_on: [capacity]"
    assert len(plan(BASE + rules).cells[0].scenario.thresholds) == 3


def test_an_endpoint_is_the_name_of_a_protocol_in_any_case(one, errors):
    fixed = "workload: {kind: fixed}\nload: {users: 1, requests: 1}\n"
    assert one(fixed + "target: {endpoint: Completions}").target.endpoint == "completions"
    assert "s.yaml:3: target.endpoint: 'grpc' is not known; use one of chat, completions" in errors(
        fixed + "target: {endpoint: grpc}"
    )
