"""Writes a run's derived files."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from llmload.model.report import Report
from llmload.model.rows import FORMAT
from llmload.model.sections import Finding
from llmload.registry import Registry
from llmload.report import html, junit, markdown, spreadsheets
from llmload.report.summary import digest

# msgspec writes NaN and infinity as null. The hook is for numpy's scalars and arrays.
_JSON = msgspec.json.Encoder(enc_hook=lambda value: value.tolist())


def write_all(report: Report, folder: Path, registry: Registry) -> None:
    """The small files come first, so that a disk that is nearly full still gets the answer."""
    replace(folder / "summary.json", msgspec.json.format(_JSON.encode(_summary(report))).decode() + "\n")
    replace(folder / "junit.xml", junit.render(report))
    replace(folder / "report.md", markdown.render(digest(report)))
    for name, text in spreadsheets.render(report).items():
        replace(folder / name, text)
    replace(folder / "report.json", _JSON.encode(report).decode())
    replace(folder / "report.html", html.render(report))


def replace(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(text.encode())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _summary(report: Report) -> dict[str, Any]:
    cells = [
        {
            "name": cell.name,
            "settings": cell.settings,
            "requests": cell.requests,
            "metrics": _nested(cell.metrics),
            **({"void": cell.void} if cell.void else {}),
            "findings": _findings(cell.findings),
        }
        for cell in report.cells
    ]
    return {
        "format": FORMAT,
        "simulated": report.run.simulated,
        "complete": report.complete,
        "cells": cells,
        "findings": _findings(report.findings),
    }


def _findings(findings: Iterable[Finding]) -> list[dict[str, Any]]:
    return [
        {"kind": f.kind, "severity": f.severity, "text": f.text, **({"voids": f.voids} if f.voids else {})}
        for f in findings
    ]


def _nested(metrics: Mapping[str, float | None]) -> dict[str, Any]:
    """Below a name that is a figure itself, the rest of a path stays dotted."""
    tree: dict[str, Any] = {}
    for path, value in metrics.items():
        node, parts = tree, path.split(".")
        depth = 0
        while depth < len(parts) - 1 and ".".join(parts[: depth + 1]) not in metrics:
            node = node.setdefault(parts[depth], {})
            depth += 1
        node[".".join(parts[depth:])] = value
    return tree
