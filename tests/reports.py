"""Reports made directly, for the renderers' tests."""

from llmload.model import paths
from llmload.model.report import CellReport, Check, Counts, Report, Uncertainty
from llmload.model.rows import RunInfo
from llmload.model.sections import Chart, Column, Finding, Mark, Metric, Section, Series, Table
from llmload.model.server import ServerInfo

STATS = ("mean", "p50", "p99")
DECLARED = [
    Metric("output_tok_s", "tok/s", "higher", "Output throughput", headline=("output_tok_s",)),
    Metric("error_rate", "share", "lower", "Error rate", headline=("error_rate",)),
    Metric("concurrency", "requests", None, "In flight"),
    Metric("ttft_s", "s", "lower", "TTFT", STATS, headline=("ttft_s.p99",)),
    Metric("tpot_s", "s", "lower", "TPOT", STATS, headline=("tpot_s.p50",)),
    Metric("server.ttft_s", "s", "lower", "Server's TTFT", STATS),
]


def cell(name="cell", metrics=None, *, load=None, workload=None, more=None, **fields):
    settings = {"workload": [{"kind": "fixed", **(workload or {})}], "load": load or {"users": 4}, **(more or {})}
    metrics = {"output_tok_s": 100.0, "error_rate": 0.0, "ttft_s.p99": 0.25, "tpot_s.p50": 0.02, **(metrics or {})}
    fields = {"outcome": "finished", "requests": Counts(ok=8), **fields}
    if voids := [name for finding in fields.get("findings", ()) for name in finding.voids]:
        uncertain = {path: Uncertainty(("test",)) for path in metrics if paths.covers(voids, path)}
        fields = {"void": voids, "uncertain": uncertain, **fields}
    return CellReport(index=0, name=name, settings=settings, metrics=metrics, **fields)


def report(*cells, name="test", simulated=False, model="smol", cache=None, scenario=None, **fields):
    server = ServerInfo(model=model, version="0.32.0", cache=cache or {}, simulated=simulated)
    scenario = scenario or {"name": name}
    run = RunInfo(name=name, started="2026-01-02T03:04:05Z", simulated=simulated, scenario=scenario, server=server)
    for index, each in enumerate(cells):
        each.index, each.start_s, each.end_s = index, 100.0 * index, 100.0 * index + 90
        each.phases = [Mark("warmup", each.start_s, each.start_s + 20), Mark("measure", each.start_s + 20, each.end_s)]
    fields = {"complete": True, "exit_code": 0, "verdict": "All is well.", "declared": DECLARED, **fields}
    return Report(run=run, cells=list(cells), **fields)


def users_table(count):
    columns = [Column("User"), Column("Speed", "tok/s"), Column("TTFT", "s")]
    return Table("Users", columns, [[user, 20.5 + user, 0.125] for user in range(count)], export="users")


def timeline(x, y, title="Running"):
    return Chart(title, "line", Column("Time", "s"), Column("Requests"), [Series("running", x, y)], timeline=True)


def every_kind_of_chart(text="a"):
    x, y = Column(text, text), Column(text, "s")
    named = [Series(name, [text, "2", "1"], [1.0, None, 3.0]) for name in (text, "b")]
    lanes = [Series(each.name, each.x, each.y, [0.0, 0.0, 1.0]) for each in named]
    numbered = [Series(name, [1, 10, 100], [0.1, float("nan"), 0.3]) for name in (text, "b")]
    marks = [Mark(text, 1), Mark(text, 1, 2)]
    charts = [Chart(text, kind, x, y, named, marks, note=text) for kind in ("bars", "stacked")]
    charts += [Chart(text, "lanes", x, y, lanes, marks)]
    charts += [Chart(text, kind, x, y, numbered, marks, log_x=True) for kind in ("line", "points")]
    return Section(text, charts=[*charts, timeline([0, 50, 90], [1, 2, 1], text)])


def awkward(text):
    """A failed run of two cells with this text wherever text can be."""
    findings = [Finding(text, "warning", text)]
    table = Table(text, [Column(text), Column("B", text)], [[text, 1]], note=text, export="users")
    sections = {text: Section(text, [table], every_kind_of_chart(text).charts, findings)}
    fields = {"axes": {text: text}, "command": [text], "checks": [Check(text, "fail", text)], "findings": findings}
    cells = [
        cell(text + "x" * n, load={"users": n + 1}, more={"name": text}, sections=sections, **fields) for n in (0, 1)
    ]
    return report(*cells, name=text, model=text, cache={text: text}, verdict=text, exit_code=1)
