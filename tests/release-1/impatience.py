"""An analysis of your own: llmload run --plugin examples/impatience.py --set "thresholds=[gave_up < 0.05]" """

from llmload.hooks import CellData, Declaration, Finding, Metric, Seconds, Section, Settings, Slice, hookimpl


class Impatience(Settings, frozen=True):
    patience: Seconds = 1.0


@hookimpl
def declare() -> Declaration:
    metric = Metric("gave_up", "share", "lower", "Would have given up", headline=("gave_up",))
    return Declaration(settings=Impatience, metrics=[metric], findings=["impatience"])


@hookimpl
def measure(data: Slice, settings: Impatience) -> dict[str, float | None]:
    in_time = data.requests["ttft_s"] <= settings.patience  # false for a request that got no token
    return {"gave_up": 1 - float(in_time.mean()) if len(in_time) else None}


@hookimpl
def analyse_cell(cell: CellData, settings: Impatience) -> Section | None:
    if not (share := cell.metrics["gave_up"]):
        return None
    text = f"{share:.0%} of the requests had no token after {settings.patience:g} s."
    return Section("Impatience", findings=[Finding("impatience", "warning", text)])
