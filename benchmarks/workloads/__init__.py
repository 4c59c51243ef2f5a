"""The layout suite: the graphs that ongrain is measured on, and their budgets.

Each is a StableHLO file in this folder, written by `suite.py`. Only that file and
`symbolic.py` need JAX.
"""

from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    kernels: int = 1
    """The most launches that it may take on a GPU."""
    temp_bytes: int = 0
    """The most temporary memory that it may take."""

    @property
    def path(self) -> Path:
        return Path(__file__).with_name(f"{self.name}.mlir")


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("mixed_layout_add", "movement"),
        Workload("three_directions", "movement"),
        Workload("two_consumers", "movement"),
        Workload("image_preprocess", "movement"),
        Workload("planar_to_packed", "movement"),
        Workload("pixel_shuffle", "movement"),
        Workload("odd_transpose", "movement"),
        Workload("byte_transpose", "movement"),
        Workload("concat_producers", "concat"),
        Workload("concat_64", "concat"),
        Workload("concat_transposed", "concat"),
        Workload("interleave", "concat"),
        Workload("detector_heads", "concat"),
        Workload("channel_shuffle", "concat"),
        Workload("rope_heads", "concat"),
        Workload("groupnorm_silu", "reduction", kernels=3, temp_bytes=4 * MIB),
        Workload("transpose_softmax", "reduction", kernels=2, temp_bytes=4 * MIB),
        Workload("swin_windows", "reduction"),
        Workload("cast_transpose_amax", "reduction", kernels=2, temp_bytes=MIB),
        Workload("fire_module", "contraction", kernels=3, temp_bytes=2 * MIB),
        Workload("mlp_chain", "contraction", kernels=3, temp_bytes=16 * MIB),
        Workload("int4_product", "contraction", kernels=2, temp_bytes=4 * MIB),
        Workload("bottleneck", "contraction", kernels=3, temp_bytes=2 * MIB),
        Workload("llama_attention", "contraction", kernels=6, temp_bytes=9 * MIB // 2),
    )
}
