"""A server in virtual time that misbehaves as it is told to, and knows the truth about each reply."""

import math
import random
from dataclasses import dataclass, field

TEMPLATE_TOKENS = 4
CACHE_TOKENS = 100_000
# As a tokenizer splits it: mostly words, with some word endings and punctuation.
PROSE = "The| server| keeps| each| user|'s| history| in| a| cache|,| and| ev|icts| the| oldest| block| when| it| is| full|.| A| long| pause| therefore| costs| a| pre|fill| of| about| 4|0| seconds| on| this| machine|."  # noqa: E501
PROSE_TOKENS = PROSE.replace("The|", " The|").split("|")


@dataclass(frozen=True)
class Manner:
    """How a sound server may differ from the next."""

    ttft_s: float
    tpot_s: float
    running_count: bool
    prose: bool
    stops_early: bool  # with an end-of-text token, which has no text
    reasons: bool


@dataclass(frozen=True)
class Faults:
    """Those that are set. The ones that spoil single replies spoil `share` of one workload's, or of all."""

    hides: tuple[str, float] | None = None  # where ("first", "declared" or "last"), and what share of the tokens
    batches: int | None = None  # tokens per chunk
    buffers: tuple[int, float] | None = None  # chunks per flush, and the time between the chunks of one
    truncates: int | None = None  # prompts, to this many tokens
    miscounts: tuple[str, float] | None = None  # what ("output", "prompt", "cached" or "nothing"), and by what factor
    drops: str | None = None  # "reset", "done" or "http_500"
    hangs: bool = False
    stalls: tuple[float, float] | None = None  # from and to, which may be infinite
    restarts: tuple[float, float] | None = None
    shrinks: bool = False  # its cache, at the restart
    loses_metrics: tuple[float, float] | None = None
    share: float = 1.0
    workload: str | None = None


@dataclass
class Answer:
    """What goes on the wire, and the truth about it."""

    events: list[tuple[float, dict | str]] = field(default_factory=list)
    failure: tuple[float, str] | None = None  # when the connection fails, and how
    made: list[float] = field(default_factory=list)  # when each token was made
    delivered: list[float] = field(default_factory=list)  # when it, or word of it, reached the client
    counts: list[int] = field(default_factory=list)  # the tokens that had been made by each event
    prompt_tokens: int = 0
    cached_tokens: int = 0
    hidden_first: int = 0
    truncated: bool = False
    fails: bool = False  # at once, or by never ending


