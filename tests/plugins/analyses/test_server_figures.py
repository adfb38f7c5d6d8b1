import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llmload_plugins.analyses.server_metrics.sampler import History
from runs import Run
from scrapes import finding, kinds, reading, recorded, vllm, watch

IDLE, AFTER = recorded("offload_metrics_idle"), recorded("offload_metrics_after")


def analysed(folder, scrapes, *, sent=(), **options):
    run = Run(folder)
    cell = run.cell()
    watch(cell, scrapes, **options)
    # One request fills the window, which for idle boundaries runs from the first send to the last token.
    end_s = (len(scrapes) - 1) * options.get("step_s", 1)
    cell.request(0, elapsed_s=end_s, **dict(sent))
    report = run.analyse().cells[0]
    assert "plugin_failed" not in kinds(report)
    return report


def test_a_recorded_run_gives_the_servers_own_totals_and_means(tmp_path):
    metrics = analysed(tmp_path, [IDLE, AFTER], step_s=40).metrics
    assert metrics["server.counted.prompt_tokens"] == 7260
    assert metrics["server.output_tok_s.mean"] == pytest.approx(88 / 40)
    assert metrics["server.total_tok_s.mean"] == pytest.approx((7260 + 88) / 40)
    assert metrics["server.prefix_hit_rate.mean"] == pytest.approx(640 / 7260)
    assert metrics["server.ttft_s.mean"] == pytest.approx(27.4444477558136 / 11)
    assert metrics["server.itl_s.mean"] == pytest.approx(5.85725583999988 / 77)
    assert metrics["server.kv_capacity_tokens"] == 1280
    assert metrics["server.preemptions"] == 0
    assert metrics.get("server.spec_acceptance.mean") is None


def test_a_percentile_is_its_buckets_upper_bound(tmp_path):
    def scrape(*up_to):
        name = "vllm:time_to_first_token_seconds"
        buckets = [f'{name}_bucket{{le="{le}"}} {n}\n' for le, n in zip(("0.1", "1.0", "+Inf"), up_to, strict=True)]
        return vllm() + "".join(buckets) + f"{name}_sum {up_to[-1]}\n"

    metrics = analysed(tmp_path, [scrape(500, 500, 500), scrape(560, 595, 600)]).metrics
    assert [metrics.get(f"server.ttft_s.{stat}") for stat in ("p50", "p90", "p99")] == [0.1, 1.0, None]


def test_idle_boundaries_say_nothing_about_the_gauges(tmp_path):
    assert analysed(tmp_path / "a", [IDLE, AFTER]).metrics.get("server.running.mean") is None
    metrics = analysed(tmp_path / "b", [vllm(), vllm(4, 2, 0.5), vllm(2, 0, 0.3), vllm()]).metrics
    assert [metrics[f"server.{name}"] for name in ("running.mean", "waiting.max", "kv_use.max")] == [3, 2, 0.5]


def test_the_highest_rate_is_that_of_five_seconds(tmp_path):
    gains = [0] + [10] * 10 + [500, 0, 0, 0, 0] + [10] * 5
    metrics = analysed(tmp_path, [vllm(output=n) for n in itertools.accumulate(gains)]).metrics
    assert metrics["server.output_tok_s.mean"] == pytest.approx(650 / 20)
    assert metrics["server.output_tok_s.max"] == pytest.approx(100)


def test_speculative_acceptance(tmp_path):
    after = recorded("spec_decode_metrics")
    before = recorded("spec_decode_metrics", without=["vllm:spec_decode"])
    after = after.replace('draft_tokens_total{engine="0",model_name="smol"} 9.0', 'draft_tokens_total{engine="0"} 12')
    assert analysed(tmp_path, [before, after]).metrics["server.spec_acceptance.mean"] == 9 / 12


def test_llama_cpp(tmp_path):
    before = recorded("llamacpp_metrics")
    busy = before.replace("requests_processing 0", "requests_processing 4").replace("deferred 0", "deferred 3")
    metrics = analysed(tmp_path, [before, busy, before.replace("predicted_total 581", "predicted_total 681")]).metrics
    assert [metrics[f"server.{x}"] for x in ("running.max", "waiting.max", "output_tok_s.mean")] == [4, 3, 50]
    assert metrics.get("server.kv_use.max") is None


