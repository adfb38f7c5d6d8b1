"""summary.json: each cell's settings, request counts, metrics and findings."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from llmload.hooks import Finding, Report

_FORMAT = 1


def render(report: Report) -> dict[str, bytes]:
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
    summary = {
        "format": _FORMAT,
        "simulated": report.run.simulated,
        "complete": report.complete,
        "cells": cells,
        "findings": _findings(report.findings),
    }
    # msgspec writes NaN and infinity as null. The hook is for numpy's scalars.
    encoded = msgspec.json.encode(summary, enc_hook=lambda value: value.tolist())
    return {"summary.json": msgspec.json.format(encoded) + b"\n"}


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
