"""What leaves a comparison incomplete, or its runs less alike than their ratios suggest."""

from collections.abc import Iterator, Mapping, Sequence

from llmload.compare import same_work
from llmload.compare.figures import Figures
from llmload.compare.match import Match
from llmload.model.core import OVERLOADED
from llmload.model.report import Report
from llmload.model.sections import voids_all
from llmload.report.summary import Remark
from llmload.wording import counted


def omissions(matches: Sequence[Match], runs: Mapping[str, Report], level: str) -> Iterator[Remark]:
    for each in matches:
        for label, side in each.sides.items():
            if not side:
                text = f"{label} has no cell with this workload and load."
                yield Remark(level, "unmatched", text, each.name, brief=f"missing from {label}")
            for outcome in dict.fromkeys(cell.outcome for cell in side if cell.outcome != "finished"):
                yield Remark(level, "incomplete", f"The cell did not finish in {label} ({outcome}).", each.name)
            for flaw in dict.fromkeys(cell.flaw for cell in side if cell.outcome == "finished" and cell.flaw):
                yield Remark(level, "incomplete", f"The cell was not measured whole in {label} ({flaw}).", each.name)
            for finding in (finding for cell in side for finding in cell.findings):
                if voids_all(finding):
                    yield Remark(level, finding.kind, f"In {label}: {finding.text}", each.name)
    for label, report in runs.items():
        flaws = [f"{check.text.rstrip('.')}." for check in report.checks if check.outcome == "void"]
        if flaws or not report.complete:
            yield Remark(level, "incomplete", " ".join([f"{label} is incomplete.", *flaws]))
    if not any(report.cells for report in runs.values()):
        yield Remark(level, "unmatched", "These runs have no cells.")


def kv_data_type(labels: Sequence[str], differed: Mapping[str, Sequence[str]]) -> str:
    """A sentence, if it differs."""
    values = next((values for path, values in differed.items() if "cache_dtype" in path.replace("-", "_")), None)
    return f"The KV data type differs: {_listed(labels, values)}." if values else ""


def of_settings(figures: Figures, differed: Mapping[str, Sequence[str]]) -> Iterator[Remark]:
    if text := kv_data_type(figures.labels, differed):
        yield Remark(
            "warning", "kv_data_type", f"{text} It sets how much fits in the cache, and can change the answers."
        )
    for path, values in differed.items():
        if path.startswith("workload.") and path.endswith(".order"):
            text = f"The order of release differs: {_listed(figures.labels, values)}."
            yield Remark("warning", "order", f"{text} It decides whose history is still cached.")
    for path in figures.costs:
        units = figures.units(path)
        if not figures.has_one_unit(path):
            text = f"The currency differs: {_listed(list(units), list(units.values()))}. So costs have no ratio."
            yield Remark("warning", "currency", text)
        elif unpriced := [label for label in figures.labels if label not in units]:
            text = f"{unpriced[0]} has no price, so costs are not compared."
            yield Remark("info", "no_price", f"{text} `llmload report --set` can add one to a run folder.")


def of_cells(matches: Sequence[Match]) -> Iterator[Remark]:
    own_users = False
    for each in matches:
        for label, side in each.sides.items():
            if failed := sum(cell.requests.error for cell in side):
                text = f"{counted(failed, 'request')} failed in {label}. Latencies leave them out."
                yield Remark("warning", "errors", text, each.name)
            short = [finding for cell in side for finding in cell.findings if finding.kind == "short_replies"]
            yield from (Remark("warning", one.kind, f"In {label}: {one.text}", each.name) for one in short[:1])
            own_users |= not side[0].settings.get("workload")
        if behind := " and ".join(label for label, side in each.sides.items() if side.has(OVERLOADED)):
            text = f"The queue never settled in {behind}, so latencies there depend on the length of the test."
            yield Remark("warning", OVERLOADED, text, each.name, brief=f"in {behind}")
    if own_users:
        text = "The users came from a locustfile, so llmload can't check that the runs had the same load."
        yield Remark("warning", "own_users", text)


def other_work(matches: Sequence[Match]) -> list[Remark]:
    """But for errors and overload, which `of_cells` has."""
    return [
        Remark("warning", difference.kind, difference.text, each.name)
        for each in matches
        for pair in each.pairs()
        for difference in same_work.differences(pair)
        if difference.kind not in ("errors", OVERLOADED)
    ]


def _listed(labels: Sequence[str], values: Sequence[str]) -> str:
    return ", ".join(f"{value} in {label}" for label, value in zip(labels, values, strict=True))
