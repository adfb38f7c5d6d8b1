import numpy as np
import pytest
from installed import compare
from reports import DECLARED, cell, report

from llmload.compare.match import match
from llmload.compare.statistics import contrast
from llmload.errors import UsageError
from llmload.model.report import Check, Counts, Uncertainty
from llmload.model.sections import Finding, Metric
from llmload.report import console, html, markdown
from llmload.report.text import as_text

# A published comparison of a TPU with two A100s: each shape's best output rate in tok/s, and its median TPOT in ms.
SHAPES = {
    (1024, 256): (1004, 740, 44.7, 114.8),
    (4096, 512): (403, 430, 29.7, 153.1),
    (8000, 1000): (263, 380, 22.3, 129.4),
}


def platform(side, dtype):
    cells = [
        cell(
            f"input={tokens_in} rate={rate}",
            {"output_tok_s": best[side] * share, "tpot_s.p50": best[side + 2] / 1000 * share},
            workload={"input_tokens": tokens_in, "output_tokens": tokens_out, "model": dtype},
            load={"rate": rate, "requests": 1000},
            more={"target": {"host": f"http://{dtype}"}, "plugins": {"cost": {"per_hour": 10 + side}}},
        )
        for (tokens_in, tokens_out), best in SHAPES.items()
        for rate, share in [(1.0, 0.3), (2.0, 0.6), (4.0, 0.9), (8.0, 0.95), (16.0, 1), (32.0, 0.99), ("inf", 0.98)]
    ]
    return report(*cells[:: 1 - 2 * side], cache={"cache_dtype": dtype})


def test_two_platforms_over_three_shapes():
    result = compare({"tpu": platform(0, "fp8"), "a100": platform(1, "auto")})
    saturation, there, _, differed = result.summary.headline
    assert as_text(saturation, 99).rows == [
        ["input=1024", "1,004 tok/s", "740 tok/s", "tpu", "1.36x"],
        ["input=4096", "403 tok/s", "430 tok/s", "a100", "1.07x"],
        ["input=8000", "263 tok/s", "380 tok/s", "a100", "1.44x"],
    ]
    assert result.summary.verdict.startswith("The winner changes with the shape.")
    assert "tpu leads by 1.36x on input=1024; a100 leads by 1.07x on input=4096 and by 1.44x" in result.summary.verdict
    assert as_text(there, 99).rows[0] == ["TPOT p50, input=1024", "44.7 ms", "115 ms", "2.57x"]
    assert differed.rows[0] == ["reported.cache.cache_dtype", "fp8", "auto"]
    assert ["plugins.cost.per_hour", "$10", "$11"] in differed.rows
    text = markdown.render(result.with_every_figure)
    assert "The KV data type differs: fp8 in tpu, auto in a100." in text
    assert "| input=1024 rate=16.0 | 1,004 tok/s | 740 tok/s | 0.74x (worse) |" in text
    chart = result.sections["shape-0"].charts[0]
    assert [(series.name, series.x[-1], series.y[4]) for series in chart.series] == [
        ("tpu", "all at once", 1004),
        ("a100", "all at once", 740),
    ]
    assert result.exit_code == 0


@pytest.mark.parametrize(
    ("other", "matched"),
    [
        ({"workload": {"dataset": "/elsewhere/a.json"}}, True),
        ({"workload": {"dataset": "C:\\data\\a.json", "name": "x", "slo": {"ttft_s": 1}}}, True),
        ({"load": {"users": 4.0, "repeats": 5, "rate": None}}, True),
        ({"workload": {"dataset": "/data/b.json"}}, False),
        ({"load": {"users": 5}}, False),
        ({"load": {"users": 4, "requests": 10}}, False),
    ],
)
def test_what_makes_cells_match(other, matched):
    base = {"workload": {"dataset": "/data/a.json"}}
    assert (len(match({"a": report(cell(**base)), "b": report(cell("renamed", **base | other))})) == 1) == matched


