"""A budget as text."""

from collections.abc import Callable, Mapping, Sequence

from llmload.budget.estimate import GIB, Budget
from llmload.budget.measured import Comparison


def render(budget: Budget, run: Comparison | None) -> str:
    gpu = budget.per_gpu
    size = f"{budget.parameters / 1e9:,.2f}B parameters, {budget.active_parameters / 1e9:,.2f}B read for a token"
    memory = {
        f"Weights ({budget.weight_format})": gpu.weight_bytes,
        "Draft weights": gpu.draft_weight_bytes or None,
        "Activations, graphs and other overhead": gpu.overhead_bytes,
        "KV cache": gpu.kv_cache_bytes,
        "Headroom": gpu.headroom_bytes,
        "Total": budget.gpu.memory_bytes,
    }
    capacity = {
        "KV bytes a token on a GPU, counting every attention layer": gpu.kv_bytes_per_token,
        "KV tokens at that size": budget.kv_cache_tokens,
        f"KV tokens that vLLM will report at a context of {budget.context_tokens:,}": budget.reported_kv_cache_tokens,
        "Longest context": budget.longest_context_tokens,
        f"Users of {budget.history_tokens:,} tokens on the GPU": budget.users_on_gpu,
        "Users with the RAM tier, at least": budget.users_with_ram,
    }
    speed = {
        "With a short history": budget.speed_bound_tok_s,
        f"With {budget.history_tokens:,} tokens of history": budget.speed_bound_at_history_tok_s,
    }
    parts = [
        f"{budget.model} on {budget.gpus} x {budget.gpu.name}: {size}\nEstimate: {_verdict(budget)}",
        _figures("Memory on each GPU (estimate)", memory, lambda size: f"{size / GIB:,.2f} GiB"),
        _figures("Capacity (estimate)", capacity, lambda count: f"{count:,}"),
        _figures("One stream's speed (a bound from memory bandwidth)", speed, lambda tok_s: f"{tok_s:,.1f} tok/s")
        or "Give --bandwidth for the bound on one stream's speed.",
        "\n".join(f"- {note}" for note in budget.notes),
        _comparison(run) if run else "",
    ]
    return "\n\n".join(filter(None, parts))


def _figures(title: str, figures: Mapping[str, float | None], as_text: Callable[[float], str]) -> str:
    """A table of those that are not None, if there are any."""
    rows = [(name, as_text(value)) for name, value in figures.items() if value is not None]
    return _table(title, rows) if rows else ""


def _verdict(budget: Budget) -> str:
    context, longest = budget.context_tokens, budget.longest_context_tokens
    if budget.fits:
        return f"it fits, with a context of {context:,} tokens."
    if budget.per_gpu.headroom_bytes < 0:
        return f"it does not fit. Each GPU is {-budget.per_gpu.headroom_bytes / GIB:,.2f} GiB short."
    if not longest:
        return "it does not fit. No memory is left for the KV cache."
    return f"it does not fit. A context of {context:,} is too long; {longest:,} would fit."


def _comparison(run: Comparison) -> str:
    source = "simulated" if run.simulated else "measured"
    rows = [("Cell", "KV predicted", f"KV {source}", "Bound tok/s", f"Median tok/s {source}", "In flight")]
    for cell in run.cells:
        kv = _number(cell.predicted_kv_cache_tokens, 0), _number(cell.kv_cache_tokens, 0)
        speed = _number(cell.speed_bound_tok_s), _number(cell.decode_tok_s)
        rows.append((cell.name, *kv, *speed, _number(cell.concurrency)))
    served = ", ".join(sorted({cell.served_model for cell in run.cells if cell.served_model})) or "an unknown model"
    lines = [_table(f"Beside {run.folder}, a {source} run" + ("" if run.simulated else f" of {served}"), rows)]
    if run.simulated:
        lines.append("- The simulator's figures come from its settings and say nothing about a GPU.")
    else:
        lines.append("- KV tokens are predicted for the context and cache settings that each cell's server disclosed.")
        if any((cell.decode_tok_s or 0) > (cell.speed_bound_tok_s or float("inf")) for cell in run.cells):
            lines.append("- A speed above the bound means speculative decoding, or other weights or GPUs than given.")
    return "\n".join(lines)


def _number(value: float | None, decimals: int = 1) -> str:
    return "-" if value is None else f"{value:,.{decimals}f}"


def _table(title: str, rows: Sequence[Sequence[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)
    return "\n".join([title, *lines])
