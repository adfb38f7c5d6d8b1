import math

from product import ROOT, Folder

from llmload.hooks import CellSettings


def test_the_cells_of_release_1():
    first, *_ = (
        CellSettings.read(each["settings"]) for each in Folder(ROOT / "tests" / "format-1").events("cell_started")
    )
    assert (first.load.users, first.slo.ttft_s, first.target.timeouts.between_tokens) == (3, 5, 120)
    assert (first.workload[0].kind, first.workload[0].values["history_tokens"]) == ("followup", 560)


def test_what_is_missing_has_its_default():
    assert CellSettings.read({}) == CellSettings.read({"workload": None, "server": None}) == CellSettings()


def test_keys_and_workloads_that_this_release_does_not_know():
    settings = CellSettings.read(
        {
            "later": 1,
            "target": {"headers": {"Authorization": "***"}, "timeouts": {"connect": 3, "later": 1}},
            "workload": [{"kind": "gone", "name": "mine", "slo": {"ttft_s": 2, "later_s": 1}, "pages": 7}],
        }
    )
    assert (settings.target.timeouts.connect, settings.target.headers) == (3, {"Authorization": "***"})
    assert (settings.workload[0].slo.ttft_s, settings.workload[0].values["pages"]) == (2, 7)


def test_values_with_several_forms():
    load = CellSettings.read({"load": {"rate": "inf", "warmup": {"requests": 4}, "arrivals": {"gamma": 2}}}).load
    assert (load.rate, load.warmup.requests, load.arrivals.gamma) == (math.inf, 4, 2)
