"""Starts and stops runs in the process that leads: the master, or the only one."""

import logging
import sys
from pathlib import Path
from typing import NoReturn

import gevent
from locust.env import Environment
from locust.runners import MasterRunner

from llmload import streams
from llmload.errors import Exit, UsageError
from llmload.model.settings import SIMULATOR_HOST
from llmload.runner import file_limit, locust_stats, progress
from llmload.runner.crew import Crew
from llmload.runner.messages import Stopping
from llmload.runner.options import Wish
from llmload.runner.run import Run
from llmload.runner.shelf import new_folder
from llmload.runner.sidecar import Sidecar


class Director:
    def __init__(self, environment: Environment, wish: Wish) -> None:
        assert environment.runner and environment.parsed_options
        self.wish = wish
        self.crew = Crew(environment)
        self.analyst = Sidecar(niceness=10 if environment.web_ui else 0)  # only the live view works during a cell
        self.run: Run | None = None  # the latest
        self.problem: str | None = None  # why it was not played
        self.exit_code: int | None = None
        self._environment, self._runner, self._options = environment, environment.runner, environment.parsed_options
        self._playing: gevent.Greenlet | None = None
        self._report = ""
        self.crew.on_hello = self._welcome

    @property
    def busy(self) -> bool:
        return bool(self._playing)

    @property
    def pending(self) -> bool:
        """A run has passed its checks, and waits for Locust to start the test."""
        return self.run is not None and self._playing is None

    def get_ready(self, wish: Wish) -> None:
        """Raises UsageError."""
        plan, options = wish.plan(), self._options
        if self.run and self.pending:  # Locust refused the last start
            self.run.release()
            self.run = None
        resume = options.resume and self.run is None
        if resume and not options.results:
            raise UsageError("--resume needs --results DIR, the folder of the run to finish")
        if options.results and (resume or options.headless):
            folder = Path(options.results)
        else:
            folder = new_folder(Path(options.results or "results"), plan.name)
        file_limit.check_plan(plan, options)
        if wish.own_users and wish.users:
            file_limit.check_users(wish.users, options, simulated=plan.cells[0].scenario.target.host == SIMULATOR_HOST)
        for override in plan.overrides:
            print(override, file=sys.stderr)
        remote_workers = isinstance(self._runner, MasterRunner) and not options.processes
        self.run = Run(self.crew, self.analyst, plan, folder, resume=resume, remote_workers=remote_workers)
        self._playing = self.problem = self.exit_code = None

    def start(self) -> None:
        """Returns when the users of a plain locustfile may begin."""
        run = self.run
        assert run
        self._playing = gevent.spawn(self._play, run)
        while self.wish.own_users and self._playing and not (run.conductor and run.conductor.released.is_set()):
            gevent.sleep(0.005)

    def stop(self, signal: int | None = None) -> None:
        """Returns once the report is written."""
        if self.run and self.busy:
            if signal:
                self.crew.tell(Stopping())
                again = self.run.signal is not None
                streams.remark("Stopping now." if again else "Draining; signal again to stop at once.")
                if again and self.run.concluding:
                    self.analyst.stop()
            self.run.stop(signal)
            self.wait()

    def wait(self) -> None:
        if self._playing is not None:
            self._playing.join()

    def leave(self, code: int) -> NoReturn:
        """Exit outside a run. Forked workers would stay behind if they were not dismissed, or were too early."""
        self.print_report()
        if isinstance(self._runner, MasterRunner):
            with gevent.Timeout(10, False):
                while self._options.processes and len(self.crew.versions) < self._options.expect_workers:
                    gevent.sleep(0.01)
            self._runner.quit()
        sys.exit(code)

    def print_report(self) -> None:
        report, self._report = self._report, ""
        print(report, end="", file=sys.stderr if self._options.json else sys.stdout, flush=True)

    def _play(self, run: Run) -> None:
        chores = [gevent.spawn(progress.show, run), gevent.spawn(self._trim)]
        try:
            self.exit_code, self._report = run.play(colour=sys.stdout.isatty())
            if run.signal and self.exit_code != Exit.UNTRUSTED:  # it may have come after the last cell
                self.exit_code = 128 + run.signal
            if self._options.csv_prefix or self._options.html_file:
                self._report += f"Locust's own files round their figures. The exact ones are in {run.folder}.\n"
        except UsageError as error:
            self.exit_code, self.problem = Exit.NOT_RUN, str(error)
            print(f"llmload: {error}", file=sys.stderr)
        except Exception:
            logging.exception("llmload itself failed")
            self.exit_code = Exit.UNTRUSTED
        finally:
            gevent.killall(chores)
        if not self._options.headless:
            self.print_report()
        if self.wish.own_users and not run.told_to_stop:
            gevent.spawn(self._runner.quit if self._options.headless else self._runner.stop)

    def _trim(self) -> None:
        while True:
            gevent.sleep(30)
            locust_stats.trim(self._environment)

    def _welcome(self, worker_id: str) -> None:
        if self.wish.own_users and self.run and self.busy and (conductor := self.run.conductor):
            gevent.spawn(conductor.admit, self.crew.enlist(worker_id))
