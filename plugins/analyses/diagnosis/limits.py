"""Why requests waited inside the server: its cap on sequences, or its KV cache."""

import re
from collections.abc import Mapping

from llmload.hooks import CellSettings, Finding, counted, quantity

from ..common import Figures, below

_STEP_BUDGET_TOKENS = 2048  # the smallest default of --max-num-batched-tokens
_FEWEST_READINGS = 3
_FLAT_SHARE = 0.25  # of the readings with a queue; the others fall between one request's end and the next one's start


def declared_cap(settings: CellSettings) -> int | None:
    """/metrics does not expose the cap, but the scenario may have set it."""
    command, flags = (settings.server.command, settings.server.flags) if settings.server else ((), {})
    caps = re.findall(r"max[-_]num[-_]seqs[= ](\S+)", " ".join(command))
    if settings.target.host == "sim":  # it takes on the flags, but runs no command
        caps = [settings.simulator.get("max_num_seqs")]
    caps += [value for flag, value in flags.items() if flag.replace("_", "-").endswith("max-num-seqs")]
    return next((int(cap) for cap in reversed(caps) if str(cap).isdecimal()), None)


def sequence_cap(metrics: Figures, cap: int | None) -> Finding | None:
    queue = below(metrics, "server.queued")
    if queue.get("samples", 0) < _FEWEST_READINGS or queue["share"] < 0.1 or not queue["running"]:
        return None
    if _at_cap(queue, cap):
        running, advice = f"its cap of {counted(cap or 0, 'request')}", "Raise"
    elif queue["running"] > (cap or 0) and _looks_capped(queue, metrics):
        running, advice = f"a flat {counted(queue['running'], 'request')}", "That points to its sequence cap: raise"
    else:
        return None
    text = (
        f"For {quantity(queue['share'], 'share')} of the time the server ran {running}"
        f" while about {queue['waiting']:,.0f} more waited"
    )
    if "kv_use" in queue:
        text += f", with {quantity(queue['kv_use'], 'share')} of the KV cache in use. {advice} --max-num-seqs"
        text += ", and the KV cache with it." if queue["no_room_share"] >= 0.5 else "."
    else:
        text += f". {advice} --max-num-seqs (in llama.cpp, --parallel)."
    return Finding("sequence_cap", "warning", text)


def kv_full(metrics: Figures, cap: int | None) -> Finding | None:
    queue, preemptions = below(metrics, "server.queued"), metrics.get("server.preemptions")
    full = queue.get("no_room_share", 0)
    blocked = round(queue.get("samples", 0) * full) >= 2 and not _at_cap(queue, cap)
    most = metrics.get("server.kv_use.max")
    # vLLM preempts only when it is out of blocks, though priority scheduling can too, and a sample may miss the peak.
    if most is None or not (blocked or (preemptions and most >= 0.8)):
        return None
    effects = []
    if blocked:
        effects.append(
            f"about {queue['waiting']:,.0f} waited while {counted(queue['running'], 'request')} ran,"
            f" for {quantity(queue['share'] * full, 'share')} of the time"
        )
    if preemptions:
        effects.append(f"the server made {counted(preemptions, 'preemption')}")
    text = (
        f"The KV cache had no room for another request ({quantity(most, 'share')} in use): {', and '.join(effects)}."
        " Try --kv-cache-dtype fp8 or a higher --gpu-memory-utilization."
    )
    return Finding("kv_full", "warning", text)


def unchecked(metrics: Figures, window_s: float) -> dict[str, str]:
    """The server's gauges are read once a second."""
    needs = {
        "sequence_cap": ("server.queued.samples", "running and waiting requests"),
        "kv_full": ("server.kv_use.max", "KV cache use"),
    }
    return {
        kind: f"read the server's {what} from /metrics, all through a cell of {_FEWEST_READINGS} s or more"
        for kind, (path, what) in needs.items()
        if window_s < _FEWEST_READINGS or None in (metrics.get(path), metrics.get("server.queued.samples"))
    }


def _at_cap(queue: Mapping[str, float], cap: int | None) -> bool:
    # The gauge is read after a step, when the requests that have just ended are gone and not yet replaced.
    running = queue.get("running", 0)
    return cap is not None and 0.95 * cap <= running <= cap < running + queue.get("waiting", 0)


def _looks_capped(queue: Mapping[str, float], metrics: Figures) -> bool:
    """Requests waited while running was at its highest, and not for KV space, transfers, or the tokens of a step."""
    if queue["flat_share"] < _FLAT_SHARE or round(queue["samples"] * queue["flat_share"]) < _FEWEST_READINGS:
        return False
    if queue.get("no_room_share", 0) > 0.25:
        return False
    if (metrics.get("server.deferred.mean") or 0) > (metrics.get("server.waiting.mean") or 0) / 2:
        return False
    prompt, output = metrics.get("server.prompt_tok_s.mean") or 0, metrics.get("server.output_tok_s.mean")
    prefill = prompt * (1 - (metrics.get("kv.cached_share") or 0))
    # With no output at all, one long step or a frozen server has left its gauges standing.
    return output is None or queue["running"] * (output + prefill) < 0.8 * _STEP_BUDGET_TOKENS * output
