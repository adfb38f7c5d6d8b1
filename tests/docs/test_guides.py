"""The commands of the first run and of each guide, as they are printed. Only flags that make them short are added."""

import json
import os
import re
import signal

import pytest
from product import BIN, ROOT, Folder, free_port
from recordings import stamp, write
from simulated_server import scrape, simulator

pytestmark = pytest.mark.slow


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text().replace("\\\n", ""), re.DOTALL)


def commands(page):
    return [line.split("  #")[0].strip() for block in blocks(page, "sh") for line in block.strip().splitlines()]


@pytest.fixture(scope="module")
def host():
    with simulator(preset="default", speed=3, kv_cache_tokens="4K", max_num_seqs=16, kv_offloading_size=1) as url:
        yield url


@pytest.fixture
def shell(product, host):
    env = {"HOME": str(product.cwd), "HOST": host, "MASTER": "127.0.0.1", "PATH": f"{BIN}:{os.environ['PATH']}"}
    return lambda command, flags="": product.start("bash", "-c", f"exec {command} {flags}", env=env)


def log(session):
    for turn in range(6):
        usage = {"input_tokens": 600 + 100 * turn, "cache_read_input_tokens": 0, "output_tokens": 20}
        message = {"id": f"{session}/{turn}", "content": [{"type": "text", "text": "x"}], "usage": usage}
        yield {"type": "user", "timestamp": stamp(2 * turn), "sessionId": session, "message": {"content": "x"}}
        yield {"type": "assistant", "timestamp": stamp(2 * turn + 1), "sessionId": session, "message": message}


@pytest.fixture
def logs(product):
    for folder in (".claude/projects", ".codex/sessions"):
        (product.cwd / folder).mkdir(parents=True)
    for session in "ab":
        write(product.cwd / ".claude/projects" / f"{session}.jsonl", list(log(session)))


def test_the_first_run_says_what_the_manual_shows_and_can_be_worked_with(product, shell):
    first, details, second, compare, mine, copy, check = commands("first-run.md")
    printed = " ".join(shell(first).ends_with(0).output.split())
    for shown in blocks("first-run.md", "text"):
        assert re.search(r"[\d.,]+".join(map(re.escape, re.split(r"\d[\d.]*", " ".join(shown.split())))), printed)
    assert "(release_order)" in shell(details).ends_with(0).output
    shell(second).ends_with(0)
    assert "kv_full" not in Folder(product.cwd / "second").findings
    assert "kv_cache_tokens" in shell(compare).ends_with(0).output
    shell(mine, "-u 2 --set workload.history_tokens=1K").ends_with(0)
    shell(copy).ends_with(0)
    assert "1 cell" in shell(check).ends_with(0).output

    [revise], [script] = commands("reports.md"), blocks("reports.md", "python")
    shell(revise).ends_with(0)
    assert "ttft_s.p99" in (product.cwd / "priced/junit.xml").read_text()
    slowest = max(record["ttft_s"] for record in Folder(product.cwd / "first").records(phase="measure"))
    assert f"{slowest:.6f}" in product.start(BIN / "python", "-c", script).ends_with(0).output


def test_bench_sweeps_a_comma_list(product, shell):
    [bench] = commands("commands.md")
    shell(bench, "--num-prompts 4 --results run").ends_with(0)
    assert [cell["requests"]["ok"] for cell in product.folder.summary["cells"]] == [4, 4, 4]


def test_sizing_goes_from_logs_to_a_confirmed_number_of_developers(product, shell, logs):
    search, trace, calibrate, fit, predict, compare = commands("sizing.md")
    short = "--set search.to=2 --set workload.history_tokens=1K --set workload.output_tokens=16"
    shell(search, f"{short} --results run").ends_with(0)
    assert "2 users" in product.folder.findings["capacity"]

    shell(trace).ends_with(0)
    shell(calibrate, "-t 1 --set load.drain=5").ends_with(0)
    shell(fit).ends_with(0)
    printed = shell(predict, "--set load.warmup=0 --set load.duration=4 --set search.to=8").ends_with(0).output
    shell(printed.splitlines()[-1], "--results confirmed").ends_with(0)
    compared = " ".join(shell(compare).ends_with(0).output.split())

    predicted, confirmed = Folder(product.cwd / "predicted"), Folder(product.cwd / "confirmed")
    assert predicted.findings["capacity"].count("at least 8 with kv_offloading_size=") == 4
    assert json.loads((product.cwd / "predicted/run.json").read_text())["prediction"]["machine"] == "machine.yaml"
    assert confirmed.summary["cells"][0]["settings"]["load"]["users"] == 8
    assert "The prediction was off by" in compared and "The thresholds came out as predicted" in compared
    assert "RAM tier, in GiB, is 0 in the prediction and 1 on the server" in compared


