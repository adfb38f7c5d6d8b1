"""A request and its reply as the row that is stored."""

from bisect import bisect_left, bisect_right
from typing import Any

from llmload.model.rows import Record
from llmload.model.turn import Reply, Timing, Turn


def record_of(
    turn: Turn,
    reply: Reply,
    timing: Timing,
    /,
    *,
    origin: float,
    due: float,
    window: tuple[float, float] | None,
    **fields: Any,
) -> Record:
    """`origin`, `due` and the measured `window` are on the clock of `timing`. `fields` say whose request it was."""
    times = timing.chunk_times
    timed = reply.status != "error" and len(times) > 0

    def since_sent(moment: float) -> float:
        return round(moment - timing.sent, 6)

    e2e_s = since_sent(times[-1]) if timed and reply.ok else None
    return Record(
        status=reply.status,
        error=reply.error,
        error_kind=reply.error_kind,
        finish_reason=reply.finish_reason,
        start_s=round(timing.sent - origin, 6),
        lag_s=max(0.0, -since_sent(due)),
        connect_s=round(timing.connect_s, 6),
        ttft_s=since_sent(times[0]) if timed else None,
        answer_s=since_sent(timing.answer_time) if timed and timing.answer_time is not None else None,
        e2e_s=e2e_s,
        elapsed_s=since_sent(timing.ended) if e2e_s is None else e2e_s,
        silent_s=round(timing.ended - times[-1], 6) if timed and not reply.ok else None,
        queue_s=timing.queue_s,
        input_tokens=reply.input_tokens,
        output_tokens=reply.output_tokens,
        asked_input_tokens=turn.input_tokens,
        asked_output_tokens=turn.output_tokens,
        first_chunk_tokens=timing.first_tokens,
        chunks=len(times),
        window_tokens=tokens_between(*window, timing, reply.output_tokens) if window else 0,
        cached_tokens=reply.cached_tokens,
        tokens_estimated=reply.tokens_estimated,
        bounds=timing.bounds,
        ttft_doubtful=timing.first_doubtful,
        replica=timing.replica,
        tags=turn.tags,
        **fields,
    )


def tokens_between(start: float, end: float, timing: Timing, output_tokens: int) -> float:
    """Without a running count, the tokens that did not come with the first chunk or the last are spread evenly."""
    times, totals = timing.chunk_times, timing.chunk_totals

    def received(chunks: int) -> float:
        if chunks == 0:
            return 0
        if chunks == len(times):
            return output_tokens
        if totals:
            return totals[chunks - 1]
        shown, later_chunks = output_tokens - timing.last_tokens, len(times) - (2 if timing.last_tokens else 1)
        first = min(timing.first_tokens or output_tokens / len(times), shown - later_chunks)
        return first + (shown - first) * (chunks - 1) / max(later_chunks, 1)

    return round(max(0, received(bisect_right(times, end)) - received(bisect_left(times, start))), 3)