class Server:
    def __init__(self, manner, faults, users, seed):
        self.manner, self.faults, self._seed = manner, faults, seed
        self._slowdown = 1 + 0.2 * (users - 1)

    def answer(self, turn, workload, key, now_s):
        faults, rng = self.faults, random.Random(f"{self._seed}/{key}")
        prompt = sum(len(message["content"].split()) + TEMPLATE_TOKENS for message in turn.messages)
        answer = Answer(prompt_tokens=prompt, cached_tokens=TEMPLATE_TOKENS)
        if faults.restarts and faults.restarts[0] <= now_s < faults.restarts[1]:
            return Answer(failure=(now_s + 0.001, "connect_failed"), fails=True)
        count = round(turn.cap * rng.uniform(0.6, 0.95)) if self.manner.stops_early else turn.cap
        ttft_s, tpot_s = (usual * self._slowdown * rng.uniform(0.9, 1.1) for usual in self._usual())
        answer.made = [self._after_stall(now_s, now_s + ttft_s + place * tpot_s) for place in range(count)]
        spoiled = faults.workload in (None, workload) and rng.random() < faults.share
        own = faults if spoiled else Faults()
        if own.truncates and prompt > own.truncates:
            answer.prompt_tokens, answer.truncated = own.truncates, True
        self._stream(answer, own, rng)
        self._break_off(answer, own, rng, now_s)
        return answer

    def metrics(self, now_s):
        """The text of /metrics, or None."""
        for start_s, end_s in filter(None, [self.faults.restarts, self.faults.loses_metrics]):
            if start_s <= now_s < end_s:
                return None
        restarted = bool(self.faults.restarts and now_s >= self.faults.restarts[1])
        tokens = CACHE_TOKENS // 4 if restarted and self.faults.shrinks else CACHE_TOKENS
        return (
            f"vllm:num_requests_running 1\nvllm:num_requests_waiting 0\nvllm:kv_cache_usage_perc {self.kv_use(now_s)}\n"
            f'vllm:cache_config_info{{kv_cache_size_tokens="{tokens}"}} 1\n'
            f"vllm:num_preemptions_total 0\nprocess_start_time_seconds {int(restarted)}\n"
        )

    def kv_use(self, now_s):
        """It is highest just when nobody can see it."""
        unseen = self.faults.loses_metrics
        return 0.9 if unseen and unseen[0] <= now_s < unseen[1] else 0.3

    def _usual(self):
        return self.manner.ttft_s, self.manner.tpot_s

    def _after_stall(self, sent_s, t_s):
        start_s, end_s = self.faults.stalls or (math.inf, math.inf)
        return t_s + end_s - max(start_s, sent_s) if t_s >= start_s and sent_s < end_s else t_s

    def _stream(self, answer, faults, rng):
        manner, made = self.manner, answer.made
        count, offset = len(made), rng.randrange(len(PROSE_TOKENS))
        texts = [PROSE_TOKENS[(offset + n) % len(PROSE_TOKENS)] if manner.prose else " word" for n in range(count)]
        where, share = faults.hides or (None, 0)
        hidden = round(count * share)
        last = count - manner.stops_early - (hidden if where == "last" else 0)
        answer.hidden_first = 0 if where == "last" else hidden
        shown = range(answer.hidden_first, last)
        size = faults.batches or 1
        chunks = [shown[place : place + size] for place in range(0, len(shown), size)]
        what, factor = faults.miscounts or (None, 1)

        def usage(tokens, **more):
            counts = {"output": tokens, "prompt": answer.prompt_tokens, "cached": answer.cached_tokens}
            if what in counts:
                counts[what] = round((answer.prompt_tokens if what == "cached" else counts[what]) * factor)
            fields = {"prompt_tokens": counts["prompt"], "completion_tokens": counts["output"], **more}
            details = {"prompt_tokens_details": {"cached_tokens": counts["cached"]}}
            return {} if what == "nothing" else {"usage": fields | details}

        def event(delta, tokens, finish_reason=None):
            choice = {"delta": delta, "finish_reason": finish_reason}
            return {"choices": [choice], **(usage(tokens) if manner.running_count else {})}

        wire = []  # when it leaves, the tokens made by then, and the event
        for chunk in chunks:
            name = "reasoning" if manner.reasons and not hidden and chunk.start < count / 3 else "content"
            wire.append((made[chunk[-1]], chunk.stop, event({name: "".join(texts[n] for n in chunk)}, chunk.stop)))
        reason = "tool_calls" if where == "last" else "stop" if manner.stops_early else "length"
        wire.append((made[-1], count, event({}, count, reason)))
        per_flush, gap_s = faults.buffers or (1, 0)
        arrives_s = 0
        for place, (_, tokens, payload) in enumerate(wire):
            flushed_s = wire[min(place // per_flush * per_flush + per_flush, len(wire)) - 1][0]
            arrives_s = max(arrives_s, flushed_s + place % per_flush * gap_s)
            answer.events.append((arrives_s, payload))
            answer.counts.append(tokens)
            answer.delivered += [arrives_s] * (tokens - len(answer.delivered))
        declared = {"completion_tokens_details": {"reasoning_tokens": hidden}} if where == "declared" else {}
        answer.events += [(arrives_s, {"choices": [], **usage(count, **declared)}), (arrives_s, "[DONE]")]

    def _break_off(self, answer, faults, rng, now_s):
        restart_s = self.faults.restarts[0] if self.faults.restarts else math.inf
        midway_s = answer.events[(len(answer.events) - 3) // 2][0]
        if now_s < restart_s <= answer.events[-1][0]:
            end_s, how = restart_s, "reset"
        elif faults.drops and rng.random() < 0.2:
            end_s, how = now_s + 0.005 if faults.drops == "http_500" else midway_s, faults.drops
        elif faults.hangs and rng.random() < 0.1:
            end_s, how = midway_s, "hang"
        elif answer.events[-1][0] == math.inf:
            end_s, how = self.faults.stalls[0], "hang"
        else:
            return
        answer.fails = True
        # The last chunk is always lost, even from a flush that holds them all: otherwise the reply would be whole.
        answer.events = [(t_s, payload) for t_s, payload in answer.events[:-4] if t_s <= end_s < math.inf]
        answer.delivered = answer.delivered[: answer.counts[len(answer.events) - 1]] if answer.events else []
        if not self.manner.running_count:  # word of the hidden ones would have come at the end
            answer.delivered = answer.delivered[answer.hidden_first :]
        if how == "done" and end_s < math.inf:
            answer.events.append((end_s, "[DONE]"))
        elif how != "hang" and end_s < math.inf:
            answer.failure = end_s, "disconnected" if how == "reset" else how
