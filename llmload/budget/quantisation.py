"""How many bytes a weight takes in a quantised checkpoint."""

import re
from fnmatch import fnmatchcase

from msgspec import Struct

from llmload.budget.config import Config
from llmload.budget.model import Weight

# Bits a parameter, with the scales of its group: 16 + 4 bits for 128 in int4, 8 for 32 in MXFP4, 8 for 16 in NVFP4.
BITS = {"fp8": 8.0, "int8": 8.0, "int4": 4 + 20 / 128, "mxfp4": 4 + 8 / 32, "nvfp4": 4 + 8 / 16}

_SKIP_KEYS = ("ignore", "ignored_layers", "exclude_modules", "modules_to_not_convert", "llm_int8_skip_modules")


class Quantisation(Struct, frozen=True):
    name: str
    bits: float
    skipped: tuple[str, ...] = ()

    def covers(self, weight: Weight) -> bool:
        # A multimodal checkpoint nests the language model in one of two ways, and some split in_proj_qkvz.
        plain = [weight.name, weight.name.replace("in_proj_qkvz", "in_proj_qkv")]
        names = [f"language_model.{name}" for name in plain]
        names += [*plain, *(name.replace("model.", "model.language_model.", 1) for name in plain)]
        return weight.quantisable and not any(_matches(pattern, names) for pattern in self.skipped)


def of_checkpoint(settings: Config) -> Quantisation | None:
    """Reads a `quantization_config`. None if it mixes formats, or is in one that is not known."""
    try:
        method = str(settings.get("quant_algo") or settings.get("quant_method")).lower()
        bits = _bits(method, settings)
        skipped = [pattern for key in _SKIP_KEYS for pattern in settings.get(key) or ()]
        skipped += [f"re:{rule[2:]}" for rule in settings.get("dynamic") or () if rule.startswith("-:")]
        found = Quantisation(method, bits, tuple(skipped))
        found.covers(Weight("", 0))  # tries every pattern
    except (AttributeError, KeyError, TypeError, ValueError, ZeroDivisionError, re.error):
        return None
    return found


def _bits(method: str, settings: Config) -> float:
    if method in ("awq", "gptq") and all(rule.startswith("-:") for rule in settings.get("dynamic") or ()):
        bits = int(settings["bits"])
        return bits + (16 + bits) / size if (size := int(settings["group_size"])) > 0 else bits
    if method == "compressed-tensors":
        (group,) = settings["config_groups"].values()
        if group["targets"] != ["Linear"]:
            raise ValueError("only some layers are quantised")
        weights = group["weights"]
        scale_bits = 8 if weights["type"] == "float" else 16
        bits, size = int(weights["num_bits"]), int(weights.get("group_size") or 0)
        return bits + scale_bits / size if size > 0 else bits
    return BITS[{"fbgemm_fp8": "fp8"}.get(method, method)]


def _matches(pattern: str, names: list[str]) -> bool:
    if pattern.startswith("re:"):
        return any(re.match(pattern[3:], name) for name in names)
    part = f".{pattern.strip('.')}."
    if "*" in part:
        return any(fnmatchcase(f".{name}.", f"*{part}*") for name in names)
    return part in f".{'..'.join(names)}."  # a list can have thousands of these
