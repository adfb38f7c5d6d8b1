import importlib.metadata
import sys
from types import SimpleNamespace

import msgspec
import pytest
from installed import analyse, load_plan, registry
from runs import Run

from llmload.errors import UsageError
from llmload.hooks import Declaration, hookimpl
from llmload.registry import Registry

WORDS = """
    class Options(Settings, frozen=True):
        scale: Number = 1.0
        crash: bool = False

    @hookimpl
    def declare():
        return Declaration(settings=Options, metrics=[Metric("words", "", "higher", "Words")], findings=["wordy"])

    @hookimpl
    def measure(data, settings):
        return {"words": data.requests["output_tokens"].sum() * settings.scale}

    @hookimpl
    def analyse_cell(cell, settings):
        if settings.crash:
            raise KeyError("oops")
        spans = [[str(samples["n"].tolist())] for samples in cell.measured.samples]
        return Section("Words", [Table("Samples", [Column("n")], spans)])
"""
DOUBLE = """
    @hookimpl
    def declare():
        return Declaration(metrics=[Metric("double", "", None, "Double")], reads=["words"])

    @hookimpl
    def measure(data):
        return {"double": data.metrics["words"] and data.metrics["words"] * 2}
"""


def one_round(tmp_path, **settings):
    run = Run(tmp_path / "run", plugins=["words"])
    run.cell(**settings).round(1, 1, [{}, {}])
    return run


def test_every_built_in_plugin_loads(install):
    assert install().broken == {}


def test_a_strangers_metrics_narrow_gate_and_feed_other_plugins(install, tmp_path):
    install(double=DOUBLE, words=WORDS)
    run = one_round(tmp_path, plugins={"words": {"scale": 0.5}}, thresholds=["round.1.words > 101"])
    [cell] = run.analyse().cells
    assert [cell.metrics[path] for path in ("round.1.words", "worst_window.words", "double")] == [101, 101, 202]
    assert not cell.passed
    assert one_round(tmp_path, plugins={"words": False}).analyse().cells[0].metrics["double"] is None


def test_each_span_gets_its_samples_from_edge_to_edge(install, tmp_path):
    install(words=WORDS)
    run = one_round(tmp_path)
    cell = run.cells[0]
    cell.round(2, 5, [{}])
    stored = [
        (0.2, 1, None),
        (0.5, 1, "start"),
        (2, 1, None),
        (2.5, 1, "end"),
        (4.5, 2, None),
        (6, 2, None),
        (7, 2, None),
    ]
    for n, (t_s, number, edge) in enumerate(stored):
        cell.sample("words", t_s, {"n": n}, round=number, edge=edge)
    assert run.analyse().cells[0].sections["words"].tables[0].rows == [["[1.0, 2.0, 3.0]"], ["[4.0, 5.0]"]]


@pytest.mark.parametrize("settings", [{"crash": True}, {"removed_since": 1}])
def test_a_plugin_that_fails_is_named_and_loses_only_its_section(install, tmp_path, settings):
    install(words=WORDS)
    report = one_round(tmp_path, plugins={"words": settings}).analyse()
    [finding] = report.cells[0].findings
    assert finding.text.startswith("The plugin words failed")
    assert {"words", "token_timing"} & report.cells[0].sections.keys() == {"token_timing"}
    assert report.exit_code == 0
    assert one_round(tmp_path, plugins={"words": settings}, fail_on=["wordy"]).analyse().exit_code == 3


def test_the_results_of_a_plugin_that_is_gone_are_kept(install, tmp_path):
    install(words=WORDS)
    run = one_round(tmp_path, plugins={"words": {"scale": 2}}, thresholds=["round.1.words > 400"])
    report = before = run.analyse()
    install()
    for _ in range(2):
        (run.folder / "report.json").write_bytes(msgspec.json.encode(report))
        report = analyse(run.folder)
        assert (report.cells, report.exit_code) == (before.cells, 0)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import not_installed", "No module named 'not_installed'"),
        ("@hookimpl\ndef analyze_cell(cell): ...", "analyze_cell is not a hook; did you mean analyse_cell"),
        ("@hookimpl\ndef measure(slice): ...", "'slice'"),
        ("def measure(data): ...", "no function marked with @hookimpl"),
        (DOUBLE.replace('"double", ""', '"ttft_s.mine", ""'), "ttft_s.mine is taken"),
        (DOUBLE.replace('["words"]', '["double"]').replace("Declaration", "dict"), "must return a Declaration"),
    ],
)
def test_a_plugin_that_is_wrong_is_refused_by_name(install, source, cause):
    with pytest.raises(UsageError, match=rf"(?s)plugin mine .*{cause}"):
        install(mine=source)


