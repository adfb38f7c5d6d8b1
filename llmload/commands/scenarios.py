"""`llmload scenarios`"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from llmload.errors import UsageError
from llmload.scenario import bundled


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", choices=bundled.names(), metavar="NAME", help="copy this one out")
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="where to (default: NAME.yaml)")


def main(args: Namespace) -> int:
    if args.name is None:
        width = max(map(len, bundled.names()))
        for name in bundled.names():
            comment = bundled.path(name).read_text(encoding="utf-8").partition("\n")[0]
            print(f"{name:{width}}  {comment.removeprefix('# ')}")
        print("\nRun one with `llmload run NAME`, or copy it out for editing with `llmload scenarios NAME`.")
        return 0
    source, path = bundled.path(args.name), args.file or Path()
    path = path / source.name if path.is_dir() else path
    try:
        with path.open("xb") as copy:
            copy.write(source.read_bytes())
    except OSError as error:
        raise UsageError(f"can't create {path}: {error.strerror}; name another FILE") from None
    print(f"Wrote {path}. Edit it, then: llmload run {path}")
    return 0