def test_old_names(tmp_path):
    def old(text):
        text = text.replace('enable_prefix_caching="True",engine="0",', "")
        text = text.replace("vllm:kv_cache_usage", "vllm:gpu_cache_usage").replace("vllm:prefix_", "vllm:gpu_prefix_")
        return text.replace("inter_token_latency", "time_per_output_token").replace('kv_cache_size_tokens="1280",', "")

    busy = IDLE.replace('kv_cache_usage_perc{engine="0",model_name="smol"} 0.0', 'kv_cache_usage_perc{engine="0"} 0.75')
    metrics = analysed(tmp_path, [old(IDLE), old(busy), old(AFTER)]).metrics
    assert metrics["server.kv_use.max"] == 0.75
    assert metrics["server.prefix_hit_rate.mean"] == pytest.approx(640 / 7260)
    assert metrics["server.itl_s.mean"] == pytest.approx(5.85725583999988 / 77)
    assert metrics["server.kv_capacity_tokens"] == 10 * 128


@pytest.mark.parametrize("join", ["".join, list], ids=["engines", "replicas"])
def test_counters_add_up_but_kv_use_does_not(tmp_path, join):
    scrapes = [join([vllm(3, 0, 0.6, output=10 * t), vllm(5, 1, 0.7, output=t, engine=1)]) for t in range(4)]
    metrics = analysed(tmp_path, scrapes).metrics
    assert [metrics[f"server.{x}"] for x in ("counted.output_tokens", "running.max", "kv_use.max")] == [33, 8, 0.7]
    assert metrics["server.queued.running"] == 5


def test_a_restart_leaves_totals_unknown_and_rates_right(tmp_path):
    before = [vllm(output=1000 + 10 * t) for t in range(4)]
    # By its first scrape the new process has passed the old one's count.
    after = [vllm(output=2000 + 10 * t, started=2) for t in range(4)]
    report = analysed(tmp_path, [*before, None, None, *after])
    assert report.metrics.get("server.counted.output_tokens") is None
    assert report.metrics["server.output_tok_s.mean"] == 10
    assert "server_reset" in kinds(report)
    assert "metrics_balancer" not in kinds(report)


def test_a_failed_reading_loses_nothing_in_mid_span_but_the_total_at_a_boundary(tmp_path):
    scrapes = [vllm(output=10 * t) for t in range(5)]
    middle = analysed(tmp_path / "a", [*scrapes[:2], None, *scrapes[3:]])
    assert middle.metrics["server.counted.output_tokens"] == 40
    assert "1 of 5 readings" in finding(middle, "no_server_metrics")
    edge = analysed(tmp_path / "b", [*scrapes[:4], None]).metrics
    assert edge.get("server.counted.output_tokens") is None
    assert edge["server.output_tok_s.mean"] == 10


def test_readings_that_stop_void_the_gauges_and_not_the_clients_figures(tmp_path):
    report = analysed(tmp_path, [vllm(output=t) for t in range(4)] + [None] * 6)
    assert "not read for 6 s" in finding(report, "metrics_gap")
    assert (report.is_void("server.kv_use.max"), report.is_void("ttft_s.max")) == (True, False)


