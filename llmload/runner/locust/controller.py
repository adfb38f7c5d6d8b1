"""Starts and stops runs in the master, or in the only process."""

import dataclasses
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import gevent
from locust.env import Environment
from locust.runners import MasterRunner

from llmload import streams
from llmload.errors import Exit, UsageError
from llmload.registry import Registry
from llmload.runner import file_limit
from llmload.runner.locust import stats
from llmload.runner.locust.link import start_pool
from llmload.runner.locust.options import RunOptions
from llmload.runner.master import progress
from llmload.runner.master.run import Run, Services
from llmload.runner.master.run_folder import RunFolder, new_folder
from llmload.runner.master.sidecar import Sidecar
from llmload.runner.master.sidecar_tasks import Analyst, Samplers
from llmload.runner.messages import Stopping
from llmload.scenario.forecast import forecast
from llmload.scenario.plan import Plan
from llmload.secrets import redact
from llmload.server.launcher import Launcher


class RunController:
    def __init__(self, environment: Environment, options: RunOptions, registry: Callable[[], Registry]) -> None:
        assert environment.runner and environment.parsed_options
        self.options, self.registry = options, registry
        self._environment, self._runner, self._flags = environment, environment.runner, environment.parsed_options
        self._pool = start_pool(environment)
        # Only the live view has it work during a cell.
        self.analyst = Sidecar(Analyst, self._flags.plugin, niceness=10 if environment.web_ui else 0)
        self.results = Path(self._flags.results or "results")
        self.run: Run | None = None  # the latest that started
        self._next: Run | None = None
        self.problem: str | None = None  # why it was refused
        self.exit_code: int | None = None
        self._running: gevent.Greenlet | None = None
        self._report = ""

    @property
    def busy(self) -> bool:
        return bool(self._running)

    @property
    def pending(self) -> bool:
        """A run has passed its checks, and waits for Locust to start the test."""
        return self._next is not None

    @property
    def host(self) -> str:
        """Of the latest run, fit to be shown."""
        return _host_of(self.run.plan) if self.run else ""

    def get_ready(self, options: RunOptions) -> None:
        """Raises UsageError. The latest run stays what it is until the new one starts."""
        registry, flags = self.registry(), self._flags
        plan = options.plan(registry)
        if options.scenario is None and plan.name == "locustfile" and self._environment.locustfile:
            plan = dataclasses.replace(plan, name=Path(self._environment.locustfile).stem)
        self.cancel()
        resume = flags.resume and self.run is None
        if resume and not flags.results:
            raise UsageError("--resume needs --results DIR, the folder of the run to finish")
        folder = self.results if flags.results and (resume or flags.headless) else new_folder(self.results, plan.name)
        file_limit.check(plan, (options.users or 0) if options.own_users else 0, flags)
        for sentence in [*plan.overrides, *forecast(plan, registry)]:
            print(sentence, file=sys.stderr)
        services = Services(self.analyst, Sidecar(Samplers, registry.sources), Launcher(folder))
        self._next = Run(self._pool, services, plan, RunFolder(folder, plan, registry, resume), registry)
        if not options.own_users:
            self._environment.host = _host_of(plan)  # Locust shows it in its page and its own report

    def cancel(self) -> None:
        """Drops a run that is ready, since Locust will not start it."""
        run, self._next = self._next, None
        if run:
            run.close()

    def start(self) -> None:
        """Returns when the users of a plain locustfile may begin."""
        run = self.run = self._next
        assert run
        self._next = self.problem = self.exit_code = None
        self._running = gevent.spawn(self._run_and_report, run)
        while self.options.own_users and self._running and not run.attempts.released:
            gevent.sleep(0.005)

    def stop(self, signal: int | None = None) -> None:
        """Returns once the report is written."""
        self.cancel()
        if self.run and self.busy:
            if signal:
                self._pool.tell(Stopping())
                again = self.run.state.signal is not None
                streams.remark("Stopping now." if again else "Draining; signal again to stop at once.")
            self.run.stop(signal)
            self.wait()

    def wait(self) -> None:
        if self._running is not None:
            self._running.join()

    def exit(self, code: int) -> NoReturn:
        """Exit outside a run. Forked workers would stay behind if they were not dismissed, or were too early."""
        self.print_report()
        if isinstance(self._runner, MasterRunner):
            forked = self._flags.expect_workers if self._flags.processes else 0
            self._pool.clock.wait_for(lambda: len(self._pool.versions) >= forked, within_s=10)
            self._runner.quit()
        sys.exit(code)

    def print_report(self) -> None:
        report, self._report = self._report, ""
        print(report, end="", file=sys.stderr if self._flags.json else sys.stdout, flush=True)

    def _run_and_report(self, run: Run) -> None:
        remote_workers = isinstance(self._runner, MasterRunner) and not self._flags.processes
        background = [gevent.spawn(progress.show, run), gevent.spawn(self._trim_stats)]
        try:
            colour, details = sys.stdout.isatty(), self._flags.details
            self.exit_code, self._report = run.run(colour=colour, details=details, remote_workers=remote_workers)
            if self._flags.csv_prefix or self._flags.html_file:
                self._report += f"Locust's own files round their figures. The exact ones are in {run.folder}.\n"
        except UsageError as error:
            self.exit_code, self.problem = Exit.NOT_RUN, str(error)
            print(f"llmload: {error}", file=sys.stderr)
        except Exception:
            logging.exception("llmload itself failed")
            self.exit_code = Exit.UNTRUSTED
        finally:
            gevent.killall(background)
        if not self._flags.headless:
            self.print_report()
        if self.options.own_users and not run.state.stop_requested:
            gevent.spawn(self._runner.quit if self._flags.headless else self._runner.stop)

    def _trim_stats(self) -> None:
        while True:
            gevent.sleep(30)
            stats.trim(self._environment)


def _host_of(plan: Plan) -> str:
    hosts = dict.fromkeys(cell.scenario.target.host or "managed server" for cell in plan.cells)
    return redact(", ".join(hosts))
