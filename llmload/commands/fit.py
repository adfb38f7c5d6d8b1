"""`llmload fit`"""

import sys
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from llmload.config.document import read_flag
from llmload.config.validate import convert, plain
from llmload.errors import Exit, UsageError
from llmload.fit import replay
from llmload.fit.files import read_file, read_peers
from llmload.fit.machine import Fitted, fit_machine
from llmload.fit.measurement import Findings
from llmload.fit.run_folders import read_run
from llmload.formatting import quantity
from llmload.model.machine import UNLIMITED_TOKENS, Prediction
from llmload.registry import load_registry
from llmload.report.text import printable
from llmload.scenario.flags import add_plugins
from llmload.scenario.machine import refuse_to_overwrite, write_machine
from llmload.simulator.settings import SimulatorSettings
from llmload.wording import counted

_FOUND = {*replay.as_settings(np.ones(len(replay.TERMS))), "speed", "preset", "slowdown_per_minute"}
_POOR = {"TPOT": 0.2, "TTFT": 0.5}
_NEVER = (
    "Not modelled in any fit: speculative decoding, several engines, LoRA, sliding windows and the client's own time."
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    sources = "a run folder, a CSV of cells or requests, or the JSON of `vllm bench serve` or AIPerf (or its folder)"
    add("sources", type=Path, metavar="SOURCE", nargs="+", help=sources)
    add("--output", type=Path, metavar="FILE", required=True, help="the machine file to write")
    told = "what the sources can't tell, as in kv_cache_tokens=400K"
    add("--set", metavar="KEY=VALUE", action="append", default=[], help=told)
    add_plugins(parser)


def main(args: Namespace) -> int:
    given, found = _given(args.set), Findings()
    refuse_to_overwrite(args.output)
    sources = list({source.resolve(): source for source in args.sources}.values())
    for source in sources:
        if not source.is_dir():
            read_file(source, found)
        elif (source / "run.json").exists() or not read_peers(source, found):
            read_run(source, found, load_registry(args.plugin))
    requests = counted(sum(len(each.requests) for each in found.measurements), "request")
    print(f"Playing {requests} many times over, which can take a minute or two.", file=sys.stderr)
    fitted = fit_machine(found, given, [source.resolve().name for source in sources])
    write_machine(fitted.machine, args.output)
    print("\n".join(_lines(fitted, found.left_out, args.output)))
    return Exit.OK


def _given(sets: Sequence[str]) -> dict[str, Any]:
    written = {}
    for text in sets:
        key, equals, value = text.partition("=")
        key = key.strip().removeprefix("simulator.")
        if not equals or key in _FOUND:
            why = "the fit finds that itself" if equals else "write KEY=VALUE, as in kv_cache_tokens=400K"
            raise UsageError(f"--set {key}: {why}")
        written[key] = read_flag(value, f"--set {key}")[0]
    roomy = {"kv_cache_tokens": UNLIMITED_TOKENS}  # until the sources have told its size
    settings = plain(convert(roomy | written, SimulatorSettings))
    return {key: settings[key] for key in written}


def _lines(fitted: Fitted, left_out: Sequence[str], path: Path) -> Iterator[str]:
    fit, own = fitted.machine.fit, fitted.machine.simulator
    assert fit
    yield "Each figure as it was measured, and as a fit without it predicted it:"
    width = max(len(printable(each.name)) for each in fitted.held_out)
    for each in fitted.held_out:
        times = f"{quantity(each.measured_s, 's'):>9} {quantity(each.predicted_s, 's'):>9}"
        yield f"  {printable(each.name):{width}}  {each.kind.upper()} {times} {each.error:+6.0%}"
    limits = fit.range
    sentences = [
        f"A step takes {quantity(own['step_time'], 's')}, and prefill does {quantity(own['compute_tok_s'], 'tok/s')}."
        f" The fitted range is prompts of {_span(limits.prompt_tokens)} tokens, and {_span(limits.running)} requests"
        f" with {_span(limits.context_tokens)} tokens of context in a step.",
        *([f"Left out: {'; '.join(left_out)}."] if left_out else []),
        " ".join([*fit.caveats, *(["Give any of these with --set."] if fit.unmeasured else [])]),
        _NEVER,
        Prediction(machine=path.name, fit=fit).accuracy,
    ]
    if fit.tpot_error > _POOR["TPOT"] or fit.ttft_error > _POOR["TTFT"]:
        sentences[-1] += " That is poor: the cells are too few, or this server does not follow the model."
    for sentence in filter(None, sentences):
        yield "\n" + textwrap.fill(printable(sentence), 100, break_on_hyphens=False)
    yield f"Next: llmload predict SCENARIO --machine {printable(str(path))}"


def _span(ends: tuple[int, int]) -> str:
    return " to ".join(dict.fromkeys(f"{end:,}" for end in ends))
