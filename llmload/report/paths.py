"""What a metric's dotted path means: its declaration, its label, and whether a finding has voided it."""

from collections.abc import Iterable, Sequence

from llmload.report.model import CellReport
from llmload.report.sections import Column, Metric


class Catalogue:
    def __init__(self, declared: Iterable[Metric]) -> None:
        self.metrics: dict[str, Metric] = {}
        self.headline: list[str] = []
        for metric in declared:
            self.metrics |= dict.fromkeys([f"{metric.name}.{stat}" for stat in metric.stats] or [metric.name], metric)
            self.headline += [path for path in metric.headline if path not in self.headline]

    def base(self, path: str) -> str | None:
        """The declared path that this one narrows: ttft_s.p99 for round.2.ttft_s.p99."""
        parts = path.split(".")
        return next((tail for n in range(len(parts)) if (tail := ".".join(parts[n:])) in self.metrics), None)

    def column(self, path: str) -> Column:
        base = self.base(path)
        if base is None:
            return Column(path)
        metric = self.metrics[base]
        scope, stat = path.removesuffix(base).rstrip("."), base.removeprefix(metric.name).lstrip(".")
        return Column(f"{metric.label} {stat}".rstrip() + (f", {scope}" if scope else ""), metric.unit)

    def void(self, path: str, cells: Sequence[CellReport]) -> bool:
        names = {name for cell in cells for finding in cell.findings for name in finding.voids}
        return any(f"{each}.".startswith(f"{name}.") for each in (path, self.base(path)) for name in names)


def measured(path: str, cells: Sequence[CellReport]) -> list[float]:
    """The metric in each of the cells that has it."""
    return [value for cell in cells if (value := cell.metrics.get(path)) is not None and value == value]