def test_cells_that_differ_in_a_server_flag_are_not_repeats():
    def capped(cap):
        return cell(f"cap {cap}", more={"server": {"flags": {"max-num-seqs": cap}}})

    matches = match({"a": report(capped(2), capped(2), capped(8)), "b": report(capped(8))})
    assert [(each.name, [len(side) for side in each.sides.values()]) for each in matches] == [
        ("cap 2", [2, 0]),
        ("cap 8", [1, 1]),
    ]
    assert len(match({"a": report(capped(2)), "b": report(capped(8))})) == 1


def test_the_interval_is_welchs():
    # Both sides vary by 10%, so the error is sqrt(2 x 0.01 / 3), on 4 degrees of freedom, where t is 2.776.
    margin = np.exp(2.776 * np.sqrt(0.02 / 3))
    assert contrast([9, 10, 11], [18, 20, 22]).interval() == pytest.approx((2 / margin, 2 * margin), rel=1e-3)
    assert contrast([9, 10, 11], [18, 22]).interval() is None


def repeats(path, values, **fields):
    return report(*(cell(metrics={path: value}, **fields) for value in values))


def test_a_lead_within_noise_wins_nothing():
    result = compare({"a": repeats("output_tok_s", [90, 100, 110]), "b": repeats("output_tok_s", [92, 102, 112])})
    assert result.summary.verdict == "No run has clearly the highest output rate. No latency changed clearly."


@pytest.mark.parametrize(
    ("gate", "before", "after", "code"),
    [
        ("ttft_s.p99:10%", [1.0], [1.1], 0),
        ("ttft_s.p99:0.1", [1.0], [1.11], 1),
        ("ttft_s.p99:10%", [1.0], [0.5], 0),
        ("output_tok_s:10%", [100.0], [89.0], 1),
        ("output_tok_s:10%", [100.0], [200.0], 0),
        ("output_tok_s:10%", [100.0] * 3, [0.0] * 3, 1),
        ("error_rate:10%", [0.0] * 3, [0.0] * 3, 0),
        ("error_rate:10%", [0.0] * 3, [0.1, 0.11, 0.12], 1),
        ("ttft_s.p99:10%", [0.5, 1.0, 1.5], [0.6, 1.2, 1.8], 3),
        ("ttft_s.p99:10%", [0.5, 1.0, 1.5], [0.5, 1.1, 1.5], 0),
        ("ttft_s.p99:10%", [1.0] * 3, [1.2] * 3, 1),
        ("ttft_s.p99:10%", [1.0] * 3, [1.0, 1.0, 100.0], 3),
        ("round.2.ttft_s.p99:10%", [1.0], [2.0], 1),
        ("ttft_s.p99:10%", [1.0], [None], 3),
        ("ttft_s.p99:10%", [1.0, None], [1.0, 1.0], 3),
    ],
)
def test_the_gate(gate, before, after, code):
    path = gate.split(":")[0]
    assert compare({"a": repeats(path, before), "b": repeats(path, after)}, [gate]).exit_code == code


@pytest.mark.parametrize(
    "after",
    [
        report(cell(metrics={"ttft_s.p99": 9.0}), cell("extra", load={"users": 9})),
        report(cell(outcome="stopped")),
        report(cell(), complete=False),
        report(cell(uncertain={"ttft_s.p99": Uncertainty(("client_bound",))})),
        report(cell(findings=[Finding("worker_lost", "invalid", "Gone.")])),
        report(cell(), checks=[Check("requests.jsonl is intact", "void", "It has 3 damaged lines")]),
        report(),
    ],
    ids=["unmatched outranks a regression", "stopped", "incomplete", "void", "invalid", "damaged", "empty"],
)
def test_what_the_gate_cannot_trust(after):
    runs = {"a": report(cell()), "b": after}
    assert (compare(runs, ["ttft_s.p99:10%"]).exit_code, compare(runs).exit_code) == (3, 0)