def test_a_gauge_that_goes_missing_is_void_and_the_others_are_not(tmp_path):
    report = analysed(tmp_path, [vllm(output=101 * t // 9, kv_use=0.1 if t < 3 else "NaN") for t in range(10)])
    assert (report.is_void("server.kv_use.max"), report.is_void("server.running.max")) == (True, False)


def test_a_server_that_comes_back_with_a_smaller_cache_is_another_server(tmp_path):
    def scrape(tokens, started):
        return vllm(started=started) + f'vllm:cache_config_info{{kv_cache_size_tokens="{tokens}"}} 1\n'

    report = analysed(tmp_path, [scrape(4000, 1)] * 10 + [None] + [scrape(1000, 2)] * 10)
    assert "from 4,000 to 1,000 tokens" in finding(report, "server_changed")
    assert (report.sound("server.kv_capacity_tokens"), bool(report.flaw)) == (None, True)


@pytest.mark.parametrize("tells_its_start", [True, False])
def test_a_balancer_gives_advice_and_no_figures(tmp_path, tells_its_start):
    replicas = [0, 0, 1, 0, 1, 1, 0, 0]
    scrapes = [vllm(2, output=500 * n + t, started=n * tells_its_start) for t, n in enumerate(replicas)]
    report = analysed(tmp_path, scrapes)
    assert "target.metrics_urls" in finding(report, "metrics_balancer")
    assert not [path for path, value in report.metrics.items() if path.startswith("server.") and value is not None]


def test_replicas_that_come_and_go_are_no_balancer(tmp_path):
    report = analysed(tmp_path, [[vllm(output=t)] * replicas for t, replicas in enumerate([1, 1, 2, 2, 3, 3])])
    assert kinds(report) & {"metrics_balancer", "server_reset"} == {"server_reset"}
    assert report.metrics["server.output_tok_s.mean"] == 2


def test_no_metrics_at_all(tmp_path):
    report = analysed(tmp_path, [None] * 4)
    assert "Connection refused" in finding(report, "no_server_metrics")
    assert report.metrics.get("server.preemptions") is None


@pytest.mark.parametrize(
    ("counted", "expected"),
    [
        ({"output": 1000, "prompt": 200}, set()),
        ({"output": 1000, "prompt": 50}, set()),
        ({"output": 1050, "prompt": 200}, {"foreign_traffic"}),
        ({"output": 1001, "prompt": 900}, {"foreign_traffic"}),
        ({"output": 500, "prompt": 100}, {"missing_traffic"}),
    ],
)
def test_traffic_that_is_not_ours(tmp_path, counted, expected):
    report = analysed(tmp_path, [vllm(), vllm(**counted)], step_s=10, sent={"output_tokens": 1000})
    assert kinds(report) & {"foreign_traffic", "missing_traffic"} == expected


@pytest.mark.parametrize(("rate", "foreign"), [(105, False), (150, True)])
def test_busy_boundaries_get_some_slack(tmp_path, rate, foreign):
    run = Run(tmp_path)
    cell = run.cell(load={"users": 1, "duration": 60})
    watch(cell, [vllm(1, output=rate * t) for t in range(61)], idle=False)
    for t in range(60):
        cell.request(t, ttft_s=0.005, output_tokens=100)
    assert ("foreign_traffic" in kinds(run.analyse().cells[0])) == foreign


def test_tokens_that_are_not_yet_stored_are_not_foreign(tmp_path):
    run = Run(tmp_path)
    cell = run.cell()
    run.outcome = cell.outcome = None
    cell.phase("measure", 0, None)
    cell.request(0, output_tokens=50)
    cell.sample("server_metrics", 0, {"span_s": 0, "output_tokens": 0}, edge="start")
    cell.sample("server_metrics", 1, {"span_s": 1, "output_tokens": 900})
    report = run.analyse().cells[0]
    assert report.metrics["server.counted.output_tokens"] == 900
    assert "foreign_traffic" not in kinds(report)


def test_a_long_cell_has_a_short_timeline(tmp_path):
    report = analysed(tmp_path, [vllm(4, output=50 * t) for t in range(1000)])
    (series,) = report.sections["server_metrics"].charts[0].series
    assert 250 < len(series.x) < 310
    assert set(series.y) == {50}


def test_a_quiet_second_is_stored_in_a_few_values():
    history = History()
    samples = [history.add(reading(AFTER, t_s), boundary=False) for t_s in range(2)]
    assert samples[1].keys() == {"span_s", "running", "waiting", "deferred", "kv_use", "kv_capacity"}


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 1000), st.integers(1, 2)), min_size=2, max_size=12))
def test_whatever_the_counters_do_no_gain_is_negative_or_invented(readings):
    history = History()
    for t_s, (count, started) in enumerate(readings):
        sample = history.add(reading(vllm(output=count, started=started), t_s), boundary=True)
        if t_s and "lost" not in sample:
            assert started == readings[t_s - 1][1]
            assert sample["output_tokens"] == count - readings[t_s - 1][0] >= 0


def test_the_idle_time_before_a_timed_cell_does_not_dilute_its_rates(tmp_path):
    run = Run(tmp_path)
    cell = run.cell(load={"users": 1, "duration": 2})
    watch(cell, [vllm(output=n) for n in (0, 0, 100, 200)])
    cell.events.clear()
    cell.phase("measure", 1, 3, idle=(True, False))
    cell.request(1)
    assert run.analyse().cells[0].metrics["server.output_tok_s.mean"] == 100
