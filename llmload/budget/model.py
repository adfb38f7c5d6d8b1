"""A model's shape, worked out from its config.json: the weights, and what each layer keeps in the KV cache."""

from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from llmload.budget.config import Config
from llmload.errors import UsageError

# A type that is not listed may differ in ways that its config does not show, so it is refused, not guessed at.
# The values are what transformers assumes for a key that the file leaves out.
_PLAIN = "llama mistral ministral ministral3 mixtral phi3 granite olmo2 gpt_oss seed_oss minimax_m2 glm4 glm4_moe"
_GEMMA = {"tie_word_embeddings": True, "head_dim": 256, "sliding_window": 4096}
_GEMMA3 = {"vocab_size": 262_208, "num_attention_heads": 8, "num_key_value_heads": 4}
FAMILIES: dict[str, Config] = {
    **{name: {} for name in (*_PLAIN.split(), "deepseek_v2", "deepseek_v3", "kimi_k2", "glm4_moe_lite")},
    **{name: {"use_sliding_window": False} for name in ("qwen2", "qwen2_moe", "qwen2_5_vl", "qwen3_moe")},
    **{name: {"use_sliding_window": False, "head_dim": 128} for name in ("qwen3", "qwen3_vl", "qwen3_vl_moe")},
    **{n: {"full_attention_interval": 4, "attn_output_gate": True} for n in ("qwen3_next", "qwen3_5", "qwen3_5_moe")},
    "smollm3": {"tie_word_embeddings": True},
    "gemma": {"tie_word_embeddings": True, "head_dim": 256},
    "gemma2": _GEMMA | {"sliding_window_pattern": 2},
    "gemma3": _GEMMA | _GEMMA3 | {"sliding_window_pattern": 6, "max_position_embeddings": 131_072},
    "gemma4": _GEMMA | {"sliding_window_pattern": 6, "global_head_dim": 512, "sliding_window": 512},
}
_SYNONYMS = {
    "num_local_experts": "num_experts",
    "n_routed_experts": "num_experts",
    "top_k_experts": "num_experts_per_tok",
}
_NOT_MODELLED = ("num_kv_shared_layers", "hidden_size_per_layer_input", "per_layer_config", "index_topk")

Size = Annotated[int, Meta(gt=0, lt=2**31)]
SizeOrZero = Annotated[int, Meta(ge=0, lt=2**31)]
Kind = Literal["full_attention", "sliding_attention", "linear_attention"]


class _Shape(Struct, kw_only=True):
    """The keys of config.json that matter here; 0 stands for absent."""

    vocab_size: Size
    hidden_size: Size
    num_hidden_layers: Annotated[int, Meta(gt=0, le=1024)]
    num_attention_heads: Size
    max_position_embeddings: Size
    tie_word_embeddings: bool = False
    intermediate_size: SizeOrZero = 0
    num_key_value_heads: SizeOrZero = 0
    head_dim: SizeOrZero = 0
    attn_output_gate: bool = False
    global_head_dim: SizeOrZero = 0
    num_global_key_value_heads: SizeOrZero = 0
    attention_k_eq_v: bool = False

    layer_types: list[Kind] = []
    sliding_window: SizeOrZero = 0
    use_sliding_window: bool = True
    sliding_window_pattern: SizeOrZero = 0
    full_attention_interval: SizeOrZero = 0

    kv_lora_rank: SizeOrZero = 0
    q_lora_rank: SizeOrZero = 0
    qk_nope_head_dim: Size = 128
    qk_rope_head_dim: Size = 64
    v_head_dim: Size = 128

    linear_num_key_heads: Size = 16
    linear_num_value_heads: Size = 32
    linear_key_head_dim: Size = 128
    linear_value_head_dim: Size = 128
    linear_conv_kernel_dim: Size = 4
    mamba_ssm_dtype: str = "auto"

    num_experts: SizeOrZero = 0
    num_experts_per_tok: SizeOrZero = 0
    moe_intermediate_size: SizeOrZero = 0
    n_shared_experts: SizeOrZero = 0
    shared_expert_intermediate_size: SizeOrZero = 0
    first_k_dense_replace: SizeOrZero = 0
    decoder_sparse_step: Size = 1
    mlp_only_layers: list[int] = []
    mlp_layer_types: list[str] = []
    enable_moe_block: bool = False  # experts beside the dense MLP, not in its place


