"""The simulated machine. The defaults resemble one RTX 5090 with a 27B model; docs/simulator.md describes each key."""

from typing import Literal

from llmload.model.units import (
    Bytes,
    Count,
    Distribution,
    Number,
    PositiveCount,
    PositiveSeconds,
    Settings,
    Share,
    Tokens,
)

MODEL = "simulated"
K = 1024


class SimulatorSettings(Settings, frozen=True):
    preset: Literal["default", "fast"] = "default"
    speed: Number = 1.0
    slowdown_per_minute: Number | None = None

    max_model_len: PositiveCount | None = None
    max_num_seqs: PositiveCount = 256
    max_num_batched_tokens: PositiveCount = 2048
    max_num_queued_reqs: PositiveCount | None = None

    step_time: PositiveSeconds = 0.022
    compute_tok_s: Number = 8000.0
    context_tok_s: Number = 80e6

    kv_cache_tokens: PositiveCount = 202 * K
    ram_cache_tokens: Count = 384 * K
    disk_cache_tokens: Count = 0
    block_size: PositiveCount = 16
    enable_prefix_caching: bool = True
    kv_bytes_per_token: Bytes = 64 * K
    ram_bytes_per_s: Bytes = 25 * 10**9
    disk_bytes_per_s: Bytes = 3 * 10**9

    reply_tokens: Tokens = Distribution(200, 0.5, "lognormal")
    reasoning_tokens: Count = 0
    enable_auto_tool_choice: bool = True
    tool_call_share: Share = 0.0
    stream_interval: PositiveCount = 1
    loras: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("kv_bytes_per_token", "ram_bytes_per_s", "disk_bytes_per_s"):
            if getattr(self, name) <= 0:
                raise ValueError(f"{name} must be above 0")
        if self.gpu_blocks < 2:
            raise ValueError(f"kv_cache_tokens must hold at least two blocks of {self.block_size} tokens")
        if self.context_tokens > self.gpu_tokens:
            raise ValueError(
                f"one request of max_model_len ({self.max_model_len:,}) does not fit in kv_cache_tokens "
                f"({self.gpu_tokens:,}); lower max_model_len or leave it out"
            )
        if self.disk_cache_tokens and not self.ram_cache_tokens:
            raise ValueError("the disk tier is read through RAM; set ram_cache_tokens, or disk_cache_tokens to 0")

    @property
    def gpu_blocks(self) -> int:
        return self.kv_cache_tokens // self.block_size

    @property
    def gpu_tokens(self) -> int:
        return self.gpu_blocks * self.block_size

    @property
    def context_tokens(self) -> int:
        return self.max_model_len or min(256 * K, self.gpu_tokens)
