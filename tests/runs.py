"""Writes a synthetic run folder from a few lines.

    run = Run(tmp_path)
    cell = run.cell(load={"users": 2}, thresholds=["ttft_s.p99 < 1"])
    cell.round(1, at=10, requests=[{"ttft_s": 0.1}, {"ttft_s": 0.9}])
    report = run.analyse()

or, with one measured window:

    cell.phase("measure", 0, 60, idle=(True, False))
    cell.request(at=0.5, user=1, ttft_s=0.2, tpot_s=0.01, output_tokens=100)
    cell.sample("server_metrics", 0, {"running": 1.0}, edge="start")

Tokens arrive evenly, and `window_tokens` and traffic.jsonl are worked out from that.
"""

import math
from collections import defaultdict
from typing import Any

import msgspec
import numpy as np

from llmload.model import gaps, rows
from llmload.model.server import ServerInfo

SERVER = ServerInfo(model="smol", version="0.32.0", context_tokens=4096)


def token_times(record):
    if record.ttft_s is None:
        return np.zeros(0)
    return record.start_s + np.linspace(record.ttft_s, record.elapsed_s, record.output_tokens)


def histogram(gaps_s, merged=0):
    bins, counts = np.unique(gaps.bin_of(np.asarray(gaps_s, float)), return_counts=True)
    return rows.Gaps(bins.tolist(), counts.tolist(), merged)


class Cell:
    def __init__(self, started):
        self.started = started
        self.key = {"cell": started.cell, "attempt": started.attempt}
        self.outcome: Any = "finished"  # None for a cell that is running, or was killed
        self.reason = None
        self.events = []
        self.records = []
        self.traffic = None  # set it to a list of rows to replace the ones that are worked out
        self.workers = []
        self.samples = defaultdict(list)

    def phase(self, phase, start_s, end_s, *, idle=(True, True), round=None):
        """With no `end_s` it stays open."""
        for edge, t_s, quiet in zip(("start", "end"), (start_s, end_s), idle, strict=True):
            if t_s is not None:
                self.event(rows.Boundary, t_s, phase=phase, round=round, edge=edge, idle=quiet)

    def round(self, number, at, requests):
        """One request for each dict of `request`'s arguments, from users 0, 1 and so on."""
        sent = [self.request(**{"at": at, "user": n, "round": number, **each}) for n, each in enumerate(requests)]
        self.phase("measure", at, max(record.start_s + record.elapsed_s for record in sent), round=number)

    def request(self, at, *, ttft_s=0.1, tpot_s=0.01, output_tokens=101, status="ok", **fields):
        """An error, or a cut request with `ttft_s=None`, has no tokens and lasts `elapsed_s`."""
        if status == "error":
            ttft_s, fields = None, {"error": "HTTP 503: busy", "error_kind": "http_503", **fields}
        output_tokens = 0 if ttft_s is None else output_tokens
        elapsed_s = fields.pop("elapsed_s", 0.01 if ttft_s is None else ttft_s + tpot_s * (output_tokens - 1))
        usual = {
            "phase": "measure",
            "worker": 0,
            "user": 0,
            "conversation": f"c{fields.get('user', 0)}",
            "turn": 1,
            "workload": "fixed",
            "model": "smol",
            "request_id": f"r{len(self.records)}",
            "answer_s": ttft_s,
            "e2e_s": elapsed_s if status == "ok" else None,
            "input_tokens": None if ttft_s is None else 200,
            "chunks": output_tokens,
        }
        timing = {"start_s": at, "ttft_s": ttft_s, "elapsed_s": elapsed_s, "output_tokens": output_tokens}
        self.records.append(rows.Record(**self.key, status=status, **timing, **usual | fields))
        return self.records[-1]

    def health(self, start_s, end_s, **fields):
        """A row a second, of a worker that is at ease unless `fields` say otherwise."""
        usual = {"worker": 0, "users": 1, "cpu_s": 0.1, "loop_lag_s": 0.002, "mean_loop_lag_s": 0.001}
        for t_s in range(start_s + 1, end_s + 1):
            self.workers.append(rows.Health(t_s=t_s, span_s=1, memory_bytes=10**8, **self.key, **usual | fields))

    def sample(self, plugin, t_s, values, *, phase="measure", round=None, edge=None):
        self.samples[plugin].append(
            rows.Sample(t_s=t_s, phase=phase, round=round, edge=edge, values=values, **self.key)
        )

    def event(self, row_type, t_s, **fields):
        self.events.append(row_type(t_s=t_s, **self.key, **fields))

    @property
    def end_s(self):
        ends = [record.start_s + record.elapsed_s for record in self.records]
        return max([self.started.t_s, *ends, *(event.t_s for event in self.events)])

    def files(self):
        edges = [event.t_s for event in self.events if getattr(event, "phase", None) == "measure"]
        start_s, end_s = min(edges, default=math.inf), math.inf if len(edges) % 2 else max(edges, default=0)
        for record in self.records:
            times = token_times(record)
            record.window_tokens = float(np.sum((times >= start_s) & (times <= end_s)))
        ended = rows.CellEnded(t_s=self.end_s, outcome=self.outcome, reason=self.reason, **self.key)
        return {
            "events": [self.started, *self.events, *([ended] if self.outcome else [])],
            "requests": sorted(self.records, key=lambda record: record.start_s + record.elapsed_s),
            "traffic": self._traffic() if self.traffic is None else self.traffic,
            "workers": sorted(self.workers, key=lambda row: row.t_s),
            **{f"samples-{plugin}": samples for plugin, samples in self.samples.items()},
        }

    def _traffic(self):
        seconds = defaultdict(lambda: {"tokens": 0, "in_flight": 0, "gaps": []})
        for record in self.records:
            times, last = token_times(record), math.floor(record.start_s + record.elapsed_s) + 1
            for t_s in range(math.floor(record.start_s) + 1, last + 1):
                second = seconds[t_s, record.worker, record.phase, record.round, record.workload]
                second["tokens"] += int(np.sum((times >= t_s - 1) & (times < t_s)))
                second["in_flight"] += t_s < last
            second["gaps"].extend(np.diff(times))
        names = ("t_s", "worker", "phase", "round", "workload")
        return [
            rows.Traffic(
                span_s=1, **self.key, **dict(zip(names, key, strict=True)), **s | {"gaps": histogram(s["gaps"])}
            )
            for key, s in sorted(seconds.items(), key=lambda item: item[0][0])
        ]