class Weight(Struct, frozen=True):
    name: str  # as in the checkpoint, which is how a quantisation config refers to it
    parameters: int
    quantisable: bool = True
    shards: int = 2**31  # GPUs beyond this many hold copies
    read_share: float = 1.0  # how much of it one decode step of one stream reads


class Attention(Struct, frozen=True):
    heads: int
    values_per_head: int  # kept for each token
    window: int = 0


class Recurrent(Struct, frozen=True):
    """A linear-attention layer: its state has the same size at any length."""

    conv_values: int
    state_values: int
    float32_state: bool


class Model(Struct, frozen=True, kw_only=True):
    name: str
    weights: list[Weight]
    layers: list[Attention | Recurrent]
    attention_heads: int
    context_tokens: int


def describe(name: str, config: Config) -> Model:
    shape = _read_shape(name, config)
    table = shape.vocab_size * shape.hidden_size
    weights = [Weight("model.embed_tokens", table, quantisable=False, read_share=float(shape.tie_word_embeddings))]
    if not shape.tie_word_embeddings:
        weights.append(Weight("lm_head", table, quantisable=False))
    layers = []
    for index, kind in enumerate(_kinds(shape)):
        mixer = _linear if kind == "linear_attention" else _latent if shape.kv_lora_rank else _grouped
        layer, parts = mixer(shape, kind)
        layers.append(layer)
        for part in (*parts, *_feed_forward(shape, index)):
            weights.append(msgspec.structs.replace(part, name=f"model.layers.{index}.{part.name}"))
    if vision := config.get("vision_config"):
        weights.append(_vision_tower(name, vision))
    if len(layers) != shape.num_hidden_layers or not any(isinstance(layer, Attention) for layer in layers):
        raise UsageError(f"{name}: layer_types must list {shape.num_hidden_layers} layers, some of them attention")
    return Model(
        name=name,
        weights=weights,
        layers=layers,
        attention_heads=shape.num_attention_heads,
        context_tokens=shape.max_position_embeddings,
    )


def _read_shape(name: str, config: Config) -> _Shape:
    keys = {_SYNONYMS.get(key, key): value for key, value in config.items()}
    family = str(keys.get("model_type")).removesuffix("_text")
    if family not in FAMILIES:
        known = ", ".join(sorted(FAMILIES))
        raise UsageError(f"{name}: can't work out a budget for model_type {keys.get('model_type')!r}. Known: {known}")
    if key := next((key for key in _NOT_MODELLED if keys.get(key)), None):
        raise UsageError(f"{name}: can't work out a budget for a model that sets {key}")
    try:
        shape = msgspec.convert(FAMILIES[family] | keys, _Shape)
    except msgspec.ValidationError as error:
        raise UsageError(f"{name}: can't work out a budget from this config.json: {error}") from None
    if not (shape.intermediate_size or shape.moe_intermediate_size):
        raise UsageError(f"{name}: config.json has no intermediate_size")
    if shape.num_experts and not shape.num_experts_per_tok:
        raise UsageError(f"{name}: config.json has experts but no num_experts_per_tok")
    return shape


def _kinds(s: _Shape) -> list[Kind]:
    if s.layer_types:
        return s.layer_types
    other: Kind = "linear_attention" if s.full_attention_interval else "sliding_attention"
    period = s.full_attention_interval or s.sliding_window_pattern
    return ["full_attention" if period and n % period == 0 else other for n in range(1, s.num_hidden_layers + 1)]


