"""Ties llmload to Locust's events and to signals. Importing it is enough."""

import logging
import math
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gevent
import locust
import locust.runners
from locust.env import Environment
from locust.input_events import UnixKeyPoller
from locust.runners import LocalRunner, WorkerRunner

from llmload import streams
from llmload.errors import Exit, UsageError
from llmload.runner import options, pauses
from llmload.runner.director import Director
from llmload.runner.interim import use_plugins
from llmload.runner.locust_stats import REQUEST_TYPE
from llmload.runner.station import Station
from llmload.runner.user import LLMUser
from llmload.secrets import redact

_MASTER_SILENCE_S = 15  # Locust's own 60 s would keep a load going with nobody to record it
_WORKER_SILENCE_S = 8  # with Locust's own 3 s, a worker that is only overloaded would be taken for lost
_SIGNAL_GRACE_S = 1.0
_SIGHUP = getattr(signal, "SIGHUP", None)


class ScenarioShape(locust.LoadTestShape):
    """Asks for no users, and keeps Locust's test alive for as long as the scenario runs."""

    use_common_options = True
    director: Director

    def tick(self) -> tuple[int, float] | None:
        if self.director.pending:
            return 0, 1
        self.director.wait()
        return None


def _init(environment: Environment, **_: object) -> None:
    runner, flags = environment.runner, environment.parsed_options
    users = [user for user in environment.user_classes if issubclass(user, LLMUser)]
    if not users or not runner or not flags:
        return
    streams.protect()
    use_plugins(flags.plugin)
    if isinstance(runner, WorkerRunner):
        _work(environment, runner)
        return
    shape = environment.shape_class
    wish = options.Wish.of(flags, own_users=not isinstance(shape, ScenarioShape))
    hosts = sorted({user.host for user in users if user.host}) if wish.host is None else []
    if hosts:
        wish = wish._replace(host=hosts[0])
    if wish.host and len(users) == len(environment.user_classes):
        environment.host = redact(wish.host)  # Locust shows it in its page and its own report
    director = Director(environment, wish)
    if isinstance(runner, LocalRunner):
        LLMUser._current_floor = Station(environment).current_floor
    if isinstance(shape, ScenarioShape):
        shape.director = director
        flags.run_time = None  # -t is for each cell
        flags.only_summary = flags.only_summary or not flags.print_stats  # the progress display takes its place
    _lead(environment, director)
    try:
        if len(hosts) > 1:
            raise UsageError("the LLMUser classes name different hosts, and a run has one; give --host")
        if environment.web_ui:
            from llmload.runner import web

            web.mount(environment, director)
        if flags.headless or flags.autostart:
            director.get_ready(wish)
    except UsageError as error:
        print(f"llmload: {error}", file=sys.stderr)
        director.leave(Exit.NOT_RUN)


def _lead(environment: Environment, director: Director) -> None:
    runner, events = environment.runner, environment.events
    assert runner
    locust.runners.HEARTBEAT_LIVENESS = _WORKER_SILENCE_S
    if sys.platform != "win32":
        _allow_terminal_to_close()

    def on_signal(number: int) -> None:
        if number == _SIGHUP and director.run and director.run.signal:
            return  # a terminal that closes may send two, and neither asks to skip the drain or the report
        if not director.busy:
            director.leave(128 + number)
        director.stop(number)
        if director.wish.own_users or environment.web_ui:  # otherwise the shape ends, and Locust with it
            runner.quit()
            if environment.web_ui:
                environment.web_ui.stop()

    def begin(**_: object) -> None:
        if director.pending:
            _on_signals(on_signal)
            if not director.wish.own_users:
                # Locust would deal out the shape's zero users again whenever a worker joins or leaves, killing ours.
                vars(runner)["start"] = lambda *args, **kwargs: None
            director.start()

    def end(**_: object) -> None:
        director.stop()
        vars(runner).pop("start", None)

    def set_exit_code(**_: object) -> None:
        director.stop()
        others_failed = runner.exceptions or any(error.method != REQUEST_TYPE for error in runner.errors.values())
        if director.exit_code or (environment.process_exit_code is None and not others_failed):
            environment.process_exit_code = int(director.exit_code or 0)

    _on_signals(on_signal)
    (events.test_start if director.wish.own_users else events.spawning_complete).add_listener(begin)
    events.test_stopping.add_listener(end)
    events.quitting.add_listener(set_exit_code)
    events.quit.add_listener(lambda **_: director.print_report())
    events.quit.add_listener(lambda **_: director.analyst.stop())


def _work(environment: Environment, runner: WorkerRunner) -> None:
    station = Station(environment)
    LLMUser._current_floor = station.current_floor
    # Locust goes by the wall clock, and so would give up on a master that was paused along with this worker.
    vars(locust.runners)["MASTER_HEARTBEAT_TIMEOUT"] = math.inf

    def quit_without_master() -> None:
        pauses.wait_for_silence(lambda: runner.last_heartbeat_timestamp, _MASTER_SILENCE_S)
        logging.error("Didn't get heartbeat from master in over %d s", _MASTER_SILENCE_S)
        runner.quit()

    def on_signal(number: int) -> None:
        # Ctrl-C reaches the master and its workers alike, and then the master leads the way out.
        if not station.master_stopping.wait(_SIGNAL_GRACE_S):
            environment.process_exit_code = 128 + number
            runner.quit()

    gevent.spawn(quit_without_master)
    _on_signals(on_signal)
    environment.events.test_start.add_listener(lambda **_: _on_signals(on_signal))
    environment.events.test_stopping.add_listener(lambda **_: station.finish())


def _allow_terminal_to_close() -> None:
    """Locust reads keys from the terminal and resets it at the end, and raises if it has gone."""
    import termios

    def forgiving(method: Callable[[UnixKeyPoller], Any]) -> Callable[[UnixKeyPoller], Any]:
        def call(poller: UnixKeyPoller) -> Any:
            with suppress(OSError, termios.error):
                return method(poller)
            return None

        return call

    for name in ("poll", "cleanup"):
        setattr(UnixKeyPoller, name, forgiving(getattr(UnixKeyPoller, name)))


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