def test_a_shortened_table_points_to_no_file_that_a_comparison_lacks(capsys):
    many = {"labels_of_the_server": {f"key{n}": n for n in range(30)}}
    console.draw(compare({"a": report(cell()), "b": report(cell(more=many))}).summary, "")
    assert "The first and last 12 of 30 rows.\n" in capsys.readouterr().out


@pytest.mark.parametrize("users", [4, 5], ids=["matched", "unmatched"])
def test_runs_with_no_figures_can_be_shown(users, capsys):
    cells = cell(outcome="failed"), cell(outcome="failed", load={"users": users})
    for each in cells:
        each.metrics = {"output_tok_s": None, "ttft_s.p99": float("inf")}
    result = compare({"a": report(cells[0]), "b": report(cells[1])}, ["ttft_s.p99:5%"])
    console.draw(result.summary, "")
    assert "UNTRUSTED: The gate can't be trusted" in capsys.readouterr().out
    assert "did not finish" in html.page(result.summary, html.Part("a", result.sections), [])


def test_voiding_a_metric_spares_its_namesake():
    run = repeats("server.ttft_s.p99", [1.0], uncertain={"ttft_s.p99": Uncertainty(("client_bound",))})
    assert compare({"a": run, "b": run}, ["server.ttft_s.p99:1%"]).exit_code == 0


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ("ttft_s.p99", "such as ttft_s.p99:10%"),
        ("ttft_s.p99:-5%", "such as"),
        ("ttft_s.p99:nan", "such as"),
        ("ttft_s.p99:10", "write 10% or 1000%"),
        ("ttft.p99:5%", "did you mean ttft_s.p99"),
        ("concurrency:5%", "neither better"),
        ("output_tok_s:100%", "smaller tolerance"),
    ],
)
def test_a_bad_gate(gate, message):
    with pytest.raises(UsageError, match=message):
        compare({"a": report(cell()), "b": report(cell())}, [gate])


def test_simulated_against_real_needs_leave():
    runs = {"a": report(cell()), "b": report(cell(), simulated=True)}
    with pytest.raises(UsageError, match=r"b is simulated and a is real.*--allow-simulated"):
        compare(runs)
    assert compare(runs, allow_simulated=True).summary.title == "a vs b (simulated)"


def test_a_slight_lead_with_no_interval_wins_nothing():
    summarise = compare({"a": report(cell()), "b": report(cell(metrics={"output_tok_s": 101.0}))}).summary
    assert summarise.verdict == "No run has clearly the highest output rate. No latency changed clearly."


def having(kind):
    return {"findings": [Finding(kind, "warning", "")]}


def lengths(name, mean, spread=0):
    stats = {"mean": mean, "min": mean - 2 * spread, "p50": mean, "p90": mean + 1.28 * spread}
    return {f"{name}.{stat}": value for stat, value in stats.items()}


def served(metrics=None, **fields):
    usual = lengths("output_tokens", 100) | lengths("input_tokens", 500)
    return cell(metrics=usual | (metrics or {}), **{"requests": Counts(ok=100)} | fields)


OTHER_WORK = {
    "errors": {"requests": Counts(ok=95, error=5)},
    "mostly errors": {"requests": Counts(ok=10, error=90)},
    "cut requests": {"requests": Counts(ok=80, cut=20)},
    "shorter replies": {"metrics": lengths("output_tokens", 90)},
    "some shorter replies": {"metrics": lengths("output_tokens", 90, spread=40)},
    "longer replies": {"metrics": lengths("output_tokens", 110)},
    "shorter prompts": {"metrics": lengths("input_tokens", 400)},
    "estimated counts": having("estimated_tokens"),
    "hung requests": {"findings": [Finding("stalled_requests", "invalid", "", ("e2e_s",))]},
    "an outage": {"spoiled_by": "an outage"},
    "overload": having("overloaded"),
}