def _grouped(s: _Shape, kind: Kind) -> tuple[Attention | Recurrent, list[Weight]]:
    kv_heads = s.num_key_value_heads or s.num_attention_heads
    head_dim = s.head_dim or max(1, s.hidden_size // s.num_attention_heads)
    if kind == "full_attention":
        head_dim = s.global_head_dim or head_dim
        kv_heads = (s.attention_k_eq_v and s.num_global_key_value_heads) or kv_heads
    query, key = (s.hidden_size * heads * head_dim for heads in (s.num_attention_heads, kv_heads))
    window = s.sliding_window if kind == "sliding_attention" and s.use_sliding_window else 0
    # Where a checkpoint uses its keys as values too, vLLM still loads and caches both.
    return Attention(kv_heads, 2 * head_dim, window), [
        Weight("self_attn.q_proj", query * (2 if s.attn_output_gate else 1)),
        Weight("self_attn.k_proj", key, shards=kv_heads),
        Weight("self_attn.v_proj", key, shards=kv_heads),
        Weight("self_attn.o_proj", query),
    ]


def _latent(s: _Shape, kind: Kind) -> tuple[Attention | Recurrent, list[Weight]]:
    heads, latent = s.num_attention_heads, s.kv_lora_rank + s.qk_rope_head_dim
    query = heads * (s.qk_nope_head_dim + s.qk_rope_head_dim)
    return Attention(1, latent), [
        Weight("self_attn.q_a_proj", s.hidden_size * s.q_lora_rank, shards=1),
        Weight("self_attn.q_b_proj" if s.q_lora_rank else "self_attn.q_proj", (s.q_lora_rank or s.hidden_size) * query),
        Weight("self_attn.kv_a_proj_with_mqa", s.hidden_size * latent, shards=1),
        Weight("self_attn.kv_b_proj", s.kv_lora_rank * heads * (s.qk_nope_head_dim + s.v_head_dim)),
        Weight("self_attn.o_proj", heads * s.v_head_dim * s.hidden_size),
    ]


def _linear(s: _Shape, kind: Kind) -> tuple[Attention | Recurrent, list[Weight]]:
    key, value = s.linear_num_key_heads * s.linear_key_head_dim, s.linear_num_value_heads * s.linear_value_head_dim
    conv = (2 * key + value) * (s.linear_conv_kernel_dim - 1)
    return Recurrent(conv, value * s.linear_key_head_dim, s.mamba_ssm_dtype == "float32"), [
        Weight("linear_attn.in_proj_qkvz", s.hidden_size * 2 * (key + value)),
        Weight("linear_attn.in_proj_ba", s.hidden_size * 2 * s.linear_num_value_heads, quantisable=False),
        Weight("linear_attn.out_proj", value * s.hidden_size),
    ]


def _feed_forward(s: _Shape, index: int) -> Iterator[Weight]:
    def gated(name: str, width: int, read_share: float = 1.0) -> list[Weight]:
        size = s.hidden_size * width
        return [Weight(f"{name}.{part}_proj", size, read_share=read_share) for part in ("gate", "up", "down")]

    sparse = (
        s.num_experts
        and index >= s.first_k_dense_replace
        and (index + 1) % s.decoder_sparse_step == 0
        and index not in s.mlp_only_layers
        and s.mlp_layer_types[index : index + 1] != ["dense"]
    )
    if not sparse or s.enable_moe_block:
        yield from gated("mlp", s.intermediate_size)
    if sparse:
        width = s.moe_intermediate_size or s.intermediate_size
        yield Weight("mlp.router", s.hidden_size * s.num_experts, quantisable=False, shards=1)
        experts = "experts.0" if s.enable_moe_block else "mlp.experts.0"
        yield from gated(experts, s.num_experts * width, s.num_experts_per_tok / s.num_experts)
        yield from gated("mlp.shared_experts", s.n_shared_experts * width)
        yield from gated("mlp.shared_expert", s.shared_expert_intermediate_size)


def _vision_tower(name: str, vision: Config) -> Weight:
    """Counted as a plain ViT, without its projector."""
    try:
        layers = vision.get("depth") or vision.get("vt_num_hidden_layers") or vision["num_hidden_layers"]
        hidden, inner = (vision.get(f"vt_{key}") or vision[key] for key in ("hidden_size", "intermediate_size"))
        size = int(layers) * int(hidden) * (4 * int(hidden) + 2 * int(inner))
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UsageError(f"{name}: can't size the vision tower; remove vision_config to leave it out") from None
    return Weight("vision_tower", size, quantisable=False, read_share=0.0)