def test_plugins_that_read_each_other_are_refused(install):
    with pytest.raises(UsageError, match="cycle"):
        install(double=DOUBLE, words=WORDS.replace("findings=", 'reads=["double"], findings='))


def test_a_broken_installed_plugin_stops_only_a_scenario_that_asks_for_it(install, monkeypatch):
    entries = [importlib.metadata.EntryPoint("old", "not_installed", "llmload")]
    entries += importlib.metadata.entry_points(group="llmload")
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: entries)
    assert "slo" in [plugin.name for plugin in install().enabled({"old": False})]
    with pytest.raises(UsageError, match="plugin old could not be loaded"):
        registry().enabled({"old": {}})


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("ttft.p99", "did you mean ttft_s.p99"),
        ("ttft_s", "add one of .mean, .min"),
        ("workload.rag.ttft_s.p98", "did you mean ttft_s.p9"),
        ("round.0.fairness", "is not a metric"),
        ("worst_window.concurrency", "has no worst window"),
        ("slo_attainment", "plugin slo, which is off"),
    ],
)
def test_a_typo_in_a_threshold_is_caught(path, message):
    registry().check_metric("model.Qwen2.5-7B.ttft_s.p99", {})
    with pytest.raises(ValueError, match=message):
        registry().check_metric(path, {"slo": False})


def test_a_typo_in_a_finding_or_a_plugins_name_is_caught():
    with pytest.raises(ValueError, match="did you mean drift"):
        registry().check_finding("drfit", {})
    with pytest.raises(UsageError, match="did you mean per_user"):
        registry().enabled({"per-user": {}})


def test_built_in_plugins_come_first_in_their_order_and_win_a_clash(install, monkeypatch):
    entries = [*importlib.metadata.entry_points(group="llmload")]
    slo = next(entry for entry in entries if entry.name == "slo")
    entries += [importlib.metadata.EntryPoint("aaa", slo.value, "llmload")]
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: reversed(entries))
    assert list(install().plugins)[:5] == ["token_timing", "per_user", "slo", "turns", "soak"]
    assert "is taken" in registry().broken["aaa"]


@pytest.mark.parametrize("point", ["workloads", "protocols", "data_formats", "servers", "outputs"])
def test_an_extension_whose_name_is_taken_is_refused(point):
    def load():
        class Twin:
            name = kind = "twin"

        return SimpleNamespace(declare=hookimpl(lambda: Declaration(**{point: [Twin]})))

    found = Registry()
    found.add("first", load)
    with pytest.raises(UsageError, match=r"plugin second .* twin is taken; rename it"):
        found.add("second", load)
    assert (list(found.plugins), list(getattr(found, point))) == (["first"], ["twin"])


def test_the_parts_of_llmload_have_no_switch(install):
    assert not [plugin.name for plugin in install().enabled({}) if plugin.name.startswith("llmload.")]
    with pytest.raises(UsageError, match="no such plugin") as raised:
        load_plan("quickstart", ["plugins={llmload.outputs: false}"], host="sim")
    assert "llmload." not in str(raised.value).partition("no such plugin")[2]


def test_a_part_of_llmload_that_is_broken_stops_everything(install, monkeypatch):
    monkeypatch.setitem(sys.modules, "llmload_plugins.outputs", None)
    with pytest.raises(UsageError, match=r"llmload\.outputs could not be loaded.*install llmload again"):
        install()


@pytest.mark.parametrize("name", ["outputs", "my.words", "llmload.outputs"])
def test_a_users_file_may_be_named_like_a_part_of_llmload(install, name):
    assert name in [plugin.name for plugin in install(**{name: WORDS}).enabled({name: True})]


def test_a_plugins_missing_setting_is_placed_on_its_line(install, tmp_path):
    install(words=WORDS.replace("Number = 1.0", "Number"))
    (tmp_path / "s.yaml").write_text("workload: {kind: fixed}\nload: {users: 1, requests: 1}\nplugins:\n  words: true")
    with pytest.raises(UsageError, match=r"s\.yaml:4: plugins\.words\.scale: is missing"):
        load_plan(str(tmp_path / "s.yaml"), host="sim")
