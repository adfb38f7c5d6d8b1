"""Several runs side by side, as sections that the ordinary renderers draw. The first run is the baseline."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from llmload.analysis.checks import exit_for
from llmload.compare import cautions, confirmation, differed, peers, regression, tables, verdict
from llmload.compare.capacity import Searches
from llmload.compare.figures import Figures
from llmload.compare.lead import Lead
from llmload.compare.match import Match, match
from llmload.errors import Exit, UsageError
from llmload.model.metric_index import MetricIndex
from llmload.model.report import Report
from llmload.model.sections import Section, Table
from llmload.registry import Registry
from llmload.report.summary import STATUSES, Remark, ReportSummary, by_kind, notice
from llmload.store.peers import PeerResult
from llmload.wording import counted

Source = Report | Sequence[PeerResult]


class Comparison(NamedTuple):
    summary: ReportSummary
    sections: dict[str, Section]
    exit_code: Exit

    @property
    def with_every_figure(self) -> ReportSummary:
        """For Markdown, which folds away the tables that would flood a console."""
        return replace(self.summary, tables=list(self.sections["figures"].tables))


def compare(
    sources: Mapping[str, Source], fail_on: Sequence[str] = (), *, registry: Registry, allow_simulated: bool = False
) -> Comparison:
    runs = _reports(sources, registry)
    modelled = [label for label, report in runs.items() if report.label]
    real = [label for label in runs if label not in modelled]
    if modelled and real and not allow_simulated and (fail_on or not confirmation.roles_of(runs)):
        raise UsageError(
            f"{modelled[0]} is {runs[modelled[0]].label} and {real[0]} is real, "
            "so their ratios say nothing about either. To compare them all the same, add --allow-simulated."
        )
    names = differed.names(runs)
    if len({report.label for report in runs.values()}) > 1:
        names = [f"{name} ({run.label})" if run.label else name for name, run in zip(names, runs.values(), strict=True)]
    runs = dict(zip(names, runs.values(), strict=True))
    return _Builder(runs, dict(zip(names, sources.items(), strict=True)), fail_on, registry).comparison()


def _reports(sources: Mapping[str, Source], registry: Registry) -> dict[str, Report]:
    reports = {label: each for label, each in sources.items() if isinstance(each, Report)}
    for label, each in sources.items():
        if not isinstance(each, Report):
            reports[label] = peers.as_report(label, each, list(reports.values()), registry)
    return {label: differed.with_defaults(reports[label], registry) for label in sources}


class _Builder:
    def __init__(
        self,
        runs: Mapping[str, Report],
        sources: Mapping[str, tuple[str, Source]],  # each run's folder or file, and what it held
        fail_on: Sequence[str],
        registry: Registry,
    ) -> None:
        self._runs, self._fail_on = runs, fail_on
        self._folders = [folder for folder, _ in sources.values()]
        self._peers = {label: each for label, (_, each) in sources.items() if not isinstance(each, Report)}
        self._roles = confirmation.roles_of(runs)
        self._searches = None if self._roles else Searches.of(runs)
        self._matches = match(runs)
        if self._roles:  # a prediction has many cells that nobody means to confirm
            self._matches = [each for each in self._matches if each.sides[self._roles.actual]]
        self._shared = [each for each in self._matches if all(each.sides.values())]
        index = MetricIndex(metric for report in runs.values() for metric in report.declared)
        self._gates = [regression.parse(text, index) for text in fail_on]
        one_tool = len(peers.tools_of(self._peers, runs)) == 1
        self._figures = Figures(runs, self._shared, [gate.path for gate in self._gates], one_tool=one_tool)
        described = self._shared or self._matches  # if no cell matched, it shows why
        if self._peers:
            self._differed = peers.differences(described, runs, self._peers)
        else:
            searched = self._searches.setting if self._searches else ""
            self._differed = differed.differences(described, runs, registry, ignored=searched)

    def comparison(self) -> Comparison:
        remarks = list(self._remarks())
        code = exit_for({remark.level for remark in remarks})
        every_table = [table for table in tables.side_by_side(self._figures) if table.rows]
        few = len(self._shared) <= tables.FEW_CELLS
        leads: list[Lead] = []
        if self._roles:
            errors = confirmation.Errors(self._roles, self._shared, self._figures.index)
            text, headline = errors.verdict(), errors.tables()
            remarks += errors.cautions()
        else:
            leads, left_out = verdict.leads(self._figures, self._searches)
            kv_data_type = cautions.kv_data_type(self._figures.labels, self._differed)
            text = verdict.of_leads(leads, self._figures, kv_data_type)
            text = " ".join(filter(None, [text, left_out, peers.caveat(self._peers, self._runs)]))
            text += _accuracy(self._runs)
            headline = [table for lead in leads for table in lead.tables]
            headline += every_table if len(self._shared) == 1 and not self._searches else []
            if not (self._shared or self._searches):
                headline.append(tables.without_ratios(Figures(self._runs, self._matches, [], one_tool=True)))
            headline.append(differed.table(self._figures.labels, self._differed))
        headline += [differed.about(self._runs, self._folders), peers.definitions(self._peers, self._runs)]
        brief = every_table if few and not (self._roles or self._searches) else every_table[: len(self._gates)]
        summary = ReportSummary(
            title=" vs ".join(self._runs),
            facts=self._facts(),
            label="" if self._roles else next((report.label for report in self._runs.values() if report.label), ""),
            notice=_notice(self._runs),
            status=STATUSES[code] if self._gates else "compared",
            verdict=f"{verdict.of_gates(self._fail_on, remarks, code)} {text}".strip(),
            remarks=by_kind(remarks),
            headline=[table for table in headline if table.rows],
            tables=_without(brief, headline),
            is_stored=False,
        )
        sections = {"lead": _opening(leads), **tables.chart_sections(self._figures)}
        return Comparison(
            summary, sections | {"figures": Section("Side by side", _without(every_table, headline))}, code
        )

    def _facts(self) -> list[str]:
        cells = f"{len(self._shared)} of {counted(len(self._matches), 'cell')}"
        if self._roles:
            return [f"{cells} of {self._roles.actual} matched"]
        if self._searches:
            cells = f"{counted(len(self._shared), 'value')} tried by every search"
        baseline = [f"ratios are to {self._figures.labels[0]}"] if self._shared or self._searches else []
        return [cells if self._searches else f"{cells} matched", *baseline]

    def _remarks(self) -> Iterator[Remark]:
        figures, level = self._figures, "void" if self._gates else "warning"
        # A search goes too far on purpose, and its answer says what that leaves unknown.
        expected: Sequence[Match] = self._shared if self._searches else self._matches
        if not self._searches or self._gates:
            yield from cautions.omissions(expected, self._runs, level)
            yield from cautions.of_cells(self._shared)
        else:
            yield from cautions.omissions([], self._runs, level)
        if self._gates and len(expected) < len(self._matches):
            text = (
                "The searches tried different values, and a gate needs the same cells. Gate on a run at a fixed load."
            )
            yield Remark("void", "unmatched", text)
        yield from cautions.of_settings(figures, {} if self._roles else self._differed)
        yield from peers.cautions(self._peers, self._matches, [gate.path for gate in self._gates])
        if not self._gates:
            yield from cautions.other_work(self._shared)
            return
        alike = [gate for gate in self._gates if figures.has_one_unit(gate.path)]
        yield from (
            Remark("void", g.rule, f"{g.path} is in another unit in each run.") for g in self._gates if g not in alike
        )
        yield from regression.judge(alike, self._shared, figures.index)


def _opening(leads: Sequence[Lead]) -> Section:
    """The picture of what changed most, and that of the next subject if it changed too."""
    drawn = [(lead.chart, lead.size) for lead in leads if lead.chart]
    charts = [replace(chart, lead=50 - place) for place, (chart, size) in enumerate(drawn[:2]) if size or not place]
    return Section("What changed most", charts=charts)


def _without(some: Sequence[Table], shown: Sequence[Table]) -> list[Table]:
    return [table for table in some if table not in shown]


def _accuracy(runs: Mapping[str, Report]) -> str:
    sentences = dict.fromkeys(report.run.prediction.accuracy for report in runs.values() if report.run.prediction)
    return "".join(f" {sentence}" for sentence in sentences)


def _notice(runs: Mapping[str, Report]) -> str:
    notices = {label: notice(report) for label, report in runs.items()}
    if len(set(notices.values())) == 1:
        return next(iter(notices.values()))
    return " ".join(f"Of {label}: {text}" for label, text in notices.items() if text)
