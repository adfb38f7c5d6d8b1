"""Serve a simulated vLLM until stopped."""

import argparse
import asyncio
from typing import Any

import yaml

from llmload.config.validate import convert
from llmload.errors import Exit, UsageError
from llmload.simulator.api import Api
from llmload.simulator.http import serve
from llmload.simulator.settings import SimulatorSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one (default: %(default)s)")
    parser.add_argument("--bind", default="127.0.0.1", metavar="ADDRESS", help="where to listen (default: %(default)s)")
    parser.add_argument("--api-key", metavar="KEY", help="answer 401 under /v1 unless this key is sent")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="such as preset=fast or kv_cache_tokens=64K"
    )


def main(args: argparse.Namespace) -> int:
    settings = convert(dict(map(_setting, args.set)), SimulatorSettings, "simulator")
    asyncio.run(serve(Api(settings, args.api_key).answer, args.bind, args.port))
    return Exit.OK


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--set {text}: write KEY=VALUE, such as preset=fast")
    try:
        return key.strip().removeprefix("simulator."), yaml.safe_load(value)
    except yaml.YAMLError:
        raise UsageError(f"--set {text}: the value is not YAML; check its brackets and quotes") from None
