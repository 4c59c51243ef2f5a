"""From one call of an ATen op to a function in StableHLO.

An op has a rule, which emits MLIR, or a decomposition, which calls other ops. Most decompositions
are PyTorch's own. They spell out its type promotion and its handling of NaN, and end in its
primitives, which StableHLO has almost one for one. `x.half().mean()` becomes a cast to f32, a sum,
a division and a cast back.
"""

from . import (  # noqa: F401
    adaptive,
    antialiasing,
    attention,
    complex_numbers,
    distances,
    elementwise,
    indexing,
    lists,
    losses,
    networks,
    ordering,
    polynomials,
    pooling,
    products,
    quantized,
    recurrent,
    reductions,
    resizing,
    sampling,
    segments,
    special,
    views,
)
from .tracer import Lowered, lower

__all__ = ["Lowered", "lower"]
