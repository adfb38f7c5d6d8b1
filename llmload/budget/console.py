"""A budget as text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from llmload.budget.estimate import Budget
from llmload.budget.gpus import GIB

if TYPE_CHECKING:
    from llmload.budget.measured import Comparison


def render(b: Budget, run: "Comparison | None") -> str:
    gpu = b.per_gpu
    size = f"{b.parameters / 1e9:,.2f}B parameters, {b.active_parameters / 1e9:,.2f}B read for a token"
    memory = [
        (f"Weights ({b.weight_format})", gpu.weight_bytes),
        *([("Draft weights", gpu.draft_weight_bytes)] if gpu.draft_weight_bytes else []),
        ("Activations, graphs and other overhead", gpu.overhead_bytes),
        ("KV cache", gpu.kv_cache_bytes),
        ("Headroom", gpu.headroom_bytes),
        ("Total", b.gpu.memory_bytes),
    ]
    capacity = [
        ("KV bytes a token on a GPU, counting every attention layer", gpu.kv_bytes_per_token),
        ("KV tokens at that size", b.kv_cache_tokens),
        (f"KV tokens that vLLM will report at a context of {b.context_tokens:,}", b.reported_kv_cache_tokens),
        ("Longest context", b.longest_context_tokens),
        (f"Users of {b.history_tokens:,} tokens on the GPU", b.users_on_gpu),
        *([("Users with the RAM tier, at least", b.users_with_ram)] if b.users_with_ram is not None else []),
    ]
    speed = [
        ("With a short history", b.speed_bound_tok_s),
        (f"With {b.history_tokens:,} tokens of history", b.speed_bound_at_history_tok_s),
    ]
    parts = [
        f"{b.model} on {b.gpus} x {b.gpu.name}: {size}\nEstimate: {_verdict(b)}",
        _table("Memory on each GPU (estimate)", [(name, f"{value / GIB:,.2f} GiB") for name, value in memory]),
        _table("Capacity (estimate)", [(name, f"{value:,}") for name, value in capacity]),
        _table("One stream's speed (a bound from memory bandwidth)", [(n, f"{_figure(v)} tok/s") for n, v in speed])
        if b.speed_bound_tok_s
        else "Give --bandwidth for the bound on one stream's speed.",
        "\n".join(f"- {note}" for note in b.notes),
        _comparison(run) if run else "",
    ]
    return "\n\n".join(filter(None, parts))


def _verdict(b: Budget) -> str:
    if b.fits:
        return f"it fits, with a context of {b.context_tokens:,} tokens."
    if b.per_gpu.headroom_bytes < 0:
        return f"it does not fit. Each GPU is {-b.per_gpu.headroom_bytes / GIB:,.2f} GiB short."
    if not b.longest_context_tokens:
        return "it does not fit. No memory is left for the KV cache."
    return f"it does not fit. A context of {b.context_tokens:,} is too long; {b.longest_context_tokens:,} would fit."


def _comparison(run: "Comparison") -> str:
    source = "simulated" if run.simulated else "measured"
    rows = [("Cell", "KV predicted", f"KV {source}", "Bound tok/s", f"Median tok/s {source}", "In flight")]
    for cell in run.cells:
        kv = _figure(cell.predicted_kv_cache_tokens, 0), _figure(cell.kv_cache_tokens, 0)
        speed = _figure(cell.speed_bound_tok_s), _figure(cell.decode_tok_s)
        rows.append((cell.name, *kv, *speed, _figure(cell.concurrency)))
    served = ", ".join(sorted({cell.served_model for cell in run.cells if cell.served_model})) or "an unknown model"
    lines = [_table(f"Beside {run.folder}, a {source} run" + ("" if run.simulated else f" of {served}"), rows)]
    if run.simulated:
        lines.append("- The simulator's figures come from its settings and say nothing about a GPU.")
    else:
        lines.append("- KV tokens are predicted for the context and cache settings that each cell's server disclosed.")
        if any((cell.decode_tok_s or 0) > (cell.speed_bound_tok_s or float("inf")) for cell in run.cells):
            lines.append("- A speed above the bound means speculative decoding, or other weights or GPUs than given.")
    return "\n".join(lines)


def _figure(value: float | None, decimals: int = 1) -> str:
    return "-" if value is None else f"{value:,.{decimals}f}"


def _table(title: str, rows: Sequence[Sequence[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)
    return "\n".join([title, *lines])
