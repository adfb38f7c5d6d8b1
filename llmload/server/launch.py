"""What to start for a scenario. Nothing here starts anything."""

import json
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from llmload.model.settings import SIMULATOR_HOST, ManagedServer, Scenario
from llmload.server.simulated import simulator_settings

PORT = "{port}"
SIMULATOR = ("llmload", "sim")
LOOPBACK = "127.0.0.1"


class Launch(Struct, frozen=True):
    """Cells with equal launches share a server. `{port}` and `${ENV}` are still unexpanded."""

    command: tuple[str, ...]
    env: dict[str, str] = {}
    port: int | None = None
    host: str | None = None

    def on_port(self, port: int) -> "Launch":
        command = tuple(argument.replace(PORT, str(port)) for argument in self.command)
        env = {name: value.replace(PORT, str(port)) for name, value in self.env.items()}
        return Launch(command, env, port, self.host or f"http://{LOOPBACK}:{port}")

    @property
    def takes_port(self) -> bool:
        return any(PORT in argument for argument in (*self.command, *self.env.values()))


def launch_of(scenario: Scenario) -> Launch | None:
    if scenario.target.host == SIMULATOR_HOST:
        settings = simulator_settings(scenario).items()
        sets = (argument for key, value in settings for argument in ("--set", f"{key}={_argument(value)}"))
        return Launch((*SIMULATOR, "--port", PORT, *sets))
    return _managed(scenario.server, scenario.target.host) if scenario.server else None


def _managed(server: ManagedServer, host: str | None) -> Launch:
    flags = {name.removeprefix("--"): value for name, value in server.flags.items()}
    if not server.command:
        flags = {"host": LOOPBACK, "port": PORT} | flags  # left alone, vLLM listens on every interface
    command = server.command or ("vllm", "serve")
    if server.model:
        command += (server.model,)
    command += tuple(argument for name, value in flags.items() for argument in _flag(name, value))
    flag_port = str(flags.get("port"))
    return Launch(command, server.env, int(flag_port) if flag_port.isdecimal() else server.port, host)


def _flag(name: str, value: Any) -> Iterator[str]:
    if value is None:
        return
    if value is False:
        yield f"--{name[3:]}" if name.startswith("no-") else f"--no-{name.lstrip('-')}"
        return
    yield name if name.startswith("-") else f"--{name}"
    if isinstance(value, list | tuple):
        yield from map(_argument, value)
    elif value is not True:
        yield _argument(value)


def _argument(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