def test_agents_are_played_from_the_profile_and_from_logs(product, shell, logs):
    published, trace, own = commands("agents.md")
    short = "-u 4 -t 3 --set load.warmup=0"
    quick = "--set workload.think_time=0.5 --set workload.tool_time=0.1 --set workload.output_tokens=16"
    shell(published, f"{short} {quick} --results published").ends_with(0)
    shell(trace).ends_with(0)
    shell(own, f"{short} --results own").ends_with(0)
    assert {record["workload"] for record in Folder(product.cwd / "published").records()} == {"coding"}
    assert {record["output_tokens"] for record in Folder(product.cwd / "own").records(phase="measure")} == {20}


def test_ci_passes_a_sound_server_and_catches_a_slower_one(product, shell):
    smoke, copy, mine, baseline, branch, gate = commands("ci.md")
    short = "--set load.requests=8 --set workload.output_tokens=8"
    shell(smoke, short).ends_with(0)
    assert "ttft_s.p99" in (product.cwd / "smoke/junit.xml").read_text()
    shell(copy).ends_with(0)
    with (product.cwd / "ci-smoke.yaml").open("a") as file:
        file.write("  - ttft_s.p50 < 1ms\n")
    shell(mine, short).ends_with(1)

    shell(baseline, short).ends_with(0)
    with simulator(preset="default", speed=0.5) as slower:
        shell(branch, f"{short} --host {slower}").ends_with(0)
    assert "output_tok_s" in shell(gate).ends_with(1).output


def test_a_soak_is_exported_and_can_be_reported_after_a_kill(product, shell):
    soak, report = commands("soak.md")
    port, folder = free_port(), Folder(product.cwd / "weekend")
    short = "-u 2 -t 60 --set workload.think_time=0.1 --set workload.output_tokens=8"
    running = shell(soak, f"{short} --set plugins.exporter.port={port}")
    running.until(lambda: len(folder.records(phase="measure")) > 30)
    assert scrape(f"http://127.0.0.1:{port}")["llmload_users"] == 2
    running.signal(signal.SIGKILL)
    product.leaves_nothing()
    shell(report).ends_with(3)
    assert folder.summary["cells"][0]["requests"]["ok"] > 30


def test_many_processes_and_many_workers_share_a_run(product, shell):
    processes, master, worker = commands("many-machines.md")
    short = "--set 'sweep={load.rate: [8]}' --set load.requests=8 --set load.warmup=0 --set workload.output_tokens=8"
    ports = "--master-port {0} --master-bind-port {0}".format(free_port())
    shell(processes, f"{short} {ports} --results processes").ends_with(0)
    leader = shell(master, f"{short} {ports} --results workers")
    leader.until(lambda: "Waiting for 2 workers at 127.0.0.1" in leader.output)
    for each in [shell(worker, ports), shell(worker, ports)]:
        assert "Connected. The master shows" in each.ends_with(0).output
    leader.ends_with(0)
    for name in ("processes", "workers"):
        assert sorted(record["worker"] for record in Folder(product.cwd / name).records()) == [0] * 4 + [1] * 4


def test_the_sampler_example_gives_its_table_and_chart(product, shell):
    command = (ROOT / "examples/load_average.py").read_text().split('"""')[1].partition(": ")[2]
    (product.cwd / "examples").symlink_to(ROOT / "examples")
    shell(command, "-u 2 --results run").ends_with(0)
    stored = [row for row in product.folder.rows("samples-load_average.jsonl") if row["phase"] == "measure"]
    section = json.loads((product.folder.path / "report.json").read_text())["cells"][0]["sections"]["load_average"]
    assert dict(section["tables"][0]["rows"])["measure"] == max(row["values"]["load"] for row in stored)
    assert "Load average" in (product.folder.path / "report.html").read_text()


@pytest.mark.parametrize(
    ("example", "kind"), [("summarise", "summarise"), ("revise", "revise"), ("research", "research"), ("faq", "chat")]
)
def test_an_example_runs_by_the_command_in_its_docstring(product, shell, example, kind):
    command = (ROOT / f"examples/{example}.py").read_text().split('"""')[1].splitlines()[-1]
    (product.cwd / "examples").symlink_to(ROOT / "examples")
    shell(command, "--set load.warmup=0 --set load.requests=1 -u 1 --set simulator.speed=10 --results run").ends_with(0)
    assert {record["workload"] for record in product.folder.records()} == {kind}
