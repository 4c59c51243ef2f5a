"""The layout suite with two sizes of each workload symbolic: m and n, its largest as a rule."""

from typing import Any

import jax

import ongrain

from .suite import FUNCTIONS

_SHAPES = {
    "mixed_layout_add": ["8, m, n, 64", "n, 64, 8, m"],
    "three_directions": ["m, n, 256", "m, 256, n", "256, n, m"],
    "two_consumers": ["m, n"],
    "image_preprocess": ["128, m, n, 3"],
    "planar_to_packed": ["32, 3, m, n"],
    "pixel_shuffle": ["8, 4*m, n, 128"],
    "odd_transpose": ["m, n"],
    "byte_transpose": ["m, n"],
    "concat_producers": ["m, 1024", "m, n", "m, 1021"],
    "concat_64": ["m, n"] * 64,
    "concat_transposed": ["n, m", "520, m", "m, 504"],
    "interleave": ["m, n"] * 3,
    "detector_heads": ["m, 91*n, _, _"] * 5,
    "channel_shuffle": ["m, n, 28, 28"] * 2,
    "rope_heads": ["4, m, 32, 2*n", "m, 2*n", "m, 2*n"],
    "groupnorm_silu": ["16, m, 64, 32*n", "32*n", "32*n"],
    "transpose_softmax": ["m, n"],
    "swin_windows": ["m, 56, 56, n", "n", "n"],
    "cast_transpose_amax": ["m, n"],
    "fire_module": ["8, m, 55, n", "1, 1, n, 16", *["..."] * 4],
    "mlp_chain": ["m, n", *["n, n"] * 3],
    "int4_product": ["16, 128*n", "m, 64*n", "m, n"],
    "bottleneck": ["m, n", "n, 64", "64, 64", "64, n"],
    "llama_attention": ["m, n", "n", *["n, _"] * 3, "2048, n", "m, 64", "m, 64"],
}
"""Each argument's shape, as JAX reads it."""


def compile_symbolic(name: str, **options: Any) -> ongrain.Program:
    """Its hints are the static workload's sizes."""
    function, usual = FUNCTIONS[name]
    arguments = jax.export.symbolic_args_specs(usual, _SHAPES[name])
    dims = [[n if isinstance(n, int) else str(n) for n in each.shape] for each in arguments]
    exported = jax.export.export(function)(*arguments)
    return ongrain.compile(exported, example_inputs=usual, dynamic_shapes=dims, **options)
