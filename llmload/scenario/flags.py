"""Flags that several commands share, and the `--set`s that some of them stand for."""

import json
import re
from argparse import ArgumentTypeError, Namespace, _ActionsContainer

from llmload.errors import UsageError


def add_shared(parser: _ActionsContainer) -> None:
    add = parser.add_argument
    add("--set", metavar="KEY=VALUE", action="append", default=[], help="change a setting, as in load.users=8")
    add("--results", metavar="DIR", help="where to store the run (default: results/<name>-<time>)")
    add("--note", metavar="TEXT", help="a remark on the run, for its reports")
    add("--label", metavar="KEY=VALUE", action="append", default=[], help="label the run, as in gpu=H100")
    add("--details", action="store_true", help="print more tables, and every kind of finding")
    add_plugins(parser)


def add_plugins(parser: _ActionsContainer) -> None:
    parser.add_argument("--plugin", metavar="FILE|MODULE", action="append", default=[], help="load a plugin")


def as_sets(flags: Namespace) -> list[str]:
    """`--set`, `--note` and `--label`. Those two are taken as typed, and not as YAML."""
    sets = list(flags.set)
    if flags.note is not None:
        sets.append(f"note={json.dumps(flags.note, ensure_ascii=False)}")
    for label in flags.label:
        key, equals, value = label.partition("=")
        if not equals or not re.fullmatch(r"[^.\s]+", key):
            raise UsageError(f"--label {label:.60}: write KEY=VALUE with no dot or space in the key, as in gpu=H100")
        sets.append(f"labels.{key}={json.dumps(value, ensure_ascii=False)}")
    return sets


def comma_list(text: str) -> list[str]:
    """The values of a sweep, as an argument's `type`."""
    values = [value.strip() for value in text.split(",")]
    if not all(values):
        raise ArgumentTypeError(f"{text!r} has an empty value; write one value, or a sweep such as 1,2,4")
    if any(re.fullmatch(r"0\d\d", value) for value in values[1:]):
        raise ArgumentTypeError(f"commas separate the values of a sweep; for one number, write {''.join(values)}")
    return values


def users_set(values: list[str]) -> str:
    return f"sweep.load.users=[{', '.join(values)}]" if len(values) > 1 else f"load.users={values[0]}"
