"""Ties llmload to Locust's events and to signals. Importing it is enough."""

import functools
import logging
import math
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gevent
import locust
import locust.runners
from locust.env import Environment
from locust.input_events import UnixKeyPoller
from locust.runners import LocalRunner, WorkerRunner

from llmload import streams
from llmload.errors import Exit, UsageError
from llmload.registry import load_registry
from llmload.runner import pauses
from llmload.runner.locust import options
from llmload.runner.locust.controller import RunController
from llmload.runner.locust.link import start_worker
from llmload.runner.locust.stats import REQUEST_TYPE
from llmload.runner.locust.user import LLMUser
from llmload.runner.worker.worker import Worker
from llmload.secrets import redact

_MASTER_SILENCE_S = 15  # Locust's own 60 s would keep a load going with nobody to record it
_WORKER_SILENCE_S = 8  # with Locust's own 3 s, a worker that is only overloaded would be taken for lost
_SIGNAL_GRACE_S = 1.0
_SIGHUP = getattr(signal, "SIGHUP", None)


class ScenarioShape(locust.LoadTestShape):
    """Asks for no users, and keeps Locust's test alive for as long as the scenario runs."""

    use_common_options = True

    def follow(self, controller: RunController) -> None:
        self._controller = controller

    def tick(self) -> tuple[int, float] | None:
        if self._controller.pending:
            return 0, 1
        self._controller.wait()
        return None


def _init(environment: Environment, **_: object) -> None:
    runner, flags = environment.runner, environment.parsed_options
    users = [user for user in environment.user_classes if issubclass(user, LLMUser)]
    if not users or not runner or not flags:
        return
    streams.protect()
    registry = functools.cache(functools.partial(load_registry, flags.plugin))  # where a failure can be reported
    if isinstance(runner, WorkerRunner):
        _set_up_worker(environment, runner, start_worker(environment, registry))
        return
    shape = environment.shape_class
    asked = options.RunOptions.of(flags, own_users=not isinstance(shape, ScenarioShape))
    hosts = sorted({user.host for user in users if user.host}) if asked.host is None else []
    if hosts:
        asked = asked._replace(host=hosts[0])
    if asked.host and len(users) == len(environment.user_classes):
        environment.host = redact(asked.host)  # Locust shows it in its page and its own report
    controller = RunController(environment, asked, registry)
    if isinstance(runner, LocalRunner):
        start_worker(environment, registry)
    if isinstance(shape, ScenarioShape):
        shape.follow(controller)
        flags.run_time = None  # -t is for each cell
        flags.only_summary = flags.only_summary or not flags.print_stats  # the progress display takes its place
    _set_up_master(environment, controller)
    try:
        if len(hosts) > 1:
            raise UsageError("the LLMUser classes name different hosts, and a run has one; give --host")
        if environment.web_ui:
            from llmload.runner.locust.web.mount import mount

            mount(environment, controller)
        if flags.headless or flags.autostart:
            controller.get_ready(asked)
    except UsageError as error:
        print(f"llmload: {error}", file=sys.stderr)
        controller.exit(Exit.NOT_RUN)


def _set_up_master(environment: Environment, controller: RunController) -> None:
    runner, events, flags = environment.runner, environment.events, environment.parsed_options
    assert runner and flags
    locust.runners.HEARTBEAT_LIVENESS = _WORKER_SILENCE_S
    if sys.platform != "win32":
        _allow_terminal_to_close()

    def on_signal(number: int) -> None:
        if number == _SIGHUP and controller.run and controller.run.state.signal:
            return  # a terminal that closes may send two, and neither asks to skip the drain or the report
        if not controller.busy:
            controller.exit(128 + number)
        flags.autoquit = min(flags.autoquit, 0)  # or Locust would wait that long before it exits
        controller.stop(number)
        if controller.options.own_users or environment.web_ui:  # otherwise the shape ends, and Locust with it
            runner.quit()
            if environment.web_ui:
                environment.web_ui.stop()

    def begin(**_: object) -> None:
        if controller.pending:
            _on_signals(on_signal)
            if not controller.options.own_users:
                # Locust would deal out the shape's zero users again whenever a worker joins or leaves, killing ours.
                vars(runner)["start"] = lambda *args, **kwargs: None
            controller.start()

    def end(**_: object) -> None:
        controller.stop()
        vars(runner).pop("start", None)

    def set_exit_code(**_: object) -> None:
        controller.stop()
        others_failed = runner.exceptions or any(error.method != REQUEST_TYPE for error in runner.errors.values())
        if controller.exit_code or (environment.process_exit_code is None and not others_failed):
            environment.process_exit_code = int(controller.exit_code or 0)

    _on_signals(on_signal)
    (events.test_start if controller.options.own_users else events.spawning_complete).add_listener(begin)
    events.test_stopping.add_listener(end)
    events.quitting.add_listener(set_exit_code)
    events.quit.add_listener(lambda **_: controller.print_report())
    events.quit.add_listener(lambda **_: controller.analyst.stop())


def _set_up_worker(environment: Environment, runner: WorkerRunner, worker: Worker) -> None:
    # Locust goes by the wall clock, and so would give up on a master that was paused along with this worker.
    vars(locust.runners)["MASTER_HEARTBEAT_TIMEOUT"] = math.inf

    def quit_without_master() -> None:
        pauses.wait_for_silence(lambda: runner.last_heartbeat_timestamp, _MASTER_SILENCE_S)
        logging.error("Didn't get heartbeat from master in over %d s", _MASTER_SILENCE_S)
        runner.quit()

    def on_signal(number: int) -> None:
        # Ctrl-C reaches the master and its workers alike, and then the master tells the workers when to exit.
        if not worker.master_stopping.wait(_SIGNAL_GRACE_S):
            environment.process_exit_code = 128 + number
            runner.quit()

    gevent.spawn(quit_without_master)
    _on_signals(on_signal)
    environment.events.test_start.add_listener(lambda **_: _on_signals(on_signal))
    environment.events.test_stopping.add_listener(lambda **_: worker.finish())


def _allow_terminal_to_close() -> None:
    """Locust reads keys from the terminal and resets it at the end, and raises if it has gone."""
    import termios

    @contextmanager
    def ignoring_errors() -> Iterator[None]:
        with suppress(OSError, termios.error):
            yield

    for name in ("poll", "cleanup"):
        setattr(UnixKeyPoller, name, ignoring_errors()(getattr(UnixKeyPoller, name)))


def _on_signals(handler: Callable[[int], Any]) -> None:
    """Call it again when the test starts: by then Locust has put in a SIGTERM handler that quits with no drain."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if _SIGHUP and signal.getsignal(_SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        numbers.append(_SIGHUP)
    for number in numbers:
        signal.signal(
            number, lambda number, _: gevent.get_hub().loop.run_callback_threadsafe(gevent.spawn, handler, number)
        )


locust.events.init_command_line_parser.add_listener(options.add_arguments)
locust.events.init.add_listener(_init)
