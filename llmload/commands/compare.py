"""`llmload compare`. It reads the runs' folders and never writes to them."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from llmload.analysis.run import analyse
from llmload.compare.build import Source, compare
from llmload.errors import UsageError
from llmload.registry import Registry, load_registry
from llmload.report import console, html, markdown
from llmload.scenario.flags import add_plugins
from llmload.store.peers import AIPERF_SUMMARY, read_results, result_files

_SOURCES = (
    "a run folder, the JSON of `vllm bench serve --save-result`, a folder of those, or AIPerf's summary or folder"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("baseline", type=Path, metavar="DIR", help=f"the run that ratios are taken to: {_SOURCES}")
    parser.add_argument("others", type=Path, metavar="DIR", nargs="+", help="the runs to set beside it")
    parser.add_argument(
        "--fail-on",
        action="append",
        default=[],
        metavar="METRIC:TOLERANCE",
        help="exit 1 if a cell is worse by more than this, such as ttft_s.p99:10%%; may be repeated",
    )
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also write the comparison as Markdown")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write it as one HTML page, with charts")
    parser.add_argument("--allow-simulated", action="store_true", help="allow a simulated run beside a real one")
    add_plugins(parser)


def main(args: argparse.Namespace) -> int:
    registry = load_registry(args.plugin)
    folders = [args.baseline, *args.others]
    runs = {label: _read(folder, registry) for label, folder in zip(_labels(folders), folders, strict=True)}
    result = compare(runs, args.fail_on, registry=registry, allow_simulated=args.allow_simulated)
    if args.markdown:
        _write(args.markdown, markdown.render(result.with_every_figure))
    if args.html:
        _write(args.html, html.page(result.summary, html.Part("runs", result.sections), []))
    pointer = f"Charts and every figure: {args.html}" if args.html else "Add --html FILE for charts and every figure."
    console.draw(result.summary, pointer, sys.stdout)
    return result.exit_code


def _read(path: Path, registry: Registry) -> Source:
    if not path.exists() or (path / "run.json").exists():
        return analyse(path, registry)
    results = [result for file in result_files(path) for result in read_results(file)]
    if not results:
        raise UsageError(f"{path} is not a run folder, and holds no result of another tool; name {_SOURCES}")
    for what in ("tool", "model", "endpoint", "label"):  # results of one load would be averaged as repeats
        if len(names := {getattr(result, what) or "none" for result in results}) > 1:
            listed = ", ".join(sorted(names))
            raise UsageError(f"{path} holds results of more than one {what} ({listed}); give each its own folder")
    return results


def _labels(folders: Sequence[Path]) -> list[str]:
    """The shortest ends of their paths that tell them apart."""
    named = [path.parent if path.name == AIPERF_SUMMARY else path for path in map(Path.resolve, folders)]
    paths = [path.parts for path in named]
    for depth in range(1, max(map(len, paths)) + 1):
        labels = ["/".join(parts[-depth:]) for parts in paths]
        if len(set(labels)) == len(labels):
            return labels
    return [f"{folder.resolve().name} ({n})" for n, folder in enumerate(folders, 1)]


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}; name another file") from error