@pytest.mark.parametrize("fields", OTHER_WORK.values(), ids=OTHER_WORK)
def test_other_work_on_either_side_is_no_pass(fields):
    usual, other = report(served()), report(served(**fields))
    assert compare({"a": usual, "b": other}, ["ttft_s.p99:10%"]).exit_code == 3
    assert compare({"a": other, "b": usual}, ["ttft_s.p99:10%"]).exit_code == 3
    assert compare({"a": usual, "b": other}).summary.remarks


@pytest.mark.parametrize(
    ("name", "code"), [("errors", 1), ("cut requests", 1), ("overload", 1), ("longer replies", 3), ("an outage", 3)]
)
def test_a_regression_stands_unless_other_work_may_be_its_cause(name, code):
    slower = served(**OTHER_WORK[name])
    slower.metrics["ttft_s.p99"] = 9.0
    assert compare({"a": report(served()), "b": report(slower)}, ["ttft_s.p99:10%"]).exit_code == code


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"metrics": lengths("output_tokens", 100, 40)}, {"metrics": lengths("output_tokens", 112, 40)}),
        ({"requests": Counts(ok=20)}, {"requests": Counts(ok=18, cut=2)}),
        ({"requests": Counts(ok=96, error=4)}, {"requests": Counts(ok=93, error=7)}),
    ],
    ids=["lengths", "cut requests", "errors"],
)
def test_what_differs_by_chance_passes(before, after):
    assert compare({"a": report(served(**before)), "b": report(served(**after))}, ["ttft_s.p99:10%"]).exit_code == 0


def test_without_the_lengths_the_rates_give_them():
    usual, short = (report(cell(metrics={"requests_per_s": rate})) for rate in (1.0, 2.0))
    result = compare({"a": usual, "b": short}, ["ttft_s.p99:10%"])
    assert (result.exit_code, "Replies had 50 tokens on average in b" in result.summary.verdict) == (3, True)


def test_estimates_on_both_sides_spoil_only_the_figures_that_rest_on_them():
    declared = [
        Metric("wait", "s", "lower", "Wait", sources=("ttft_s", "load")),
        Metric("speed", "tok/s", "higher", "Speed", sources=("output_tokens",)),
        Metric("price", "", "lower", "Price", sources=("speed",)),
    ]
    run = report(served({"wait": 1.0, "price": 1.0}, **having("estimated_tokens")), declared=declared)
    assert [compare({"a": run, "b": run}, [f"{path}:5%"]).exit_code for path in ("wait", "price")] == [0, 3]


@pytest.mark.parametrize("name", ["mostly errors", "shorter replies", "estimated counts", "an outage", "overload"])
def test_other_work_wins_nothing(name):
    faster = served(**OTHER_WORK[name])
    faster.metrics["output_tok_s"] = 140.0
    verdict = compare({"a": report(served()), "b": report(faster)}).summary.verdict
    assert "No cell can say which run has the highest output rate. Left out: cell (" in verdict
    assert "leads" not in verdict and "No latency changed" not in verdict


def test_a_rate_that_may_have_been_too_much_wins_nothing():
    brief = cell(metrics={"output_tok_s": 140.0}, unchecked={"overloaded": ""})
    assert compare({"a": report(cell()), "b": report(brief)}).summary.verdict.startswith("No cell can say")


def test_the_winner_of_a_rate_sweep_keeps_up_with_more():
    def swept(*overloaded):
        return report(
            *(
                cell(
                    f"rate={rate}",
                    {"output_tok_s": 100.0 * rate},
                    load={"rate": rate},
                    **having("overloaded") if rate in overloaded else {},
                )
                for rate in (1, 2, 4)
            )
        )

    summary = compare({"a": swept(2), "b": swept(4)}).summary
    assert summary.verdict.startswith("In output rate, b leads by 2.00x.")
    left_out = "Left out: rate=2 and above (overloaded in a), rate=4 (overloaded in b)."
    assert summary.headline[0].note.endswith(left_out)


