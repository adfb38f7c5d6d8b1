"""What limited the server, in a cell and over a sweep. With too little evidence it says nothing."""

from collections.abc import Mapping

from llmload.hooks import CellData, Count, Declaration, Metric, RunData, Section, Settings, Share, Slice, hookimpl

from . import limits, overload, spill, sweep


class DiagnosisSettings(Settings, frozen=True):
    max_num_seqs: Count | None = None
    attainment: Share = 0.99


@hookimpl
def declare() -> Declaration:
    return Declaration(
        settings=DiagnosisSettings,
        metrics=[Metric("slo_met", "", "higher", "Meets the SLO")],
        reads=("server", "kv", "slo_attainment"),
        findings=("sequence_cap", "kv_full", "cache_spill", "overloaded", "knee", "peak", "best_load"),
        tab="Cells",
    )


@hookimpl
def measure(data: Slice, settings: DiagnosisSettings) -> Mapping[str, float | None]:
    attainment = data.metrics.get("slo_attainment")
    return {} if data.scope or attainment is None else {"slo_met": float(attainment >= settings.attainment)}


@hookimpl
def analyse_cell(cell: CellData, settings: DiagnosisSettings) -> Section | None:
    data = cell.measured
    cap = settings.max_num_seqs or limits.declared_cap(data.settings)
    # With other traffic, the server's cache figures are not about our users' histories.
    shared = any(finding.kind == "foreign_traffic" for finding in cell.findings)
    found = [
        limits.sequence_cap(cell.metrics, cap),
        limits.kv_full(cell.metrics, cap),
        None if shared else spill.cache_spill(cell.metrics, cell.requests, data.server),
        None if data.closed_loop else overload.overloaded(cell.requests),
    ]
    findings = [finding for finding in found if finding]
    return Section("Diagnosis", findings=findings) if findings else None


@hookimpl
def analyse_run(run: RunData) -> Section | None:
    return sweep.build(run.cells)
