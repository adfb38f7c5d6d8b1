"""Sets a server's token counts against the text, and works out which tokens a reply's time was spent on.

Where the text can't settle a count, the result holds bounds on it, which the record stores and analysis doubts.
"""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from llmload.model.turn import Turn

BURST_GAP_S = 0.0009  # chunks closer than this left a buffer together
_JITTER_S = 0.003  # of a proxy that is emptying its buffer
_SLOW_CLOSE_TOKENS = 5
_SLACK_SHARE = 0.03
_TEMPLATE_TOKENS = 2048  # the most that a chat template or a gateway plausibly adds

_PIECE = re.compile(rb"[\w\x80-\xff]+|[^\w\s]+")  # tokenizers split at least here
_SMALL_PIECE = re.compile(rb" ?(?:[A-Za-z]{1,4}|[^A-Za-z ])| {1,4}")  # and, in ordinary text, at most here
_ASCII = bytes(range(128))
_BLANKS_AND_REST = bytes(ord(" " if bytes([byte]).isspace() else "a") for byte in range(256))


class Stream(NamedTuple):
    """What a reply showed."""

    times: Sequence[float]  # of each chunk that carried a token
    totals: Sequence[int]  # the server's running count at each of them, if it keeps one
    text: bytes  # reasoning, answer and tool calls
    first_bytes: int  # of `text`, in the first chunk
    tokens: int  # the server's count, or else our estimate
    estimated: bool
    hidden_tokens: int  # reasoning that the server counted and did not stream
    finish_reason: str | None
    finished: float
    is_call: bool  # a tool parser has been at it, which drops some tokens and holds others back


class Output(NamedTuple):
    first_tokens: int  # made by the time of the first chunk
    ends_at_finish: bool  # the last tokens had no chunk of their own
    bounds: dict[str, int]
    last_tokens: int = 0  # held back until the finish or a call's last chunk, where no running count tells


class _Range(NamedTuple):
    least: int
    most: int


def reconcile_output(stream: Stream, cap: int | None) -> Output:
    chunks, tokens = len(stream.times), stream.tokens
    together = _first_burst(stream.times)
    plausible = _covers_the_text(stream)
    if plausible and not stream.estimated:
        if stream.totals and _trusts_running_count(stream, cap):
            held_back = tokens > stream.totals[-1] and stream.finished > stream.times[-1]
            return Output(stream.totals[together - 1], held_back, {})
        if tokens <= chunks:
            return Output(together, False, {})
    return _by_text(stream, cap, together, plausible)


def _covers_the_text(stream: Stream) -> bool:
    """Each chunk and each word is at least a token, in the total and in a running count alike."""
    chunks, words = len(stream.times), _words(stream.text)
    needed = [(stream.tokens - stream.hidden_tokens, max(chunks, words))]
    if stream.totals:
        first, last = stream.totals[0], stream.totals[-1]
        needed += [(first, _words(stream.text[: stream.first_bytes])), (last, words), (last - first, chunks - 1)]
    return all(counted * (1 + _SLACK_SHARE) + 1 >= least for counted, least in needed)


def _words(text: bytes) -> int:
    """Several times faster than to split it."""
    return (b" " + text).translate(_BLANKS_AND_REST).count(b" a")


def _first_burst(times: Sequence[float]) -> int:
    """How many chunks arrived as one with the first. Their tokens were made before it, not after."""
    last, late = len(times) - 1, len(times) * 3 // 4 - 1
    if last < 2 or times[1] - times[0] > _JITTER_S:
        return 1
    pace_s = max((times[last] - times[start]) / (last - start) for start in (0, late))
    gap_s, together = min(BURST_GAP_S, pace_s / 5), 1
    for place in range(1, last):
        if times[place] - times[0] > place * gap_s + _JITTER_S:
            break
        if times[place] - times[place - 1] <= gap_s:
            together = place + 1
    return together if gap_s else 1


def _trusts_running_count(stream: Stream, cap: int | None) -> bool:
    """It does if something bears the count out: the chunks, the cap, a tool parser at work, or the text."""
    tokens, chunks = stream.tokens, len(stream.times)
    if tokens <= chunks + 1 or tokens == cap:
        return True
    if cap and tokens > cap + stream.hidden_tokens:
        return False
    streamed = stream.totals[-1] - stream.totals[0] - stream.hidden_tokens
    return stream.is_call or streamed <= max(chunks, len(_SMALL_PIECE.findall(stream.text[stream.first_bytes :])) + 1)


