"""The real `llmload run`, with its default plugins, and what it leaves in its run folder."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import rig

LLMLOAD = Path(sys.executable).with_name("llmload")


def run(
    folder: Path,
    host: str,
    scenario: dict[str, Any],
    processes: int = 1,
    flags: Sequence[str] = (),
    program: Path = LLMLOAD,
) -> rig.Usage:
    """With a core for each process, and one for a simulator."""
    flags = [*flags, "--processes", str(processes)] if processes > 1 else flags
    (folder / "scenario.yaml").write_text(json.dumps(scenario))
    command = [program, "run", "scenario.yaml", "--host", host, "--results", "run", *flags]
    usage = rig.run(command, folder, cores=processes + (host == "sim"))
    if usage.exit_code:
        raise rig.Failed(f"llmload ended with exit code {usage.exit_code}; see {folder / 'client.log'}")
    if '"plugin_failed"' in (folder / "run" / "summary.json").read_text():
        raise rig.Failed(f"one of llmload's plugins failed; see {folder / 'client.log'}")
    return usage


def fixed(input_tokens: int, output_tokens: int, **load: float) -> dict[str, Any]:
    return {"workload": {"kind": "fixed", "input_tokens": input_tokens, "output_tokens": output_tokens}, "load": load}


def followup(users: int, history_tokens: int, output_tokens: int, rounds: int) -> dict[str, Any]:
    workload = {"kind": "followup", "history_tokens": history_tokens, "output_tokens": output_tokens, "rounds": rounds}
    return {"workload": workload | {"build_output_tokens": 1}, "load": {"users": users}}


def rows(folder: Path, name: str) -> Iterator[dict[str, Any]]:
    with (folder / "run" / name).open() as file:
        yield from map(json.loads, file)


def cell(folder: Path) -> dict[str, Any]:
    cells: list[dict[str, Any]] = json.loads((folder / "run" / "summary.json").read_text())["cells"]
    (only,) = cells
    return only


def verdict(folder: Path) -> str:
    """What the run says against its own figures."""
    return ", ".join(found["kind"] for found in cell(folder)["findings"] if found["severity"] == "invalid") or "valid"
