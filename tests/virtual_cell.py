"""The real cell controller and workers, in virtual time, against a server that is only a function."""

import json
from types import SimpleNamespace
from typing import NamedTuple

import gevent
from gevent.event import Event
from installed import registry, scenario_from_plain

from llmload.model.server import Preflight, ServerInfo, Vocabulary
from llmload.model.turn import Reply, Timing
from llmload.runner.master.cell import CellController
from llmload.runner.master.event_log import EventLog
from llmload.runner.master.workers import WorkerPool
from llmload.runner.messages import Batch, Setup
from llmload.runner.virtual.clock import VirtualClock
from llmload.runner.worker.host import Host
from llmload.runner.worker.worker import Worker
from llmload.scenario import loader

WORDS = Vocabulary(opener="The", words=("a", "b"), exact=True, user_overhead=0, system_overhead=0, exchange_overhead=0)


class Refusal(NamedTuple):
    retry_after_s: float


class Call:
    def __init__(self, time, serve, user):
        self._time, self._serve, self._user, self._ended = time, serve, user, Event()
        self.sent, self.tokens, self._retry_after_s = None, 0, None

    def connect(self, sends_at_once=False):
        pass

    def send(self, at=None):
        self._time.at(at or 0, self._launch)

    send_in_order = send

    def wait(self):
        self._ended.wait()

    def cut(self):
        self._end("cut")

    def _launch(self):
        if not self._ended.is_set():
            self.sent = self._time.now()
            seconds = self._serve(self._user)
            if isinstance(seconds, Refusal):
                seconds, self._retry_after_s = None, seconds.retry_after_s
            self._time.at(self.sent + (seconds or 0.001), lambda: self._end("ok" if seconds else "error"))

    def _end(self, status):
        if not self._ended.is_set():
            now, times = self._time.now(), [self._time.now()] if status == "ok" else []
            self.reply = Reply(status=status, text="a", output_tokens=len(times))
            self.timing = Timing(sent=self.sent or now, ended=now, chunk_times=times, retry_after_s=self._retry_after_s)
            self._ended.set()


class VirtualCell:
    """`serve` takes a user's id, and gives the seconds that its reply takes, None for an error, or a Refusal."""

    def __init__(self, serve, workers=1, **settings):
        self.time, self.reports, self._files = VirtualClock(), [], {}
        self.encoded = []  # the user of each request that was got ready
        self.shown = []  # the records that have been made
        clock = self.time
        clock.set_origin(clock.now())
        ids = [str(number) for number in range(workers)]
        pool = WorkerPool(lambda id_, *order: gevent.spawn(by_id[id_].receive, *order), lambda: ids, clock)
        by_id = {id_: self._worker(pool, id_, serve) for id_ in ids}
        self.time.run(lambda: pool.begin_run(self._store))
        log = EventLog(SimpleNamespace(append=self._append), clock, on_failure=None)
        log.begin_cell(0, 1)
        scenario = scenario_from_plain({"name": "virtual", **settings})
        preflight = Preflight(server=ServerInfo(model="m"), vocabulary=WORDS)
        plain = loader.to_plain(scenario)
        setup = Setup(cell=0, attempt=1, repeat=1, run_id="r", scenario=plain, preflight=preflight, workers=workers)
        self.controller = CellController(pool, log, SimpleNamespace(sample=lambda *_, **__: None), scenario, setup)
        self._clock = clock

    def run(self, stop_s=None):
        def work():
            with self._clock.until(self._clock.origin + (stop_s or 3000)):
                self.controller.run()
            if stop_s:
                self.controller.drain(keep_load=False)
            self.controller.finish()

        self.time.run(work)
        return self

    def rows(self, name, **equal):
        rows = map(json.loads, self._files.get(name, b"").splitlines())
        return [row for row in rows if all(row.get(key) == value for key, value in equal.items())]

    def records(self, **equal):
        """Each with `t_s`: when it was sent, from the start of the first stage after the build phase."""
        start_s = next(row["t_s"] for row in self.rows("events.jsonl", edge="start") if row["phase"] != "build")
        records = [row | {"t_s": round(row["start_s"] - start_s, 4)} for row in self.rows("requests.jsonl", **equal)]
        return sorted(records, key=lambda record: (record["t_s"], record["user"]))

    def _worker(self, pool, id_, serve):
        def nothing(*_):
            pass

        def prepare(turn, *, user, **_):
            self.encoded.append(user)
            return Call(self.time, serve, user)

        session = SimpleNamespace(prepare=prepare, forget=nothing, close=nothing)
        client = SimpleNamespace(session=lambda: session, settle=nothing, attend=nothing, close=nothing)
        host = Host(
            report=lambda report: gevent.spawn(pool.receive, id_, report),
            start_user=gevent.spawn,
            show_request=lambda record, _: self.shown.append(record),
            registry=registry,
            clock=self.time,
            connect=lambda *_, **__: client,
        )
        return Worker(host)

    def _store(self, report):
        self.reports.append(report)
        for name, lines in report.lines.items() if isinstance(report, Batch) else ():
            self._append(name, lines)

    def _append(self, name, lines):
        self._files[name] = self._files.get(name, b"") + lines
