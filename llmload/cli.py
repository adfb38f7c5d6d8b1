"""The `llmload` command. Each subcommand is imported only when it is used, which keeps `--help` instant."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from llmload import __version__, streams
from llmload.errors import Exit, UsageError

_COMMANDS = {
    "run": ("llmload.runner.locust.command", "run a scenario, headless or with the web UI"),
    "bench": ("llmload.commands.bench", "run a fixed-length test, with the flags of `vllm bench serve`"),
    "predict": ("llmload.commands.predict", "play a scenario against a model of the server, in virtual time"),
    "fit": ("llmload.commands.fit", "make that model from measurements"),
    "report": ("llmload.commands.report", "rebuild a run's reports from its stored data"),
    "compare": ("llmload.commands.compare", "set runs side by side, or gate on a regression"),
    "scenarios": ("llmload.commands.scenarios", "list the bundled scenarios, or copy one out for editing"),
    "sessions": ("llmload.commands.sessions", "turn Claude Code's or Codex's logs into a session trace with no text"),
    "budget": ("llmload.budget.command", "estimate a model's GPU memory and KV capacity"),
    "sim": ("llmload.simulator.command", "serve a simulated vLLM"),
}
# Their exit code is the answer, whatever becomes of their text.
_VERDICTS = ("run", "bench", "predict", "report", "compare")


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None and sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        # Such a locale can't name a file with an accent. Only a new interpreter can change its encoding.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})
    streams.protect()
    words = list(sys.argv[1:] if arguments is None else arguments)
    code = _dispatch(words)
    if cause := streams.lost_output():
        print(f"llmload: the output could not be written: {cause}", file=sys.stderr)
        if code == Exit.OK and words[0] not in _VERDICTS:
            return Exit.UNTRUSTED
    return code


def _dispatch(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="llmload",
        description="How many users can an LLM server carry, how slow is the slowest, and why?",
        epilog="For a first run, which needs no server: llmload run quickstart",
    )
    parser.add_argument("--version", action="version", version=f"llmload {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    parsers = {name: commands.add_parser(name, help=text, description=text) for name, (_, text) in _COMMANDS.items()}
    if not words:
        parser.print_help(sys.stderr)
        return Exit.NOT_RUN
    name = words[0] if words and words[0] in _COMMANDS else parser.parse_args(words).command
    try:
        command = importlib.import_module(_COMMANDS[name][0])
        if name in ("run", "bench"):  # they have parsers of their own
            return int(command.main(words[1:]))
        command.add_arguments(parsers[name])
        return int(command.main(parser.parse_args(words)))
    except UsageError as error:
        print(f"llmload: {error}", file=sys.stderr)
        return Exit.NOT_RUN
    except KeyboardInterrupt:
        return Exit.SIGINT
