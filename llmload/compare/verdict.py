"""The order of a comparison's subjects, and its answer in a few sentences."""

from collections.abc import Iterator, Sequence

from llmload.compare import capacity, cost, latency, same_work
from llmload.compare.figures import Figures
from llmload.compare.lead import Lead
from llmload.compare.regression import NO_INTERVAL
from llmload.compare.throughput import Saturation, left_out_text
from llmload.errors import Exit
from llmload.model.core import OVERLOADED
from llmload.report.summary import Remark
from llmload.wording import counted


def leads(figures: Figures, searches: capacity.Searches | None) -> tuple[list[Lead], str]:
    """What changed most comes first. Also returns a sentence on the cells that had to be left out, if any."""
    if searches:  # the values that both tried say nothing of either's best output rate
        found = [
            searches.lead(),
            cost.lead(figures, searches.best_cells(), "At the most that each run was found to carry"),
        ]
        return _in_order([*found, latency.lead(figures)]), ""
    if not figures.matches:
        return [
            Lead("throughput", 0, "No cell has the same workload and load in every run, so there are no ratios.")
        ], ""
    saturation = Saturation(figures)
    peaks = {peak.shape: peak.sides for peak in saturation.peaks}
    throughput = saturation.lead()
    found = [throughput, latency.lead(figures), cost.lead(figures, peaks, "At each run's best output rate")]
    if not throughput.size:  # or else the winner has said so
        found.append(capacity.overload(figures))
    return _in_order(found), left_out_text(saturation.spoiled, 2) if peaks else ""


def _in_order(found: Sequence[Lead | None]) -> list[Lead]:
    """By size. But a winner that changes with the shape comes before any latency, which would suggest one winner."""
    present = [lead for lead in found if lead]
    of_latency = max((lead.size for lead in present if lead.subject == "latency"), default=0)

    def rank(lead: Lead) -> tuple[float, bool]:
        is_split = lead.is_split and lead.subject == "throughput"
        return max(lead.size, of_latency) if is_split else lead.size, is_split

    return sorted(present, key=rank, reverse=True)


def of_leads(found: Sequence[Lead], figures: Figures, caveat: str) -> str:
    """The `caveat` follows the first subject, since it may be its cause."""
    said = [lead for lead in found if lead.text]
    first, others = said[0].text if said else "", [lead.brief or lead.text for lead in said[1:]]
    unsure = NO_INTERVAL if any(lead.is_unsure for lead in found) else ""
    return " ".join(filter(None, [*_other_work(figures), first, caveat, *others, unsure]))


def _other_work(figures: Figures) -> Iterator[str]:
    """A server that fails requests or shortens replies looks fast, so that is said before any figure."""
    found = [
        (each.name, difference)
        for each in figures.matches
        for pair in each.pairs()
        for difference in same_work.differences(pair)
        if difference.kind != OVERLOADED and not any(side.has(OVERLOADED) for side in pair.values())
    ]
    if found:
        (name, difference), cells = found[0], {name for name, _ in found}
        others = f" and {counted(len(cells) - 1, 'other cell')}" if len(cells) > 1 else ""
        where = f" at {name}{others}" if len(figures.matches) > 1 else ""
        yield f"The runs did different work{where}. {difference.text}"


def of_gates(fail_on: Sequence[str], remarks: Sequence[Remark], code: Exit) -> str:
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
    more = f" ({counted(len(others), 'more reason')} among the findings.)" if others else ""
    return f"The gate can't be trusted{where}. {first.text}{more} {regression}".strip()
