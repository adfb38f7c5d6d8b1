"""What a comparison opens on, in every format, for predictions of servers whose costs are known."""

import html
import json
import re
from typing import NamedTuple

import pytest
from installed import compare
from predicted import PLAIN, as_if_run, fixed, predict
from reports import DECLARED, cell, report

from llmload import cli
from llmload.model.report import Counts
from llmload.model.sections import Finding, Metric

OPEN_LOOP = {"workload": fixed(), "load": {"rate": 1, "arrivals": "constant", "requests": 30}}
CLOSED_LOOP = {"workload": fixed(), "load": {"users": 1, "requests": 4}}
# Whoever gets no seat waits for a whole reply, so a cap of n carries n users.
SEARCH = {
    "workload": fixed(10, 50),
    "load": {"duration": 1},
    "search": {"setting": "load.users", "from": 4, "to": 16},
    "thresholds": ["ttft_s.max < 300ms"],
}


def slower(factor):
    return PLAIN | {"step_time": 0.01 * factor, "compute_tok_s": 10_000 / factor}


class Shown(NamedTuple):
    code: int
    texts: list[str]  # of the console, Markdown and HTML, without their markup

    def opens_on(self, sentence):
        assert all(re.search(rf"(?i)compared(?: \(\w+\):|\.)? {re.escape(sentence)}", t) for t in self.texts), self

    def has(self, *parts):
        assert all(part in text for part in parts for text in self.texts), self

    def lacks(self, *parts):
        assert not any(part in text for part in parts for text in self.texts), self


@pytest.fixture
def shown(tmp_path, capsys):
    def run(*words):
        capsys.readouterr()
        files = ["--markdown", tmp_path / "c.md", "--html", tmp_path / "c.html"]
        code = cli.main(["compare", *map(str, [*words, *files])])
        page = (tmp_path / "c.html").read_text().partition("<main")[2].partition("</main>")[0]
        markdown = re.sub(r"[\\*]", "", (tmp_path / "c.md").read_text()).replace("|", " ")
        texts = [capsys.readouterr().out, markdown, re.sub(r"<(?:[^>']|'[^']*')*>", " ", page)]
        return Shown(code, [" ".join(html.unescape(text).split()) for text in texts])

    return run


def test_two_open_loops_open_on_the_time_per_token(tmp_path, shown):
    fast = predict(tmp_path / "fast", simulator=PLAIN, **OPEN_LOOP)
    slow = predict(tmp_path / "slow", simulator=PLAIN | {"step_time": 0.04333}, **OPEN_LOOP)
    both = shown(fast.path, slow.path)
    both.opens_on("TPOT p50 is 4.30x worse in slow: 43.4 ms against 10.1 ms.")
    both.has("TPOT p50 10.1 ms 43.4 ms 4.30x (worse)", "output rates are no measure of the servers")
    both.lacks("Winner", "leads")
    shown(slow.path, fast.path).has("TPOT p50 is 4.30x better in fast", "0.23x (better)")


def test_two_searches_open_on_their_answers(tmp_path, shown):
    small, large = (
        predict(tmp_path / name, simulator=PLAIN | {"max_num_seqs": cap}, **SEARCH).path
        for name, cap in [("small", 7), ("large", 14)]
    )
    both = shown(small, large)
    both.opens_on("Keeping ")
    both.has("large carries 14 users and small 7 (2.00x).", "7 14 2.00x (better)")
    both.lacks("unmatched")
    gated = shown(small, large, "--fail-on", "ttft_s.p50:10%")
    assert gated.code == 3
    gated.has("Gate on a run at a fixed load")

    unlimited = shown(small, predict(tmp_path / "free", simulator=PLAIN, **SEARCH).path)
    unlimited.has("free carries at least 16 users and small 7.")
    stricter = predict(tmp_path / "strict", "thresholds=[ttft_s.max < 200ms]", "simulator.max_num_seqs=4", **SEARCH)
    shown(small, stricter.path).has("There is no ratio where the searches had other thresholds.")


