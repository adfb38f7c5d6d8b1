"""Writes a run's derived files: those of the plugins' outputs, and then the report itself."""

import re
import sys
from collections.abc import Collection
from pathlib import Path

import msgspec

from llmload.analysis.plugin_runner import encode
from llmload.errors import cause_of
from llmload.model.report import Output, Report
from llmload.model.sections import Finding
from llmload.registry import Registry
from llmload.report import html, markdown
from llmload.report.summary import summarise
from llmload.report.text import printable
from llmload.store.writer import replace_file

_MOST_NAME_BYTES = 200
# Anything else could lead out of the folder, or be another spelling of a name that is taken.
_PLAIN_NAME = re.compile(r"[\w.+=, -]*\w")
_RESERVED = re.compile(r"run\.json|report\.(json|html|md)|.*\.jsonl|server-\d+\.log")
_COMPRESSED_ROWS = re.compile(r"(requests|traffic|workers|samples-.*)\.jsonl\.gz")


def write_all(report: Report, folder: Path, registry: Registry) -> None:
    """An output that fails is named, on stderr and in the report, and loses only its own files."""
    taken: set[str] = set()
    findings = list(report.findings)
    for output in _enabled_outputs(report, registry):
        try:
            files = {name: c if isinstance(c, bytes) else c.encode() for name, c in output.render(report).items()}
            for name in files:
                _check_name(name, folder, taken)
        except Exception as error:
            text = f"The output {output.name} failed, so its files were not written. {cause_of(error)}"
            findings.append(Finding("plugin_failed", "warning", text))
            print(f"llmload: {printable(text)}", file=sys.stderr)
            continue
        for name, content in files.items():
            replace_file(folder / name, content)
            taken.add(name.casefold())
    report = msgspec.structs.replace(report, findings=findings)
    replace_file(folder / "report.md", markdown.render(summarise(report)).encode())
    replace_file(folder / "report.json", encode(report))
    replace_file(folder / "report.html", html.render(report).encode())


def _enabled_outputs(report: Report, registry: Registry) -> list[Output]:
    switches = (report.cells[0].settings if report.cells else report.run.scenario).get("plugins") or {}
    off = [plugin for plugin in registry.plugins.values() if not plugin.is_on(switches)]
    return [output for output in registry.outputs.values() if all(output not in p.declaration.outputs for p in off)]


def _check_name(name: str, folder: Path, taken: Collection[str]) -> None:
    if not _PLAIN_NAME.fullmatch(name) or len(name.encode()) > _MOST_NAME_BYTES:
        raise ValueError(f"{name!r} is not a plain file name, such as results.csv")
    folded = name.casefold()
    # Beside a plain requests.jsonl, an output may have its own requests.jsonl.gz.
    holds_rows = _COMPRESSED_ROWS.fullmatch(folded) and not (folder / name).with_suffix("").exists()
    if _RESERVED.fullmatch(folded) or holds_rows or folded in taken or (folder / name).is_dir():
        raise ValueError(f"the name {name} belongs to the run or to another output; choose another")
