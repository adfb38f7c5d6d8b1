"""Serve a simulated vLLM until stopped."""

import argparse
import asyncio
import contextlib
import resource
import signal
from typing import Any

import yaml

from llmload.config.validate import convert
from llmload.errors import Exit, UsageError
from llmload.simulator.api import Api
from llmload.simulator.http import Connection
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
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    asyncio.run(_serve(Api(settings, args.api_key), args.bind, args.port))
    return Exit.OK


async def _serve(api: Api, address: str, port: int) -> None:
    loop = asyncio.get_running_loop()
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stopped.set)
    try:
        server = await loop.create_server(lambda: Connection(api.answer), address, port, backlog=8192)
    except (OSError, OverflowError) as error:
        raise UsageError(f"can't listen on {address} port {port} ({error}); choose another --port or --bind") from None
    host = f"[{address}]" if ":" in address else address
    url = f"http://{host}:{server.sockets[0].getsockname()[1]}"
    print(f"A simulated vLLM is listening on {url}. Its figures are not measurements.", flush=True)
    await stopped.wait()
    server.close()


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--set {text}: write KEY=VALUE, such as preset=fast")
    try:
        return key.strip().removeprefix("simulator."), yaml.safe_load(value)
    except yaml.YAMLError:
        raise UsageError(f"--set {text}: the value is not YAML; check its brackets and quotes") from None
