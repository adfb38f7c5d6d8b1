"""Plays a scenario against `truthful_server` with no socket or clock, and stores an ordinary run folder.

The plan, the workloads, the parser, the records, the server's samples and the judging of cells are the product's own.
"""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import msgspec
from installed import judge_cell
from llmload_plugins.analyses.server_metrics.sampler import History
from llmload_plugins.protocols import CHAT
from scrapes import reading
from truthful_server import TEMPLATE_TOKENS, Answer

from llmload.client.parser import EventParser
from llmload.client.reply_builder import ReplyBuilder
from llmload.model import rows
from llmload.model.author import Author, Scene
from llmload.model.gaps import GapTally
from llmload.model.server import ServerInfo, Vocabulary
from llmload.scenario import loader
from llmload.store.records import record_of
from llmload.store.writer import Writer

SERVER = ServerInfo(model="m", context_tokens=8192)
_BACKOFF_S = 0.3
_VOCABULARY = Vocabulary(
    opener="The",
    words=("cat", "dog", "river", "stone"),
    exact=True,
    user_overhead=TEMPLATE_TOKENS,
    system_overhead=2 * TEMPLATE_TOKENS,
    exchange_overhead=2 * TEMPLATE_TOKENS,
)


class Sent(NamedTuple):
    """A request, with times from the start of its cell."""

    user: int
    workload: str
    t_s: float
    turn: object
    answer: Answer


def requests_of(scenario, server):
    """Users in a closed loop. They go on into the drain, as real ones do."""
    scene = Scene(
        vocabulary=_VOCABULARY,
        context_tokens=SERVER.context_tokens,
        parses_tools=False,
        seed=1,
        salt="",
        count=lambda turn: None,
        note=lambda kind, text: None,
    )
    load = scenario.load
    for user in range(load.users):
        workload, now_s, number = scenario.workload[user % len(scenario.workload)], 0.01 * user, 0
        while now_s < load.duration:
            turn = next(workload.conversation(Author(scene, workload.label, number * load.users + user)))
            answer = server.answer(turn, workload.label, (user, number), now_s)
            yield Sent(user, workload.label, now_s, turn, answer)
            now_s, number = end_of(answer) + (_BACKOFF_S if answer.fails else 0), number + 1


def end_of(answer):
    if answer.failure:
        return answer.failure[0]
    return answer.events[-1][0] if answer.events and answer.events[-1][1] == "[DONE]" else math.inf


def play(folder, plan, server_for):
    """`server_for(cell, attempt)` gives the server. Returns each cell with that of its last attempt."""
    writer, played, verdicts, now_s = Writer(folder), [], [], 0.0
    scenario = msgspec.json.decode(msgspec.json.encode(plan.plain))
    writer.describe(rows.RunInfo(name=plan.name, started=str(folder), simulated=False, scenario=scenario))
    while cell := plan.next_cell(verdicts):
        setbacks = []
        while True:
            server = server_for(cell, len(setbacks) + 1)
            now_s = _Attempt(cell, setbacks, server, now_s).store(writer) + 1
            passed, setback = judge_cell(folder, cell.index) if plan.search else (True, None)
            if not setback:
                break
            setbacks = [*setbacks, setback]
        verdicts.append(passed)
        played.append((cell, server))
    writer.append("events.jsonl", msgspec.json.encode(rows.RunEnded(t_s=now_s, outcome="finished")) + b"\n")
    writer.close()
    return played