def test_searches_whose_names_are_abridged_alike_stay_apart(tmp_path, shown):
    """A cell's name has only the first 40 characters of a value. At 240 tok/s, seven prompts take 302 ms."""
    sweep = {"simulator": [PLAIN | {"max_num_seqs": 14, "compute_tok_s": speed} for speed in (240, 10_000)]}
    run = predict(tmp_path / "one", sweep=sweep, **SEARCH)
    assert re.search(r"6 with (simulator=\S+); 14 with \1 #2", run.printed)
    shown(run.path, run.path).has("6 6 1.00x", "14 14 1.00x")


def test_runs_of_different_work_stand_side_by_side_with_no_ratio(tmp_path, shown):
    """A step takes 10 ms, and 0.1 ms for each token in it."""
    short, long = (
        predict(tmp_path / name, simulator=PLAIN, workload=fixed(tokens), load={"users": 1, "requests": 3}).path
        for name, tokens in [("short", 100), ("long", 400)]
    )
    both = shown(short, long)
    both.opens_on("No cell has the same workload and load in every run, so there are no ratios.")
    both.has("TTFT p50 20 ms 50 ms", "workload.input_tokens 100 400")
    both.lacks("(better)", "(worse)")


@pytest.fixture(scope="module")
def dear(tmp_path_factory):
    described = {"note": "The usual server.", "labels": {"gpu": "H100"}, "plugins": {"cost": {"per_hour": 10}}}
    return predict(tmp_path_factory.mktemp("runs") / "dear", simulator=PLAIN, **described, **CLOSED_LOOP).path


def test_the_cheaper_platform_leads_though_it_is_slower(tmp_path, shown, dear):
    """11 tokens in 121 ms at $10 an hour are $30.56 a million. A 4% slower server at $4 makes that $12.71."""
    own = {"labels": {"gpu": "L4", "zone": "b"}, "plugins": {"cost": {"per_hour": 4}}}
    both = shown(dear, predict(tmp_path / "cheap", simulator=slower(1.04), **own, **CLOSED_LOOP).path)
    both.opens_on("Cost of 1M output tokens: cheap is cheaper by 2.40x ($12.71 against $30.56).")
    both.has("In output rate, dear leads by 1.04x.", "Cost of 1M output tokens $30.56 $12.71 0.42x (better)")
    both.has("plugins.cost.per_hour $10 $4", "gpu H100 L4", "zone - b", "Note The usual server. -")


def test_prices_in_two_currencies_or_of_one_run_have_no_ratio(tmp_path, shown, dear):
    euros = {"cost": {"per_hour": 4, "currency": "EUR"}}
    other = predict(tmp_path / "euros", simulator=PLAIN, plugins=euros, **CLOSED_LOOP).path
    both = shown(dear, other)
    both.has("The currency differs: $ in dear, EUR in euros.", "$30.56 12.2 EUR -")
    both.lacks("cheaper")
    assert shown(dear, other, "--fail-on", "cost_per_million_output:5%").code == 3
    shown(dear, predict(tmp_path / "free", simulator=PLAIN, **CLOSED_LOOP).path).has("free has no price")


def test_a_default_that_differed_has_its_value_and_unit(tmp_path, shown):
    usual = predict(tmp_path / "usual", **CLOSED_LOOP).path
    other = predict(tmp_path / "other", "simulator.step_time=0.05", "target.timeouts.connect=1m", **CLOSED_LOOP).path
    shown(usual, other).has("simulator.step_time 22 ms 50 ms", "target.timeouts.connect 10 s 60 s")


def test_labels_name_runs_whose_folders_are_named_by_the_time():
    runs = {
        f"chat-20260102-03040{n}": report(cell(), scenario={"labels": {"gpu": gpu, "zone": "b"}})
        for n, gpu in enumerate(["H100", "L4"])
    }
    summary = compare(runs).summary
    assert summary.title == "gpu=H100 vs gpu=L4"
    assert summary.headline[-1].rows[-1] == ["Folder", *runs]


