"""The curve against arithmetic, and against a cache that is played block by block at each size."""

import csv
import json
import random
from collections import Counter, OrderedDict

import numpy as np
import pytest
from installed import analyse, write_all
from msgspec.structs import replace
from prompts import GIB, KIB, Prompts, message, server, tokens_of
from scrapes import finding, kinds

from llmload.runner.worker import prefixes
from llmload.simulator.tokenizer import tokenize

# Four histories of 1,000 tokens take turns twice, and grow by 100 each time: 8,400 of 9,200 tokens come back.
BEST = 8400 / 9200
SMALL = server(2000, kv_cache_memory_bytes=2000 * 64 * KIB)


def curve(report):
    table = report.sections["cache_curve"].tables[-1]
    return dict(table.rows)


def share_at(report, tokens):
    return np.interp(tokens, *zip(*curve(report).items(), strict=True))


def kv(report, *names):
    return [report.metrics[f"kv.{name}"] for name in names]


def test_histories_that_take_turns_hit_only_once_all_of_them_fit(tmp_path):
    report = Prompts(tmp_path, SMALL).take_turns().report(gpu=0)
    # At least 3,000 tokens of the others stand before a history, and those of round 2 end at 4,400 to 4,700. So a cache
    # of 4,360 lacks 40 + 140 + 240 + 340 tokens, and one of 4,460 lacks 420, or 5%.
    assert share_at(report, 3000) == pytest.approx(0, abs=0.002)
    assert share_at(report, 4360) == pytest.approx((8400 - 760) / 9200, abs=0.002)
    assert kv(report, "best_share", "needed_tokens", "needed_bytes") == [BEST, 4460, 4460 * 64 * KIB]
    assert finding(report, "cache_size") == (
        "A cache of 4,460 tokens (279 MiB) would serve 86.7% of prompt tokens, and no size more than 91.3%;"
        " the simulated server served 0%. Its GPU cache holds 2,000 tokens."
    )


