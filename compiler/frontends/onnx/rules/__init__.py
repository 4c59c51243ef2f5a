"""A rule for each op, in any opset. An op that has none is converted by the standard's body."""

from . import (  # noqa: F401
    branches,
    control,
    elementwise,
    indexing,
    loops,
    movement,
    optimizers,
    products,
    quantized,
    random,
    recurrent,
    reductions,
    regions,
    runtime_attention,
    runtime_layers,
    sampling,
    selections,
    signals,
    windows,
)
