"""`llmload report`"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from llmload.analysis.run import analyse
from llmload.errors import Exit, UsageError
from llmload.registry import load_registry
from llmload.report import console, files
from llmload.scenario.flags import add_plugins
from llmload.scenario.revision import revise


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run folder")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a note, label, SLO, threshold or plugin setting, as in plugins.cost.per_hour=4; needs --output",
    )
    parser.add_argument("--output", type=Path, metavar="DIR2", help="a new folder for the run under those settings")
    parser.add_argument("--details", action="store_true", help="print every table and finding, not only the summary")
    add_plugins(parser)


def main(args: Namespace) -> int:
    """Exits as the run did, or would have."""
    registry = load_registry(args.plugin)
    if args.output:
        revise(args.folder, args.set, args.output, registry)
    elif args.set:
        raise UsageError("--set never alters a stored run; add --output DIR2 for a copy under the new settings")
    folder = args.output or args.folder
    report = analyse(folder, registry)
    console.show(report, folder, sys.stdout, details=args.details)
    try:
        files.write_all(report, folder, registry)
    except OSError as error:
        print(f"llmload: the reports could not be written to {folder}: {error.strerror}", file=sys.stderr)
        return Exit.UNTRUSTED
    return report.exit_code
