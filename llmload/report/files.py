"""Writes a run's derived files: those of the plugins' outputs, and then the report itself."""

import os
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from llmload.analysis.plugin_runner import cause_of, encode
from llmload.model.output import Output
from llmload.model.report import Report
from llmload.model.sections import Finding
from llmload.registry import Registry
from llmload.report import html, markdown
from llmload.report.summary import summarise
from llmload.report.text import printable

_MOST_NAME_BYTES = 200
# Anything else could lead out of the folder, or be another spelling of a name that is taken.
_PLAIN_NAME = re.compile(r"[\w.+=, -]*\w")
_RESERVED = re.compile(r"run\.json(\.tmp)?|report\.(json|html|md)|.*\.jsonl|server-\d+\.log")


def write_all(report: Report, folder: Path, registry: Registry) -> None:
    """An output that fails is named, on stderr and in the report, and loses only its own files."""
    taken: set[str] = set()
    findings = list(report.findings)
    for plugin, output in _outputs(report, registry):
        try:
            files = {name: _as_bytes(content) for name, content in output.render(report).items()}
            for name in files:
                _check_name(name, folder, taken)
        except Exception as error:
            text = f"The output {output.name} of the plugin {plugin} failed, so its files were not written."
            findings.append(Finding("plugin_failed", "warning", f"{text} {cause_of(error)}"))
            print(f"llmload: {printable(findings[-1].text)}", file=sys.stderr)
            continue
        for name, content in files.items():
            _replace(folder / name, content)
            taken.add(name.casefold())
    report = msgspec.structs.replace(report, findings=findings)
    _replace(folder / "report.md", markdown.render(summarise(report)).encode())
    _replace(folder / "report.json", encode(report))
    _replace(folder / "report.html", html.render(report).encode())


def _outputs(report: Report, registry: Registry) -> Iterator[tuple[str, Output]]:
    settings = report.cells[0].settings if report.cells else report.run.scenario
    for plugin in registry.plugins.values():
        if plugin.is_on(settings.get("plugins") or {}):
            yield from ((plugin.name, output) for output in plugin.declaration.outputs)


def _as_bytes(content: str | bytes) -> bytes:
    return content if isinstance(content, bytes) else content.encode()


def _check_name(name: str, folder: Path, taken: Collection[str]) -> None:
    if not _PLAIN_NAME.fullmatch(name) or len(name.encode()) > _MOST_NAME_BYTES:
        raise ValueError(f"{name!r} is not a plain file name, such as results.csv")
    if _RESERVED.fullmatch(name.casefold()) or name.casefold() in taken or (folder / name).is_dir():
        raise ValueError(f"the name {name} belongs to the run or to another output; choose another")


def _replace(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
