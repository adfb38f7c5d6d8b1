"""GPUs known by name. docs/budget.md gives the source of each figure."""

from msgspec import Struct

GIB = 2**30


class Gpu(Struct, frozen=True):
    name: str
    memory_bytes: int  # what CUDA reports, which is less than what the box says
    bandwidth_bytes_s: float | None


GPUS = {
    name: Gpu(name, round(memory_gib * GIB), bandwidth_gb_s * 1e9)
    for name, memory_gib, bandwidth_gb_s in [
        ("A100", 79.2, 2039),
        ("H100", 79.22, 3350),
        ("H200", 139.6, 4800),
        ("B200", 178.35, 7672),
        ("L4", 21.95, 300),
        ("L40S", 44.42, 864),
        ("RTX-5090", 31.37, 1792),
        ("RTX-PRO-6000", 95.0, 1792),
    ]
}
