"""The budget of one deployment: where each GPU's memory goes, what fits, and how fast one stream can be."""

from msgspec import Struct

from llmload.budget import paging, quantisation
from llmload.budget.model import Model
from llmload.errors import UsageError

GIB = 2**30
_WORKING_BYTES = 2 * GIB  # activations, NCCL and the like; docs/budget.md has the logs behind both figures
_GRAPH_BYTES = 1 * GIB


class Gpu(Struct, frozen=True):
    name: str
    memory_bytes: int  # what CUDA reports, which is less than what the box says
    bandwidth_bytes_s: float | None


class Deployment(Struct, frozen=True, kw_only=True):
    """Named as the command's flags, which are vLLM's where it has one. The defaults are vLLM's."""

    model: Model
    gpu: Gpu
    quantization: str | None = None
    weight_size: int | None = None
    draft: Model | None = None
    draft_quantization: str | None = None
    tensor_parallel_size: int = 1
    gpu_memory_utilization: float = 0.92
    dtype: str = "auto"
    kv_cache_dtype: str = "auto"
    kv_cache_memory_bytes: int | None = None
    block_size: int = 16
    max_model_len: int | None = None
    max_num_batched_tokens: int | None = None
    enforce_eager: bool = False
    overhead: int | None = None
    history: int | None = None
    ram: int | None = None


class GpuMemory(Struct, frozen=True, kw_only=True):
    weight_bytes: int
    draft_weight_bytes: int
    overhead_bytes: int
    kv_cache_bytes: int
    headroom_bytes: int  # below zero when it does not fit
    kv_bytes_per_token: int  # the draft's included


class Budget(Struct, frozen=True, kw_only=True):
    """`--json`. docs/budget.md defines each field."""

    model: str
    gpu: Gpu
    gpus: int
    parameters: int
    active_parameters: int
    weight_format: str
    weight_bytes: int
    kv_bytes_per_token: int
    per_gpu: GpuMemory
    kv_cache_tokens: int
    reported_kv_cache_tokens: int
    context_tokens: int
    longest_context_tokens: int
    fits: bool
    history_tokens: int
    users_on_gpu: int
    users_with_ram: int | None
    speed_bound_tok_s: float | None
    speed_bound_at_history_tok_s: float | None
    notes: list[str]


