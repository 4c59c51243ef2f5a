"""The few ops to which tracing gives other strides than eager mode does.

They are corrected while the graph is traced, since what follows them depends on their strides:
`contiguous()` may vanish, and `as_strided` sees them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

aten = torch.ops.aten


def _restrided(op: Any, format_of: Callable[[torch.Tensor], Any], *args: Any, **kwargs: Any) -> Any:
    operand = next(each for each in args if isinstance(each, torch.Tensor))
    if operand.is_contiguous() or not operand.is_cpu:
        return NotImplemented
    results = op(*(each.contiguous() if each is operand else each for each in args), **kwargs)
    first, *rest = results if isinstance(results, tuple) else (results,)
    if op is not aten.roll.default or len(args) > 2:  # Without dimensions, it rolls a flat copy.
        first = first.contiguous(memory_format=format_of(operand))
    return (first, *rest) if rest else first


_KEEP_CHANNELS_LAST = (
    aten._batch_norm_with_update_functional.default,
    aten._native_batch_norm_legit_functional.default,
    aten._native_batch_norm_legit_no_training.default,
    aten.channel_shuffle.default,
    aten.reflection_pad3d.default,
    aten.replication_pad3d.default,
    aten.roll.default,
)
_ROW_MAJOR = aten.log_sigmoid_forward.default, aten.pow.Scalar

CORRECTIONS = {
    **{op: partial(_restrided, op, suggest_memory_format) for op in _KEEP_CHANNELS_LAST},
    **{op: partial(_restrided, op, lambda _: torch.contiguous_format) for op in _ROW_MAJOR},
}
