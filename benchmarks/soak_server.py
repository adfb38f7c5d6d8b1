"""The simulator, in a process that can be killed and started again, and whose /metrics can go away."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import rig
from llmload.simulator.api import Api
from llmload.simulator.http import Connection, HttpRequest
from llmload.simulator.settings import SimulatorSettings

_SETTINGS = SimulatorSettings(kv_cache_tokens=1024 * 1024, ram_cache_tokens=0)  # room for every history


class Server:
    def __init__(self, port: int, folder: Path) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self._no_metrics = folder.resolve() / "no-metrics"
        self._command = [sys.executable, "-m", __name__, str(port), str(self._no_metrics)]
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Returns once it listens."""
        pipe, root = subprocess.PIPE, Path(__file__).parents[1]
        self._process = subprocess.Popen(self._command, cwd=root, stdin=pipe, stdout=pipe, process_group=0)
        if not (self._process.stdout and self._process.stdout.readline()):
            raise rig.Failed("the simulator did not start")

    def kill(self) -> None:
        process, self._process = self._process, None
        if process:
            with process:
                process.kill()

    def hide_metrics(self) -> None:
        self._no_metrics.touch()

    def show_metrics(self) -> None:
        self._no_metrics.unlink()


@contextmanager
def running(folder: Path) -> Iterator[Server]:
    with socket.socket() as reserved:  # so that nothing else is given the port while the server is down
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        server = Server(reserved.getsockname()[1], folder)
        try:
            server.start()
            yield server
        finally:
            server.kill()


async def _serve(port: int, no_metrics: Path) -> None:
    """Until its input ends, and so never for longer than the benchmark."""
    api = Api(_SETTINGS)

    def answer(http: HttpRequest, connection: Connection) -> None:
        if http.url == "/metrics" and no_metrics.exists():
            connection.respond(503, b"")
        else:
            api.answer(http, connection)

    await asyncio.get_running_loop().create_server(lambda: Connection(answer), "127.0.0.1", port)
    print("listening", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1]), Path(sys.argv[2])))