@pytest.mark.parametrize(
    ("value", "low", "high", "void", "code"),
    [
        (1.08, 1.06, 1.09, False, 0),
        (1.08, 1.06, 1.12, False, 3),
        (1.12, 1.08, 1.12, False, 3),
        (1.0, 0.5, 1.0, True, 0),
        (1.0, 1.0, None, True, 3),
        (2.0, 1.5, None, True, 1),
    ],
)
def test_a_figure_in_doubt_decides_only_if_its_bounds_agree(value, low, high, void, code):
    doubted = repeats("ttft_s.p99", [value], uncertain={"ttft_s.p99": Uncertainty(("late",), low, high, void)})
    assert compare({"a": repeats("ttft_s.p99", [1.0]), "b": doubted}, ["ttft_s.p99:10%"]).exit_code == code


def test_noise_that_hides_a_regression_says_what_would_settle_it_and_yields_to_a_clear_one():
    before = report(*(cell(metrics={"ttft_s.p99": value}) for value in (0.5, 1.0, 1.5)))
    after = report(*(cell(metrics={"ttft_s.p99": value, "tpot_s.p50": 0.04}) for value in (0.8, 1.5, 2.2)))
    runs = {"a": before, "b": after}
    assert "about 9 times the load.repeats" in compare(runs, ["ttft_s.p99:10%"]).summary.verdict
    assert compare(runs, ["ttft_s.p99:10%", "tpot_s.p50:10%"]).exit_code == 1


def test_a_key_that_a_stored_run_lacks_has_its_default():
    old = report(cell(workload={"kind": "followup"}, more={"target": {"timeouts": {}}}))
    new = {"target": {"timeouts": {"connect": 10.0}}}
    same = report(cell(workload={"kind": "followup", "rounds": 2}, load={"users": 4, "drain": 30.0}, more=new))
    result = compare({"old": old, "new": same}, ["ttft_s.p99:10%"])
    assert (result.exit_code, [table.title for table in result.summary.headline[1:]]) == (0, [])
    assert len(match({"old": old, "new": report(cell(workload={"kind": "followup", "rounds": 3}))})) == 2


def test_two_orders_of_release_are_set_side_by_side():
    runs = {order: report(cell(workload={"order": order})) for order in ("oldest_first", "newest_first")}
    summarise = compare(runs).summary
    assert summarise.facts[0] == "1 of 1 cell matched"
    assert summarise.headline[-1].rows == [["workload.order", "oldest_first", "newest_first"]]
    assert summarise.remarks[0][0].kind == "order"


@pytest.mark.parametrize(
    ("name", "sources"),
    [
        ("slo_attainment", ("slo",)),
        ("in_time", ("slo",)),
        ("slo_kept", None),
        ("mine.goodput_tok_s", None),
        ("goodput_tok_s", ("ttft_s",)),
    ],
)
def test_attainment_of_another_slo_is_no_pass(name, sources):
    declared = [*DECLARED, Metric(name, "share", "higher", "SLO attainment", sources=sources)]
    runs = {
        label: report(cell(metrics={name: 1.0}, more={"slo": {"ttft_s": limit}}), declared=declared)
        for label, limit in [("a", 0.1), ("b", 5)]
    }
    assert [compare(runs, [rule]).exit_code for rule in (f"{name}:1%", "ttft_s.p99:10%")] == [3, 0]
    assert compare({"a": runs["a"], "b": runs["a"]}, [f"{name}:1%"]).exit_code == 0


def test_a_real_run_names_a_swept_cell_by_its_simulator_keys_which_are_no_difference_otherwise():
    def sized(size, host):
        return cell(f"ram={size}", more={"target": {"host": host}, "simulator": {"kv_offloading_size": size}})

    swept, real = report(sized(0, "sim"), sized(128, "sim")), report(sized(128, "http://a"))
    assert compare({"a": swept, "b": real}).summary.facts[0] == "1 of 2 cells matched"
    headline = compare({"a": real, "b": report(sized(0, "http://a"))}).summary.headline
    assert "What differed" not in [table.title for table in headline]