class Run:
    def __init__(self, folder, **info):
        self.folder = folder
        usual = {"name": "test", "started": "2026-01-01T00:00:00Z", "simulated": False, "scenario": {"name": "test"}}
        self.info = rows.RunInfo(**usual | {"server": SERVER} | info)
        self.cells = []
        self.outcome: Any = "finished"  # None for a run that is running, or was killed
        self.signal = None

    def cell(self, name="cell", *, index=None, attempt=1, repeat=1, axes=None, server=SERVER, workers=1, **settings):
        """It starts when the last one ended, so give its requests later times. `settings` are scenario keys."""
        usual = {"name": self.info.name, "workload": [{"kind": "fixed", "name": "fixed"}], "load": {"users": 1}}
        started = rows.CellStarted(
            t_s=self.cells[-1].end_s if self.cells else 0.0,
            cell=len(self.cells) if index is None else index,
            attempt=attempt,
            repeat=repeat,
            name=name,
            axes=axes or {},
            settings=usual | settings,
            server=server,
            workers=workers,
        )
        self.cells.append(Cell(started))
        return self.cells[-1]

    def write(self):
        files = defaultdict(list)
        for cell in self.cells:
            for name, lines in cell.files().items():
                files[name] += lines
        if self.outcome:
            end_s = max((cell.end_s for cell in self.cells), default=0)
            files["events"].append(rows.RunEnded(t_s=end_s, outcome=self.outcome, signal=self.signal))
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "run.json").write_bytes(msgspec.json.encode(self.info))
        for name, lines in files.items():
            (self.folder / f"{name}.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(lines))
        return self.folder

    def analyse(self, **options):
        from installed import analyse

        return analyse(self.write(), **options)
