"""What a prediction says of itself: where it leaves the fitted range, and how to confirm it on the real server."""

import json
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from llmload.analysis.by_time import ended_s
from llmload.formatting import quantity
from llmload.model.columns import Columns
from llmload.model.core import OUTSIDE_FIT
from llmload.model.data import Span, merged
from llmload.model.machine import Fit, Prediction
from llmload.model.report import CellReport, Confirmation
from llmload.model.sections import Finding
from llmload.scenario.changes import within

_LEEWAY = 1.25  # beyond either end of the range
_NEGLIGIBLE = 0.1  # a range that reaches this far down from its top has shown what small values cost


def outside_fit(fit: Fit, requests: Columns) -> Iterator[Finding]:
    """From a cell's measured requests."""
    served = requests.where(np.isfinite(requests["ttft_s"]))
    if not len(served):
        return
    prompts = served["input_tokens"]
    found = [("prompts of {} tokens", np.median(prompts), np.quantile(prompts, 0.9), fit.range.prompt_tokens)]
    first_s, end_s = served["start_s"] + served["ttft_s"], ended_s(served)
    if busy_s := sum(end - start for start, end in merged(map(Span, first_s.tolist(), end_s.tolist()))):
        share = (end_s - first_s) / busy_s
        running, context = share.sum(), share @ (prompts + served["output_tokens"] / 2)
        found.append(("{} requests in a step", running, running, fit.range.running))
        found.append(("{} tokens of context in a step", context, context, fit.range.context_tokens))
    beyond = []
    for words, low, high, (least, most) in found:
        if high > _LEEWAY * most or (low < least / _LEEWAY and least > _NEGLIGIBLE * most):
            value = high if high > _LEEWAY * most else low
            beyond.append(f"{words.format(quantity(round(value)))} (fitted: {least:,} to {most:,})")
    if beyond:
        text = f"This cell is outside the fitted range, with {' and '.join(beyond)}, so its error may be larger."
        yield Finding(OUTSIDE_FIT, "warning", text)


def assumptions(prediction: Prediction) -> Iterator[Finding]:
    if prediction.fit and (sentences := prediction.fit.caveats):
        endless = {"kv_cache_tokens", "ram_cache_tokens"} & {*prediction.fit.unmeasured}
        yield Finding("assumed", "warning" if endless else "info", " ".join(sentences))


def confirmation(prediction: Prediction, cells: Sequence[CellReport], found: CellReport | None) -> Confirmation | None:
    """`found` is the cell that answers a search. Any other scenario is run whole, on one server."""
    if not cells or not prediction.scenario:
        return None
    cell = found or cells[-1]
    pinned = {key: value for key, value in cell.axes.items() if found or within(key, "simulator")}
    dropped = ("simulator", "sweep", "search") if found else ("simulator", "sweep.simulator")
    sets = [each for each in prediction.sets if not within(each.partition("=")[0].strip(), *dropped)]
    sets += [f"{key}={_spelt(value)}" for key, value in pinned.items()]
    words = ["llmload", "run", prediction.scenario]
    words += [word for each in sets for word in ("--set", each)]
    words += [word for each in prediction.plugins for word in ("--plugin", each)]
    if cell.settings.get("server"):
        return Confirmation("Confirm it on the real server", f"{shlex.join(words)} --allow-server")
    given = [key.removeprefix("simulator.") for key in pinned if within(key, "simulator")]
    given += [each.partition("=")[0].removeprefix("simulator.") for each in prediction.sets if each.startswith("simul")]
    simulator = cell.settings.get("simulator", {})
    setup = [_setting(key, simulator[key]) for key in dict.fromkeys(given) if key in simulator]
    needs = f", which must have {' and '.join(setup)}" if setup else ""
    return Confirmation(f"Confirm it on the real server at $HOST{needs}", f'{shlex.join(words)} --host "$HOST"')


def _setting(key: str, value: Any) -> str:
    """As vLLM's flag, if it has one of that name."""
    is_flag = key.startswith(("max_", "kv_offloading_size", "block_size"))
    return f"--{key.replace('_', '-')} {_spelt(value)}" if is_flag else f"{key}={_spelt(value)}"


def _spelt(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