def _by_text(stream: Stream, cap: int | None, together: int, plausible: bool) -> Output:
    """Shares the tokens out between the first chunk and the later ones, as their text allows."""
    times, tokens, chunks = stream.times, stream.tokens, len(stream.times)
    one_by_one = chunks >= len(_PIECE.findall(stream.text)) and len(stream.text) <= 8 * chunks
    first = _tokens_in(stream.text[: stream.first_bytes], 1, one_by_one)
    rest = _tokens_in(stream.text[stream.first_bytes :], chunks - 1, one_by_one)
    least, most = first.least + rest.least, first.most + rest.most
    rest_share = 1 - stream.first_bytes / max(len(stream.text), 1)

    hidden = min(stream.hidden_tokens, max(tokens - chunks, 0))
    counted = cap if stream.estimated and cap and stream.finish_reason == "length" else tokens - hidden
    unreliable = stream.estimated or not plausible
    # The end-of-text token is counted, and has no text. Nor have those that a tool parser holds back to the end.
    end_token = int(stream.finish_reason != "length" and (counted > least or unreliable))
    tail_s, pace_s = stream.finished - times[-1], (times[-1] - times[0]) / max(rest.least, 1)
    ends_at_finish = (counted > least or unreliable) and tail_s > max(pace_s / 2, BURST_GAP_S)
    in_tail = round(tail_s / pace_s) if ends_at_finish and pace_s else 0

    output = None
    if plausible and counted > most + end_token:  # some have no text: they may have come at any time, or not exist
        later, possible = rest.least + min(in_tail, counted - least), _Range(rest.least, counted - first.least)
        if not stream.is_call or stream.estimated or counted > (cap or counted):
            output = _Range(least + hidden, counted + hidden)
        elif in_tail > 2 * (counted - least) + _SLOW_CLOSE_TOKENS:  # it took time for many more than were counted
            output = _Range(counted + hidden, min(least + in_tail, cap or least + in_tail) + hidden)
            possible = _Range(possible.least, output.most)
    elif unreliable:
        unseen = max(end_token, 2 * in_tail)
        later = tokens - 1 if one_by_one else round(tokens * rest_share)
        output = _Range(least, most + unseen if plausible else max(most + unseen, cap or 0))
        possible = _Range(rest.least, output.most - first.most)
    else:
        low = max(rest.least + end_token, counted - first.most)
        possible = _Range(low, max(low, min(rest.most + end_token, counted - first.least)))
        later = min(max(round(counted * rest_share), possible.least), possible.most)
        if in_tail > _SLOW_CLOSE_TOKENS:  # the end-of-text token was slow, or only the word of it
            possible = _Range(possible.least, possible.most + in_tail)
    if _paused_for(hidden, times, rest.least):
        possible = _Range(possible.least, possible.most + hidden)

    burst_share = (together - 1) / max(chunks - 1, 1)

    def with_text(count: int) -> int:
        return min(max(count - end_token, rest.least), rest.most)

    later = min(later - round(with_text(later) * burst_share), tokens - 1)
    # The burst holds most if the last chunk has only one token.
    low = possible.least - round((with_text(possible.least) - 1) * (together - 1) / max(chunks - 2, 1))
    high = possible.most - round(rest.least * burst_share)
    bounds = {"least_output_tokens": output.least, "most_output_tokens": output.most} if output else {}
    if not low == later == high:
        bounds |= {"least_later_tokens": low, "most_later_tokens": high}
    last_tokens = max(min(in_tail, counted - least), counted - most, 0) if ends_at_finish or stream.is_call else 0
    return Output(tokens - max(later, 0), ends_at_finish, bounds, last_tokens)


def _tokens_in(text: bytes, chunks: int, one_by_one: bool) -> _Range:
    """Where a server streams token by token, only a split character joins several."""
    least = max(chunks, _words(text))
    most = chunks + len(text.translate(None, _ASCII)) if one_by_one else len(_SMALL_PIECE.findall(text))
    return _Range(least, max(least, most))


def _paused_for(hidden_tokens: int, times: Sequence[float], later_tokens: int) -> bool:
    """Reasoning comes first, as a rule. Whether the stream has a gap in which it could have come instead."""
    if not hidden_tokens or len(times) < 3:
        return False
    gaps_s = sorted(after - before for before, after in itertools.pairwise(times))
    pace_s = sum(gaps_s[:-1]) / later_tokens
    return gaps_s[-1] - gaps_s[-2] > hidden_tokens * pace_s / 2


def reconcile_prompt(turn: Turn, tokens: int, cached_tokens: int | None, estimated: bool) -> dict[str, int]:
    """Bounds on the prompt's counts: none if the server's agree with what was sent."""
    contents = [message.get("content") or "" for message in turn.messages]
    texts = [content for content in contents if isinstance(content, str)]
    if turn.input_tokens and turn.input_doubt == 0 and abs(tokens - turn.input_tokens) <= 1:
        least = most = tokens
    else:
        least = sum(map(_fewest_tokens, texts))
        if turn.input_tokens and turn.input_doubt is not None:
            most = turn.input_tokens + turn.input_doubt
        elif estimated:
            most = max(tokens, sum(map(len, texts)))
        elif turn.tools or len(texts) < len(contents):  # such as images, which may cost anything
            most = tokens
        else:
            most = 4 * sum(map(len, texts)) + _TEMPLATE_TOKENS
    bounds = {}
    slack = 8 + _SLACK_SHARE * tokens
    if (estimated and least < most) or not least - slack <= tokens <= most + slack:
        bounds = {"least_input_tokens": least, "most_input_tokens": max(least, most)}
    if turn.new_tokens and cached_tokens and cached_tokens > tokens - turn.new_tokens + slack:
        bounds["most_cached_tokens"] = max(tokens - turn.new_tokens, 0)
    return bounds


def _fewest_tokens(text: str) -> int:
    """Each lone space starts a token, which is much faster to count than words are. Some scripts have no spaces."""
    text = text.rpartition("</think>")[2]  # chat templates drop earlier reasoning
    spaces = text.count(" ") - 2 * text.count("  ")
    return spaces if text.isascii() else max(spaces, (len(text.encode(errors="replace")) - len(text)) // 12)
