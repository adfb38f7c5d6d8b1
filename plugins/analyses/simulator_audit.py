"""Whether the simulator did what it was asked: it kept to its own clock, and the swept flags took effect."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from llmload.hooks import (
    CellData,
    CellSettings,
    Declaration,
    Doubt,
    Finding,
    Moment,
    RunData,
    Section,
    fetch,
    hookimpl,
    quantity,
)

from .common import varying_keys

_LOST = re.compile(rb"^llmload_simulator_lost_seconds_total (\S+)$", re.MULTILINE)
_FAR = {"share": 0.2, "least_s": 1.0}  # so far behind that the figures are in doubt


@hookimpl
def declare() -> Declaration:
    return Declaration(findings=("simulator_behind", "flag_ignored"), tab="Server")


class LostTimeSampler:
    """Reads the simulator's count of lost time at each boundary. A real server is sent nothing."""

    def sample(self, moment: Moment) -> Mapping[str, float] | None:
        if moment.edge is None or moment.phase != "measure":
            return None
        if not json.loads((moment.folder / "run.json").read_bytes())["simulated"]:
            return None
        try:
            found = _LOST.search(fetch(moment.target, "/metrics", timeout_s=2).body)
        except OSError:
            return None
        return {"lost_s": float(found[1])} if found else None

    def close(self) -> None:
        pass


@hookimpl
def start_sampler() -> LostTimeSampler:
    return LostTimeSampler()


@hookimpl
def doubt(cell: CellData) -> list[Doubt]:
    text = _behind(cell, **_FAR)
    return [Doubt("simulator_behind", text, about=["load"])] if text else []


@hookimpl
def analyse_cell(cell: CellData) -> Section | None:
    if cell.measured.server and cell.measured.server.simulated and _lost_s(cell) is None:
        return Section("Simulator", unchecked={"simulator_behind": "let the cell end, with /metrics within reach"})
    if (text := _behind(cell, share=0.1, least_s=0.1)) and not _behind(cell, **_FAR):
        return Section("Simulator", findings=[Finding("simulator_behind", "warning", text)])
    return None


def _behind(cell: CellData, share: float, least_s: float) -> str | None:
    """Both that share of the measured time and `least_s` must be lost: any machine has a brief stall."""
    data = cell.measured
    # A simulator that was suspended is an outage, which has its own finding. Its ends are known to within a second.
    lost_s = (_lost_s(cell) or 0) - sum(end_s - start_s + 2 for start_s, end_s in cell.outages)
    if lost_s < max(share * data.window_s, least_s):
        return None
    return (
        f"The simulator fell behind its own clock by {quantity(lost_s, 's')} of the {quantity(data.window_s, 's')}"
        " measured, so its times are longer than its model's, and not all by the same factor. Lower simulator.speed"
        " or the load, or give it a core of its own."
    )


def _lost_s(cell: CellData) -> float | None:
    """Over the spans that were read at both ends. A restart sets the count back, and counts as nothing."""
    readings = [span["lost_s"] for span in cell.measured.samples if list(span["edge"]) == ["start", "end"]]
    return float(np.maximum(0, np.diff(readings)).sum()) if readings else None


@hookimpl
def analyse_run(run: RunData) -> Section | None:
    by_simulator = defaultdict(list)
    for cell in run.cells:
        settings = CellSettings.read(cell.settings)
        if cell.command and settings.target.host == "sim":
            without_port = tuple(word for before, word in pairwise(["", *cell.command]) if before != "--port")
            by_simulator[without_port].append(_server_settings(settings))
    ignored = dict.fromkeys(key for servers in by_simulator.values() for key in varying_keys(servers))
    if not ignored:
        return None
    text = (
        f"Cells with different values of {' and '.join(ignored)} ran on the same simulated server, which does not"
        " model that difference. Comparing them says nothing about it: that takes a real server."
    )
    return Section("Simulator", findings=[Finding("flag_ignored", "warning", text)])


def _server_settings(settings: CellSettings) -> dict[str, object]:
    """By dotted key."""
    if not (server := settings.server):
        return {}
    flags = {f"server.flags.{name}": value for name, value in server.flags.items()}
    env = {f"server.env.{name}": value for name, value in server.env.items()}
    return {**flags, **env, "server.model": server.model, "server.command": server.command or None}
