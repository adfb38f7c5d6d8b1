"""A model's shape, worked out from its config.json: the weights, and what each layer keeps in the KV cache."""

from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from llmload.budget.config import Config, read_config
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


class LayerCache(Struct, frozen=True):
    """What a layer keeps: values for each token or, with linear attention, a state of the same size at any length."""

    heads: int = 0
    values_per_head: int = 0
    window: int = 0
    conv_values: int = 0
    state_values: int = 0


class Model:
    def __init__(self, name: str) -> None:
        self.name, self.config = name, read_config(name)
        self.shape = shape = _read_shape(name, self.config)
        self.context_tokens = shape.max_position_embeddings
        table, tied = shape.vocab_size * shape.hidden_size, shape.tie_word_embeddings
        self.weights = [Weight("model.embed_tokens", table, quantisable=False, read_share=float(tied))]
        if not tied:
            self.weights.append(Weight("lm_head", table, quantisable=False))
        self.layers: list[LayerCache] = []
        for index, kind in enumerate(_kinds(shape)):
            layer, parts = _attention(shape, kind)
            self.layers.append(layer)
            for part in (*parts, *_feed_forward(shape, index)):
                self.weights.append(msgspec.structs.replace(part, name=f"model.layers.{index}.{part.name}"))
        if vision := self.config.get("vision_config"):
            self.weights.append(_vision_tower(name, vision))
        self.kv_heads = {layer.heads for layer in self.layers if layer.heads}
        if len(self.layers) != shape.num_hidden_layers or not self.kv_heads:
            raise UsageError(f"{name}: layer_types must list {shape.num_hidden_layers} layers, some of them attention")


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


def _kinds(shape: _Shape) -> list[Kind]:
    if shape.layer_types:
        return shape.layer_types
    other: Kind = "linear_attention" if shape.full_attention_interval else "sliding_attention"
    period = shape.full_attention_interval or shape.sliding_window_pattern
    return ["full_attention" if period and n % period == 0 else other for n in range(1, shape.num_hidden_layers + 1)]


def _attention(shape: _Shape, kind: Kind) -> tuple[LayerCache, list[Weight]]:
    if kind == "linear_attention":
        return _linear_attention(shape)
    if shape.kv_lora_rank:
        return _latent_attention(shape)
    kv_heads = shape.num_key_value_heads or shape.num_attention_heads
    head_dim = shape.head_dim or max(1, shape.hidden_size // shape.num_attention_heads)
    if kind == "full_attention":
        head_dim = shape.global_head_dim or head_dim
        if shape.attention_k_eq_v:
            kv_heads = shape.num_global_key_value_heads or kv_heads
    query, key = shape.hidden_size * shape.num_attention_heads * head_dim, shape.hidden_size * kv_heads * head_dim
    window = shape.sliding_window if kind == "sliding_attention" and shape.use_sliding_window else 0
    # Where a checkpoint uses its keys as values too, vLLM still loads and caches both.
    return LayerCache(kv_heads, 2 * head_dim, window), [
        Weight("self_attn.q_proj", query * (2 if shape.attn_output_gate else 1)),
        Weight("self_attn.k_proj", key, shards=kv_heads),
        Weight("self_attn.v_proj", key, shards=kv_heads),
        Weight("self_attn.o_proj", query),
    ]


def _latent_attention(shape: _Shape) -> tuple[LayerCache, list[Weight]]:
    heads, latent = shape.num_attention_heads, shape.kv_lora_rank + shape.qk_rope_head_dim
    query = heads * (shape.qk_nope_head_dim + shape.qk_rope_head_dim)
    query_name = "self_attn.q_b_proj" if shape.q_lora_rank else "self_attn.q_proj"
    return LayerCache(1, latent), [
        Weight("self_attn.q_a_proj", shape.hidden_size * shape.q_lora_rank, shards=1),
        Weight(query_name, (shape.q_lora_rank or shape.hidden_size) * query),
        Weight("self_attn.kv_a_proj_with_mqa", shape.hidden_size * latent, shards=1),
        Weight("self_attn.kv_b_proj", shape.kv_lora_rank * heads * (shape.qk_nope_head_dim + shape.v_head_dim)),
        Weight("self_attn.o_proj", heads * shape.v_head_dim * shape.hidden_size),
    ]


def _linear_attention(shape: _Shape) -> tuple[LayerCache, list[Weight]]:
    key = shape.linear_num_key_heads * shape.linear_key_head_dim
    value = shape.linear_num_value_heads * shape.linear_value_head_dim
    conv = (2 * key + value) * (shape.linear_conv_kernel_dim - 1)
    return LayerCache(conv_values=conv, state_values=value * shape.linear_key_head_dim), [
        Weight("linear_attn.in_proj_qkvz", shape.hidden_size * 2 * (key + value)),
        Weight("linear_attn.in_proj_ba", shape.hidden_size * 2 * shape.linear_num_value_heads, quantisable=False),
        Weight("linear_attn.out_proj", value * shape.hidden_size),
    ]


def _feed_forward(shape: _Shape, index: int) -> Iterator[Weight]:
    def gated(name: str, width: int, read_share: float = 1.0) -> list[Weight]:
        size = shape.hidden_size * width
        return [Weight(f"{name}.{part}_proj", size, read_share=read_share) for part in ("gate", "up", "down")]

    sparse = (
        shape.num_experts
        and index >= shape.first_k_dense_replace
        and (index + 1) % shape.decoder_sparse_step == 0
        and index not in shape.mlp_only_layers
        and shape.mlp_layer_types[index : index + 1] != ["dense"]
    )
    if not sparse or shape.enable_moe_block:
        yield from gated("mlp", shape.intermediate_size)
    if sparse:
        width = shape.moe_intermediate_size or shape.intermediate_size
        yield Weight("mlp.router", shape.hidden_size * shape.num_experts, quantisable=False, shards=1)
        experts = "experts.0" if shape.enable_moe_block else "mlp.experts.0"
        yield from gated(experts, shape.num_experts * width, shape.num_experts_per_tok / shape.num_experts)
        yield from gated("mlp.shared_experts", shape.n_shared_experts * width)
        yield from gated("mlp.shared_expert", shape.shared_expert_intermediate_size)


def _vision_tower(name: str, vision: Config) -> Weight:
    """Counted as a plain ViT, without its projector."""
    try:
        layers = vision.get("depth") or vision.get("vt_num_hidden_layers") or vision["num_hidden_layers"]
        hidden, inner = (vision.get(f"vt_{key}") or vision[key] for key in ("hidden_size", "intermediate_size"))
        size = int(layers) * int(hidden) * (4 * int(hidden) + 2 * int(inner))
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UsageError(f"{name}: can't size the vision tower; remove vision_config to leave it out") from None
    return Weight("vision_tower", size, quantisable=False, read_share=0.0)