class _Attempt:
    def __init__(self, cell, setbacks, server, start_s):
        self._cell, self._setbacks, self._server, self._start_s = cell, setbacks, server, start_s
        self._key = {"cell": cell.index, "attempt": len(setbacks) + 1}
        self._load = load = cell.scenario.load
        self._sent = list(requests_of(cell.scenario, server))
        self._end_s = min(max(load.duration, *(end_of(one.answer) for one in self._sent)), load.duration + load.drain)
        self._seconds = defaultdict(lambda: {"tokens": 0, "in_flight": 0, "gaps": GapTally()})

    def store(self, writer):
        """Returns when it ended."""
        records = sorted(map(self._record, self._sent), key=lambda record: record.start_s + record.elapsed_s)
        files = {
            "requests.jsonl": records,
            "traffic.jsonl": list(self._traffic()),
            "samples-server_metrics.jsonl": list(self._samples()),
        }
        files["events.jsonl"] = list(self._events({name: len(lines) for name, lines in files.items()}))
        for name, lines in files.items():
            writer.append(name, msgspec.json.Encoder().encode_lines(lines))
        return self._start_s + self._end_s

    def _record(self, sent):
        builder = ReplyBuilder(sent.turn.cap, expects_reason=True)
        events, counted = EventParser(builder, CHAT), 0
        tokens_by_second = Counter()
        for events.time, payload in sent.answer.events:
            if events.time > self._end_s:
                break
            events.feed(b"data: %s\n\n" % (payload.encode() if payload == "[DONE]" else msgspec.json.encode(payload)))
            tokens_by_second[math.floor(events.time) + 1] += builder.tokens - counted
            counted = builder.tokens
        ended_s, cut = min(end_of(sent.answer), self._end_s), end_of(sent.answer) > self._end_s
        if not cut and sent.answer.failure:
            builder.fail(sent.answer.failure[1], "the server broke off")
        elif not cut:
            events.close()
        reply = builder.reply(sent.turn, cut)
        timing = builder.timing(sent.turn, reply, sent.t_s, ended_s)
        last = math.floor(ended_s) + 1
        tokens_by_second[last] += reply.output_tokens - counted
        for t_s in range(math.floor(sent.t_s) + 1, last + 1):
            second = self._seconds[t_s, sent.workload]
            second["tokens"] += tokens_by_second[t_s]
            second["in_flight"] += t_s < last
        if reply.status != "error":
            second["gaps"].add(timing.chunk_times, 0)
        whose = {"user": sent.user, "conversation": f"{sent.user}/{sent.t_s}", "workload": sent.workload, **self._key}
        labels = {"phase": "measure", "worker": 0, "turn": 1, "model": SERVER.model, "request_id": "", **whose}
        times = {"origin": -self._start_s, "due": sent.t_s, "window": (0, self._load.duration)}
        return record_of(sent.turn, reply, timing, **times, **labels)

    def _traffic(self):
        for (t_s, workload), second in sorted(self._seconds.items()):
            where = {"worker": 0, "phase": "measure", "workload": workload, **self._key}
            yield rows.Traffic(t_s=self._start_s + t_s, span_s=1, **where, **second | {"gaps": second["gaps"].total()})

    def _samples(self):
        history, length = History(), int(self._load.duration)
        for t_s in range(length + 1):
            text, edge = self._server.metrics(t_s), {0: "start", length: "end"}.get(t_s)
            values = history.add(reading(text, t_s), boundary=bool(edge)) if text else history.fail("gone")
            yield rows.Sample(t_s=self._start_s + t_s, phase="measure", edge=edge, values=values, **self._key)

    def _events(self, counts):
        cell, start_s = self._cell, self._start_s
        about = {
            "name": cell.name,
            "axes": cell.axes,
            "repeat": cell.repeat,
            "settings": loader.to_plain(cell.scenario),
        }
        yield rows.CellStarted(t_s=start_s, server=SERVER, setbacks=self._setbacks, **about, **self._key)
        for phase, edge, t_s, idle in [
            ("measure", "start", 0, True),
            ("measure", "end", self._load.duration, False),
            ("drain", "start", self._load.duration, False),
            ("drain", "end", self._end_s, True),
        ]:
            yield rows.Boundary(t_s=start_s + t_s, phase=phase, edge=edge, idle=idle, **self._key)
        yield rows.CellEnded(t_s=start_s + self._end_s, outcome="finished", rows=counts, **self._key)
