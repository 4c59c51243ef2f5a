"""A rule for each op, in any opset. An op that has none is converted by the standard's body."""

from . import (
    control,
    elementwise,
    indexing,
    movement,
    products,
    quantized,
    recurrent,
    reductions,
    sampling,
    windows,
)

__all__ = [
    "control",
    "elementwise",
    "indexing",
    "movement",
    "products",
    "quantized",
    "recurrent",
    "reductions",
    "sampling",
    "windows",
]
