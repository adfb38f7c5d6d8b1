"""`llmload report`"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from llmload.errors import Exit
from llmload.registry import use_plugins
from llmload.report import console, files
from llmload.results.analysis import analyse


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run folder")
    parser.add_argument("--plugin", metavar="FILE|MODULE", action="append", default=[], help="load a plugin")


def main(args: Namespace) -> int:
    """Exits as the run did, or would have."""
    use_plugins(args.plugin)
    report = analyse(args.folder)
    console.show(report, args.folder, sys.stdout)
    try:
        files.write_all(report, args.folder)
    except OSError as error:
        print(f"llmload: the reports could not be written to {args.folder}: {error.strerror}", file=sys.stderr)
        return Exit.UNTRUSTED
    return report.exit_code
