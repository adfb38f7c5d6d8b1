"""`llmload run`: Locust's own command line, with sessions.py and quieter defaults."""

import logging
import shlex
import socket
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from functools import partial
from importlib.resources import files

import locust.main
from locust.argument_parser import get_parser

import llmload.runner.locust.lifecycle  # noqa: F401  # adds our flags
from llmload import streams
from llmload.registry import Registry, load_registry
from llmload.report.text import printable
from llmload.runner.locust import options
from llmload.scenario.flags import comma_list, users_set
from llmload.scenario.forecast import forecast
from llmload.scenario.plan import Plan
from llmload.secrets import redact
from llmload.server.launcher import command_of
from llmload.wording import counted

_USAGE = "llmload run [NAME|FILE] [options]"
_EXAMPLES = """\
examples:
  llmload run quickstart                       a first run, on the simulator
  llmload run capacity --host http://localhost:8000
  llmload run my.yaml -u 1,2,4,8 -t 2m         a sweep, two minutes a cell

`llmload scenarios` lists the bundled scenarios. Locust's other options work
too, such as --master and --web-port; `llmload run --help-locust` lists them."""


def main(arguments: Sequence[str]) -> int:
    parser = get_parser()
    parser.prog, parser.usage = "llmload run", _USAGE
    if "--help-locust" in arguments or "-h" in arguments or "--help" in arguments:
        print((parser if "--help-locust" in arguments else _own_options(parser)).format_help(), end="")
        return 0
    _add_modes(parser)
    arguments = _with_sweep_of_users(arguments)
    flags = parser.parse_args(arguments)
    passed_on = [word for word in arguments if word not in ("--web", "--dry-run")]
    match flags.user_classes:
        case [scenario] if flags.scenario is None:
            flags.scenario = scenario
            place = next(i for i, word in enumerate(passed_on) if word == scenario and _is_positional(passed_on, i))
            passed_on[place] = f"--scenario={scenario}"
        case [_, *_]:
            parser.error(f"give one scenario, not {' and '.join(filter(None, [flags.scenario, *flags.user_classes]))}")
    if flags.dry_run:
        registry = load_registry(flags.plugin)
        _list_cells(options.RunOptions.of(flags, own_users=False).plan(registry, dry=True), registry)
        return 0
    defaults = ["-f", str(files("llmload.locustfiles") / "sessions.py")]
    if not flags.web:
        defaults += ["--headless", "--loglevel", "WARNING"]
    if flags.processes and not flags.worker:  # so that two runs on one machine do not meet
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        defaults += ["--master-bind-port", port, "--master-port", port]
    if not flags.web:
        _tell_of_waiting(flags)
    if not flags.print_stats:
        locust.events.init.add_listener(lambda **_: logging.getLogger("locust.stats_logger").setLevel(logging.ERROR))
    sys.argv = ["locust", *defaults, *passed_on]
    locust.main.main()
    return 0


def _tell_of_waiting(flags: Namespace) -> None:
    """Locust logs this below our default level, and a silent master or worker looks hung."""

    def once_ready(text: str) -> None:
        locust.events.init.add_listener(lambda **_: streams.remark(text))

    if flags.worker:
        streams.remark(f"Connecting to the master at {flags.master_host}, port {flags.master_port}.")
        once_ready("Connected. The master shows the progress and the report.")
    elif flags.master:
        workers = counted(flags.expect_workers, "worker")
        once_ready(f"Waiting for {workers} at {flags.master_bind_host}, port {flags.master_bind_port}.")


def _add_modes(parser: ArgumentParser) -> None:
    parser.add_argument("--web", action="store_true", help="show the web UI instead of running headless")
    parser.add_argument("--dry-run", action="store_true", help="check the scenario and list its cells")


def _own_options(locusts: ArgumentParser) -> ArgumentParser:
    """Only for its help: our options, and those of Locust's that mean something else here or that most runs need."""
    parser = ArgumentParser(
        usage=_USAGE,
        description=f"Run a bundled scenario or a YAML file (default: {options.DEFAULT_SCENARIO}).",
        epilog=_EXAMPLES,
        formatter_class=partial(RawDescriptionHelpFormatter, max_help_position=26),
        add_help=False,
    )
    add = parser.add_argument
    add("--host", metavar="URL", help="the server, or `sim` for the simulator")
    add("-u", metavar="N[,N...]", help="how many users; a list makes a sweep")
    add("-r", metavar="RATE", help="how many users start each second")
    add("-t", metavar="TIME", help="how long to measure each cell, as in 90s or 1h30m")
    _add_modes(parser)
    for group in locusts._action_groups:
        for action in group._group_actions if group.title == options.GROUP else ():
            if action.dest != "scenario":
                parser._add_action(action)
    add("--processes", metavar="N", help="send the load from N processes; -1 is one a core")
    return parser


def _with_sweep_of_users(arguments: Sequence[str]) -> list[str]:
    """Locust's -u takes one number."""
    parser = ArgumentParser(prog="llmload run", usage=_USAGE, add_help=False, allow_abbrev=False)
    parser.add_argument("-u", "--users", type=comma_list, default=[])
    flags, others = parser.parse_known_args(arguments)
    return [*others, f"--set={users_set(flags.users)}"] if len(flags.users) > 1 else list(arguments)


def _is_positional(words: list[str], place: int) -> bool:
    """In `--results soak soak`, only the second is."""
    return words.count(words[place]) == 1 or place == 0 or not words[place - 1].startswith("-")


def _list_cells(plan: Plan, registry: Registry) -> None:
    for sentence in [*plan.overrides, *forecast(plan, registry)]:
        print(sentence)
    if search := plan.search:
        searches = "a search" if len(plan.searched) == 1 else f"{len(plan.searched)} searches"
        print(f"{printable(plan.name)}: {searches} over {search.setting}, between these cells")
    else:
        print(f"{printable(plan.name)}: {counted(len(plan.cells), 'cell')}")
    shown: list[str] = []
    for cell in plan.cells:
        if (command := command_of(cell.scenario)) != shown and cell.scenario.server:
            print(f"      server: {printable(shlex.join(command))}")
            shown = command
        repeat = f" (repeat {cell.repeat})" if cell.scenario.load.repeats > 1 else ""
        print(f"{cell.index:4}  {printable(redact(cell.name))}{repeat}")
