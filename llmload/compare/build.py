"""Several runs side by side, as sections that the ordinary renderers draw. The first run is the baseline."""

from collections.abc import Sequence
from typing import NamedTuple

from llmload.compare import likeness, regression
from llmload.compare.match import differences, match, with_defaults
from llmload.compare.tables import SideBySide, times
from llmload.errors import Exit, UsageError
from llmload.model.metric_index import MetricIndex
from llmload.model.report import Report
from llmload.model.sections import Section, Table
from llmload.registry import Registry
from llmload.report.summary import Remark, ReportSummary, by_kind, status
from llmload.stats import LEAST_REPEATS
from llmload.wording import counted


class Comparison(NamedTuple):
    digest: ReportSummary
    sections: dict[str, Section]
    exit_code: Exit


def compare(
    runs: dict[str, Report], fail_on: Sequence[str] = (), *, registry: Registry, allow_simulated: bool = False
) -> Comparison:
    simulated = [label for label, report in runs.items() if report.run.simulated]
    if 0 < len(simulated) < len(runs):
        if not allow_simulated:
            raise UsageError(
                f"{simulated[0]} is simulated and {next(label for label in runs if label not in simulated)} is real, "
                "so their ratios say nothing about either. To compare them all the same, add --allow-simulated."
            )
        runs = {f"{label} (simulated)" if label in simulated else label: report for label, report in runs.items()}
    labels, reports = list(runs), list(runs.values())
    catalogue = MetricIndex(metric for report in reports for metric in report.declared)
    gates = [regression.parse(text, catalogue) for text in fail_on]
    reports = [with_defaults(report, registry) for report in reports]
    matches = match(reports)
    sheet = SideBySide(labels, [each for each in matches if all(each.sides)], catalogue, [each.path for each in gates])
    differed = differences(matches, reports, labels)

    gaps = list(regression.gaps(matches, labels))
    for label, report in runs.items():
        flaws = [f"{check.text.rstrip('.')}." for check in report.checks if check.outcome == "void"]
        if flaws or not report.complete:
            gaps.append(("incomplete", " ".join([f"{label} is incomplete.", *flaws]), ""))
    gaps += [] if matches else [("unmatched", "These runs have no cells.", "")]
    remarks = [Remark("void" if gates else "warning", *gap) for gap in gaps]
    remarks += regression.judge(gates, matches, labels, catalogue) + _cautions(sheet, differed)
    remarks += [] if gates else _other_work(sheet)
    code = regression.exit_code(remarks)

    brief, rest = sheet.tables()
    digest = ReportSummary(
        title=" vs ".join(labels),
        facts=[f"{len(sheet.matches)} of {counted(len(matches), 'cell')} matched", f"ratios are to {labels[0]}"],
        simulated=bool(simulated),
        status=status(code) if gates else "compared",
        verdict=f"{_ruling(fail_on, remarks, code)} {_winners(sheet)}".strip(),
        remarks=by_kind(remarks),
        headline=[table for table in (*sheet.saturation(), differed) if table.rows],
        tables=[table for table in brief if table.rows],
    )
    return Comparison(digest, sheet.charts() | {"figures": Section("Side by side", [*brief, *rest])}, code)


def _ruling(fail_on: Sequence[str], remarks: Sequence[Remark], code: Exit) -> str:
    if not fail_on:
        return ""
    if code == Exit.OK:
        return f"No regression beyond {', '.join(fail_on)}."
    failed = [remark for remark in remarks if remark.level == "fail"]
    rules, cells = dict.fromkeys(remark.kind for remark in failed), {remark.where for remark in failed}
    regression = f"Regression beyond {', '.join(rules)} in {counted(len(cells), 'cell')}." if failed else ""
    if code != Exit.UNTRUSTED:
        return regression
    first, *others = (remark for remark in remarks if remark.level == "void")
    where = f" [{first.where}]" if first.where else ""
    more = f" ({counted(len(others), 'more reason')} above.)" if others else ""
    return f"The gate can't be trusted{where}. {first.text}{more} {regression}".strip()


def _cautions(sheet: SideBySide, differed: Table) -> list[Remark]:
    """What makes two runs less alike than their ratios suggest."""
    cautions: list[Remark] = []
    for path, *values in differed.rows:
        if "cache_dtype" in str(path).replace("-", "_") and not cautions:
            types = ", ".join(f"{value} in {label}" for label, value in zip(sheet.labels, values, strict=True))
            text = f"The KV data type differs: {types}. It sets how much fits in the cache, and can change the answers."
            cautions.append(Remark("warning", "kv_data_type", text))
        if str(path).startswith("workload.") and str(path).endswith(".order"):
            orders = ", ".join(f"{value} in {label}" for label, value in zip(sheet.labels, values, strict=True))
            text = f"The order of release differs: {orders}. It decides whose history is still cached."
            cautions.append(Remark("warning", "order", text))
    for each in sheet.matches:
        for label, side in zip(sheet.labels, each.sides, strict=True):
            if failed := sum(cell.requests.error for cell in side):
                text = f"{counted(failed, 'request')} failed in {label}. Latencies leave them out."
                cautions.append(Remark("warning", "errors", text, each.name))
            if likeness.has("overloaded", side):
                text = f"The queue never settled in {label}, so its latencies depend on the length of the test."
                cautions.append(Remark("warning", "overloaded", text, each.name))
        if not each.sides[0][0].settings.get("workload"):
            text = "The users came from a locustfile, so llmload can't check that the runs had the same load."
            cautions.append(Remark("warning", "own_users", text))
    return cautions


def _other_work(sheet: SideBySide) -> list[Remark]:
    """Errors and overload have cautions of their own."""
    return [
        Remark("warning", difference.kind, difference.text, each.name)
        for each in sheet.matches
        for label, side in zip(sheet.labels[1:], each.sides[1:], strict=True)
        for difference in likeness.differences((each.sides[0], side), (sheet.labels[0], label))
        if difference.kind not in ("errors", "overloaded")
    ]


def _winners(sheet: SideBySide) -> str:
    if not sheet.matches:
        return "No cell has the same workload and load in every run."
    leads = _leads(sheet) if sheet.peaks else "No cell can say which run has the highest output rate."
    return f"{leads} {sheet.left_out(most=2)}".rstrip()


def _leads(sheet: SideBySide) -> str:
    won: dict[str, list[str]] = {}
    for peak in sheet.peaks:
        if peak.winner:
            lead = f"by {times(peak.lead)}" if peak.lead.ratio else "alone"
            won.setdefault(peak.winner, []).append(lead + f" on {peak.shape}" * (len(sheet.shapes) > 1))
    if not won:
        return "No run has clearly the highest output rate."
    if len(sheet.peaks) > 4:
        won = {label: [f"on {len(leads)} of {len(sheet.peaks)} shapes"] for label, leads in won.items()}
    text = "; ".join(f"{label} leads {' and '.join(leads)}" for label, leads in won.items())
    unsure = any(peak.lead.noise is None for peak in sheet.peaks)
    return f"In output rate, {text}." + f" No interval: that takes {LEAST_REPEATS} repeats a side." * unsure