def played(requests, size, block, keeps_replies):
    """The tokens that a cache of this size serves. Blocks in use stay, and a request gives back its tail first."""
    idle, in_use, served = OrderedDict(), Counter(), 0
    events = [(each["at"], 1, n) for n, each in enumerate(requests)]
    events += [(each["at"] + each["lasts"] if keeps_replies else each["at"], 2, n) for n, each in enumerate(requests)]
    for _, kind, number in sorted(events):
        messages = requests[number]["messages"]
        tokens = [
            hash(each["content"])
            for each in messages[: None if keeps_replies else -1]
            for _ in range(tokens_of([each]))
        ]
        blocks = [hash(tuple(tokens[:end])) for end in range(block, len(tokens) + 1, block)]
        if kind == 1:
            for each in blocks[: (tokens_of(messages[:-1]) - 1) // block]:
                if each not in idle and not in_use[each]:
                    break
                served += block
            for each in blocks:
                idle.pop(each, None)
            in_use.update(blocks)
        else:
            in_use.subtract(blocks)
            idle.update(dict.fromkeys(each for each in reversed(blocks) if not in_use[each]))
        while idle and len(idle) + len(+in_use) > size // block:
            idle.popitem(last=False)
    return served


def branching_traffic(seed, longest_s):
    """Conversations on two system prompts, which grow, start again from the middle, and go on from each other's."""
    rng, histories = random.Random(seed), [[message(n % 2, 68, "system")] for n in range(8)]
    for at in range(120):
        user = rng.randrange(8)
        if rng.random() < 0.3:
            source = rng.choice(histories)
            histories[user] = source[: 1 + 2 * rng.randrange(1 + len(source) // 2)]
        added = [message(f"q{at}", rng.randint(8, 60)), message(f"a{at}", rng.randint(8, 30), "assistant")]
        histories[user] = [*histories[user], *added]
        yield {"at": at, "lasts": rng.uniform(0.1, longest_s), "user": user, "messages": histories[user]}


@pytest.mark.parametrize(("longest_s", "has_tier"), [(0.8, False), (6, False), (0.8, True)])
@pytest.mark.parametrize("seed", [1, 2])
def test_it_agrees_with_a_cache_that_is_played_at_each_size(tmp_path, seed, longest_s, has_tier):
    requests = list(branching_traffic(seed, longest_s))
    prompts = Prompts(tmp_path, server(8, block_size=8, kv_offloading_size=1 if has_tier else None))
    for each in sorted(requests, key=lambda each: each["at"] + each["lasts"]):
        *messages, reply = each["messages"]
        times = {"at": each["at"], "ttft_s": 0.0, "elapsed_s": each["lasts"]}
        prompts.send(each["user"], messages, reply, worker=each["user"] % 3, **times)
    prompts.cell.records.sort(key=lambda record: record.start_s)
    report, total = prompts.report(), sum(tokens_of(each["messages"][:-1]) for each in requests)
    expected = {size: played(requests, size, 8, not has_tier) / total for size in (400, 800, 1200, 2000, 10_000)}
    assert expected[10_000] - expected[400] > 0.15
    # The curve takes a running request to have half of its reply, and `played` all of it.
    assert {size: share_at(report, size) for size in expected} == pytest.approx(expected, abs=0.02)
    assert report.metrics["kv.best_share"] == pytest.approx(expected[10_000], abs=0.001)


def test_only_whole_blocks_hit_and_never_a_prompts_last_token(tmp_path):
    prompts = Prompts(tmp_path, server(4096, block_size=128))
    for tokens in (300, 300, 256, 256):
        prompts.send(0, [message(tokens, tokens)])
    assert prompts.report().metrics["kv.best_share"] == (256 + 128) / 1112


def test_adapters_share_nothing_and_a_cell_that_shares_nothing_is_quiet(tmp_path):
    prompts = Prompts(tmp_path, SMALL)
    for model in ("smol", "lora-a", "lora-b"):
        prompts.send(0, [message(0, 500)], model=model)
    report = prompts.report(gpu=0)
    assert kv(report, "best_share", "needed_tokens") == [0, 0]
    assert not report.sections["cache_curve"].findings


def test_a_templates_default_system_prompt_is_shared_and_is_nothing_to_size(tmp_path):
    prompts = Prompts(tmp_path, server(4096, block_size=16), template_tokens=8 + 40)
    for user in range(10):
        prompts.send(user, [message(user, 160)], input_tokens=200)
    report = prompts.report(gpu=9 * 32 / 2000)
    assert kv(report, "best_share", "curve_error") == pytest.approx([9 * 32 / 2000, 0])
    assert not report.sections["cache_curve"].findings


def test_prose_that_is_shared_is_not_taken_to_be_as_dense_as_the_code_after_it(tmp_path):
    prompts = Prompts(tmp_path, server(100_000))
    for user in range(10):
        code = f"# {user}\n" + "x = f(a[i], b) + c.d\n" * 300
        messages = [message("shared", 4000, "system"), {"role": "user", "content": code}]
        prompts.send(user, messages, input_tokens=4000 + len(tokenize(code)))
    total = sum(record.input_tokens for record in prompts.cell.records)
    assert kv(prompts.report(), "best_share") == [pytest.approx(9 * 4000 / total, abs=0.03)]


def test_a_tier_is_not_added_to_the_gpu(tmp_path):
    tiered = server(2000, kv_cache_memory_bytes=2000 * 64 * KIB, kv_offloading_size=2900 * 64 * KIB / GIB)
    report = Prompts(tmp_path, tiered).take_turns().report(gpu=0)
    check, chart = report.sections["cache_curve"].tables[0], report.sections["cache_curve"].charts[0]
    assert check.rows == [["GPU", 2000, 0, 0], ["GPU and RAM", 2900, 0, 0]]  # though 4,900 would hold everything
    assert [(mark.label, mark.x) for mark in chart.marks] == [("GPU", 2000), ("RAM", 2900)]
    assert [(one.x, one.y) for one in chart.series[-2:]] == [([2000], [0]), ([2900], [0])]


@pytest.mark.parametrize(
    ("gpu_tokens", "served", "misses"),
    [(8000, BEST - 0.09, False), (8000, BEST - 0.11, True), (2000, 0.09, False), (2000, 0.11, True)],
)
def test_a_curve_that_misses_by_over_ten_points_recommends_nothing(tmp_path, gpu_tokens, served, misses):
    report = Prompts(tmp_path, server(gpu_tokens)).take_turns().report(gpu=served)
    assert kinds(report) & {"cache_size", "curve_missed"} == {"curve_missed" if misses else "cache_size"}
    assert kv(report, "best_share", "needed_tokens") == [BEST, None if misses else 4460]
    assert report.metrics["kv.curve_error"] == pytest.approx(0.11 if misses else 0.09)
    assert not misses or not any("4,460" in each.text for each in report.findings)


@pytest.mark.parametrize(
    ("info", "served", "reason"),
    [
        (server(8000), None, "gave no sound count of what it served"),
        (server(), 0.2, "does not tell its cache's size"),
        (server(8000, enable_prefix_caching=False), 0, "has prefix caching off"),
    ],
)
def test_a_curve_that_nothing_checks_says_so(tmp_path, info, served, reason):
    report = Prompts(tmp_path, info).take_turns().report(gpu=served)
    assert f"{reason}, so nothing checks" in finding(report, "cache_size")
    assert kv(report, "curve_error", "tier_needed_tokens") == [None, None]


def test_a_server_that_told_its_size_is_not_said_to_hide_it(tmp_path):
    prompts = Prompts(tmp_path, server(8000)).take_turns()
    prompts.cell.records[:] = [replace(record, cached_tokens=0) for record in prompts.cell.records]
    assert "its GPU cache's part in that is unknown" in finding(prompts.report(), "cache_size")


LLAMA_8B = {"model_type": "llama", "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8}
LLAMA_8B |= {"hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256, "max_position_embeddings": 8192}
SIZED = {"kv_cache_memory_bytes": 2000 * 16 * KIB}


@pytest.mark.parametrize(
    ("labels", "settings", "flags", "token_bytes"),
    [
        ({}, {}, None, None),
        (SIZED, {"kv_bytes_per_token": "10KiB"}, None, 10 * KIB),
        (SIZED, {}, {"tensor-parallel-size": 4}, 64 * KIB),
        (SIZED | {"num_gpu_blocks_override": 2000}, {}, {}, None),
        ({}, {"model_config": LLAMA_8B}, None, 32 * 8 * 128 * 2 * 2),
        ({"cache_dtype": "fp8_e4m3"}, {"model_config": LLAMA_8B}, None, 32 * 8 * 128 * 2),
        ({}, {"model_config": LLAMA_8B | {"model_type": "mistral", "sliding_window": 512}}, None, None),
        ({}, {"model_config": "not a config"}, None, None),
    ],
)
def test_where_a_tokens_bytes_come_from(tmp_path, labels, settings, flags, token_bytes):
    if "model_config" in settings:
        (tmp_path / "config.json").write_text(json.dumps(settings["model_config"]))
        settings = {"model_config": str(tmp_path)}
    prompts = Prompts(tmp_path, server(2000, simulated=False, **labels), plugins={"cache_curve": settings})
    prompts.cell.started.settings["server"] = None if flags is None else {"model": "m", "flags": flags}
    report = prompts.take_turns().report(gpu=0)
    assert kv(report, "needed_tokens", "needed_bytes") == [
        4461,
        token_bytes and 4461 * token_bytes,
    ]  # one block is kept


def test_the_bytes_of_one_gpu_are_not_taken_for_those_of_all(tmp_path):
    info = server(2000, simulated=False, kv_offloading_size=1, **SIZED)
    report = Prompts(tmp_path, info).take_turns().report(gpu=0)
    assert "MiB for each GPU of an engine)" in finding(report, "cache_size")
    assert kv(report, "tier_needed_bytes") == [None]
    assert [mark.label for mark in report.sections["cache_curve"].charts[0].marks] == ["GPU"]


def test_loads_tell_the_bytes_of_all_gpus(tmp_path):
    prompts = Prompts(tmp_path, server(2000, simulated=False, kv_offloading_size=1, **SIZED)).take_turns()
    report = prompts.report(gpu=0, ram=BEST, more={"kv_offload_load_bytes_total": 8400 * 64 * KIB})
    assert kv(report, "needed_bytes") == [pytest.approx(4460 * 64 * KIB)]


def test_the_csv(tmp_path):
    prompts = Prompts(tmp_path, SMALL).take_turns()
    prompts.report(gpu=0)
    write_all(analyse(tmp_path), tmp_path)
    with (tmp_path / "cache_curve.csv").open() as file:
        rows = [(row["cell"], int(row["cache_tokens"]), float(row["hit_share"])) for row in csv.DictReader(file)]
    cells, sizes, shares = map(list, zip(*rows, strict=True))
    assert (set(cells), sizes, shares) == ({"0"}, sorted(set(sizes)), sorted(shares))
    assert (shares[0], shares[-1]) == (0, pytest.approx(BEST))


@pytest.mark.parametrize("damage", ["lost", "2 1 999 1 AAAAAAAA", "nonsense", "1 0 0 1 AAAAAAAA"])
def test_a_damaged_prefix_gives_no_curve(tmp_path, damage):
    prompts = Prompts(tmp_path, SMALL).take_turns()
    prompts.cell.records[1].prefix = damage
    if damage == "lost":
        del prompts.cell.records[1]
    report = prompts.report()
    assert (kv(report, "best_share"), "cache_size" in report.unchecked) == ([None], True)
    assert "plugin_failed" not in kinds(report)


def test_a_long_cell_says_how_much_of_it_the_curve_covers(tmp_path, monkeypatch):
    monkeypatch.setattr(prefixes, "MOST_REQUESTS", 8)
    report = Prompts(tmp_path, SMALL).take_turns().report()
    assert kv(report, "best_share") == [1000 / 1100]
    assert "the first 4 measured requests" in report.sections["cache_curve"].charts[0].note


def test_the_live_view_has_no_curve_until_the_cell_ends(tmp_path):
    prompts = Prompts(tmp_path, SMALL).take_turns()
    prompts.cell.outcome = prompts.run.outcome = None
    prompts.cell.phase("measure", 4, None)
    assert kv(prompts.run.analyse(live_s=5).cells[0], "best_share") == [None]
    assert kv(prompts.run.analyse().cells[0], "best_share") == [BEST]