class _Loaded:
    """A checkpoint on one GPU."""

    def __init__(self, model: Model, deployment: Deployment, asked_format: str | None, size_bytes: int | None) -> None:
        gpus, query_heads = deployment.tensor_parallel_size, model.shape.num_attention_heads
        if query_heads % gpus or any(heads % gpus and gpus % heads for heads in model.kv_heads):
            raise UsageError(
                f"{model.name}: {query_heads} attention heads and {min(model.kv_heads)} KV heads "
                f"can't be split over {gpus} GPUs; choose another --tensor-parallel-size"
            )
        value_bytes = 4 if deployment.dtype == "float32" else 2  # `auto` casts a float32 checkpoint down
        declared = model.config.get("quantization_config") or {}
        if not isinstance(declared, dict):
            raise UsageError(f"{model.name}: quantization_config must be an object")
        scheme = quantisation.of_checkpoint(declared)
        if asked_format and not (scheme and scheme.name == asked_format):
            scheme = quantisation.Quantisation(asked_format, quantisation.BITS[asked_format])
        if declared and not scheme and not size_bytes:
            raise UsageError(
                f"{model.name}: can't size this quantization_config, which mixes formats or has an unknown one; "
                "give the total of its safetensors files as --weight-size, or a format as --quantization"
            )
        unnamed_format = "quantised" if declared else f"{8 * value_bytes}-bit"
        self.format = scheme.name if scheme else unnamed_format

        weights = model.weights
        sizes = [w.parameters * (scheme.bits / 8 if scheme and scheme.covers(w) else value_bytes) for w in weights]
        if size_bytes:
            scale = size_bytes / sum(sizes)
            sizes = [size * scale for size in sizes]
        on_gpu = [size / min(gpus, weight.shards) for size, weight in zip(sizes, weights, strict=True)]
        self.total_bytes = round(sum(sizes))
        self.gpu_bytes = round(sum(on_gpu))
        self.step_bytes = sum(size * weight.read_share for size, weight in zip(on_gpu, weights, strict=True))

        if deployment.kv_cache_dtype == "auto":
            caches_fp8 = declared.get("kv_cache_scheme") or declared.get("kv_cache_quant_algo")
            kv_value_bytes = 1 if caches_fp8 else value_bytes
        else:
            kv_value_bytes = 1 if deployment.kv_cache_dtype.startswith("fp8") else 2
        state_value_bytes = 4 if model.shape.mamba_ssm_dtype == "float32" else value_bytes
        self.layers: list[paging.Layer] = []
        for layer in model.layers:
            token_bytes = max(1, layer.heads // gpus) * layer.values_per_head * kv_value_bytes
            state_bytes = layer.conv_values * value_bytes + layer.state_values * state_value_bytes
            self.layers.append(paging.Layer(token_bytes, layer.window, state_bytes // gpus))
        # Of the whole model, without copies.
        self.kv_bytes_per_token = kv_value_bytes * sum(layer.heads * layer.values_per_head for layer in model.layers)


def estimate(deployment: Deployment) -> Budget:
    model, draft, gpu = deployment.model, deployment.draft, deployment.gpu
    loaded = _Loaded(model, deployment, deployment.quantization, deployment.weight_size)
    drafted = _Loaded(draft, deployment, deployment.draft_quantization, size_bytes=None) if draft else None
    layers = loaded.layers + (drafted.layers if drafted else [])
    if drafted and any(layer.state_bytes for layer in layers):
        raise UsageError("can't work out a budget for a draft model together with linear attention; leave out --draft")

    overhead = deployment.overhead or _WORKING_BYTES + (0 if deployment.enforce_eager else _GRAPH_BYTES)
    draft_bytes = drafted.gpu_bytes if drafted else 0
    fixed = loaded.gpu_bytes + draft_bytes + overhead
    usable = int(gpu.memory_bytes * deployment.gpu_memory_utilization)
    kv_bytes = deployment.kv_cache_memory_bytes or max(0, usable - fixed)
    memory = GpuMemory(
        weight_bytes=loaded.gpu_bytes,
        draft_weight_bytes=draft_bytes,
        overhead_bytes=overhead,
        kv_cache_bytes=kv_bytes,
        headroom_bytes=gpu.memory_bytes - fixed - kv_bytes,
        kv_bytes_per_token=sum(layer.token_bytes for layer in layers),
    )

    pool = paging.Pool(layers, deployment.block_size, kv_bytes)
    in_flight = 2 * (deployment.max_num_batched_tokens or _batched_tokens(gpu))  # vLLM schedules a step ahead
    longest = pool.longest_context(max(model.context_tokens, deployment.max_model_len or 0), in_flight)
    context = deployment.max_model_len or longest or model.context_tokens
    history = deployment.history or min(context, 32 * 1024)
    users = pool.users(history)
    users_with_ram = None
    if deployment.ram:  # the RAM tier holds a copy of what is on the GPUs, so the two do not add up
        users_in_ram = deployment.ram // (pool.offloaded_bytes(history) * deployment.tensor_parallel_size)
        users_with_ram = max(users, users_in_ram) if users else 0
    history_bytes = sum(layer.read_bytes(history) for layer in loaded.layers)
    bandwidth = gpu.bandwidth_bytes_s
    return Budget(
        model=model.name,
        gpu=gpu,
        gpus=deployment.tensor_parallel_size,
        parameters=sum(weight.parameters for weight in model.weights),
        active_parameters=round(sum(weight.parameters * weight.read_share for weight in model.weights)),
        weight_format=loaded.format,
        weight_bytes=loaded.total_bytes,
        kv_bytes_per_token=loaded.kv_bytes_per_token,
        per_gpu=memory,
        kv_cache_tokens=kv_bytes // (memory.kv_bytes_per_token * deployment.block_size) * deployment.block_size,
        reported_kv_cache_tokens=pool.reported_tokens(context, in_flight),
        context_tokens=context,
        longest_context_tokens=longest,
        fits=memory.headroom_bytes >= 0 and context <= longest,
        history_tokens=history,
        users_on_gpu=users,
        users_with_ram=users_with_ram,
        speed_bound_tok_s=bandwidth / loaded.step_bytes if bandwidth else None,
        speed_bound_at_history_tok_s=bandwidth / (loaded.step_bytes + history_bytes) if bandwidth else None,
        notes=_notes(loaded, deployment, memory, longest, history),
    )


def _batched_tokens(gpu: Gpu) -> int:
    if gpu.memory_bytes >= 160 * GIB:
        return 16_384
    return 8192 if gpu.memory_bytes >= 70 * GIB and gpu.name != "A100" else 2048


def _notes(loaded: _Loaded, deployment: Deployment, memory: GpuMemory, longest: int, history: int) -> list[str]:
    limit, count = deployment.model.context_tokens, len(loaded.layers)
    windows = [layer.window for layer in loaded.layers if layer.window]
    states = sum(1 for layer in loaded.layers if layer.state_bytes)
    token_bytes = sum(layer.token_bytes for layer in loaded.layers)
    notes = []
    if 0 < longest < limit and not deployment.max_model_len:
        notes.append(f"The model's own context, {limit:,}, does not fit: vLLM needs a smaller --max-model-len.")
    if (deployment.max_model_len or 0) > limit:
        notes.append(f"config.json gives a context of {limit:,}; vLLM refuses a longer one without RoPE scaling.")
    if history > (deployment.max_model_len or limit):
        notes.append("The history is longer than the context, so vLLM would refuse these requests.")
    if windows:
        notes.append(f"{len(windows)} of {count} layers keep only the last {windows[0]:,} tokens.")
    if states:
        notes.append(f"{states} of {count} layers keep a state of fixed size for each request, not tokens.")
    if token_bytes * deployment.tensor_parallel_size > loaded.kv_bytes_per_token:
        notes.append("The KV cache can't be split this many ways, so several GPUs hold the same values.")
    if memory.draft_weight_bytes:
        notes.append("The draft has its own weights and KV cache. Speculative decoding can pass the speed bound.")
    if deployment.overhead is None and not deployment.kv_cache_memory_bytes and memory.kv_cache_bytes:
        share = GIB / memory.kv_cache_bytes
        notes.append(f"The overhead is a guess (see --overhead). An error of 1 GiB moves the capacity by {share:.0%}.")
    return notes