def test_a_gate_on_a_prediction_judges_the_cells_that_were_run_to_confirm_it(tmp_path, shown):
    """The other cells of the prediction have no match, and were never meant to."""
    swept = CLOSED_LOOP | {"sweep": {"load.users": [1, 2, 4]}}
    predicted = predict(tmp_path / "predicted", simulator=PLAIN, **swept).path
    actual = as_if_run(predict(tmp_path / "actual", "load.users=2", simulator=slower(1.2), **CLOSED_LOOP))
    info = json.loads((actual / "run.json").read_text())
    (actual / "run.json").write_text(json.dumps(info | {"simulated": False}))
    codes = [
        shown(predicted, actual, "--allow-simulated", "--fail-on", f"tpot_s.p50:{tolerance}").code
        for tolerance in ("25%", "15%")
    ]
    assert codes == [0, 1]
    elsewhere = as_if_run(predict(tmp_path / "elsewhere", "load.users=3", simulator=PLAIN, **CLOSED_LOOP))
    assert shown(predicted, elsewhere, "--fail-on", "tpot_s.p50:25%").code == 3


COST = Metric("cost_per_million_output", "$", "lower", "Cost", headline=("cost_per_million_output",))


@pytest.mark.parametrize(
    ("change", "opening", "chart"),
    [
        ({"output_tok_s": 300.0}, "In output rate, b leads by 3.00x.", "Best output rate"),
        ({"tpot_s.p50": 0.06}, "TPOT p50 is 3.00x worse in b", "TPOT"),
        ({COST.name: 3.0}, "Cost: a is cheaper by 3.00x", "Cost"),
        ({"ttft_s.p99": 0.5}, "TPOT p50 is 1.50x worse in b", "TPOT"),
    ],
    ids=["throughput", "latency", "cost", "a tail counts for less than a median"],
)
def test_the_largest_change_comes_first_and_is_drawn(change, opening, chart):
    smaller = {"output_tok_s": 120.0, "tpot_s.p50": 0.03, COST.name: 1.3}
    runs = {
        label: report(cell(metrics=metrics, requests=Counts(ok=100)), declared=[*DECLARED, COST])
        for label, metrics in [("a", {COST.name: 1.0}), ("b", smaller | change)]
    }
    result = compare(runs)
    assert result.summary.verdict.startswith(opening)
    assert max(result.sections["lead"].charts, key=lambda each: each.lead).title == chart


def test_a_rate_that_overloads_one_run_comes_before_its_latency():
    behind = cell(metrics={"tpot_s.p50": 9.0}, load={"rate": 4}, findings=[Finding("overloaded", "warning", "")])
    verdict = compare({"a": report(cell(load={"rate": 4})), "b": report(behind)}).summary.verdict
    assert verdict.startswith("b is overloaded at this rate, where a keeps up.") and "TPOT" not in verdict


def test_a_latency_within_the_noise_of_its_repeats_is_not_marked():
    before, after = (
        report(*(cell(metrics={"tpot_s.p50": value * factor}) for value in (0.01, 0.02, 0.03))) for factor in (1, 1.3)
    )
    summary = compare({"a": before, "b": after}).summary
    assert "No latency changed clearly." in summary.verdict
    assert next(row for row in summary.headline[0].rows if row[0] == "TPOT p50")[3] == "1.30x"


@pytest.mark.parametrize(("requests", "p99_s", "is_marked"), [(8, 0.34, False), (8, 0.6, True), (100, 0.34, True)])
def test_a_tail_that_is_one_request_must_change_more(requests, p99_s, is_marked):
    before, after = (report(cell(metrics={"ttft_s.p99": each}, requests=Counts(ok=requests))) for each in (0.25, p99_s))
    assert compare({"a": before, "b": after}).summary.verdict.startswith("TTFT p99") == is_marked
