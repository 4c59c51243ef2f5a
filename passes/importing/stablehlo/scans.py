"""Running totals, which StableHLO writes as windows that each reach to one end of an axis."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from math import inf

from ....dialects.algebra.size import is_at_least
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, shape_of
from ..indexed.building import Tensors, along, each_at, pointwise
from ..indexed.scan import scan
from ..rewriting import scalar_constant
from ..tensors import reverse
from .indexed import as_results, combiner_of, without_signs
from .windows import window_numbers, window_padding

_IDENTITIES = {"addf": 0, "addi": 0, "xori": 0, "mulf": 1, "muli": 1}
"""The other associative ops are not changed by meeting a value twice."""
_LONG_AXIS = 64


def expand_running_totals(op: ir.OpView) -> Sequence[ir.Value] | None:
    """None for any other reduce_window."""
    if (direction := _direction(op)) is None:
        return None
    (axis, is_backwards), combiner = direction, combiner_of(body_of(op))
    count, shape = len(op.results), shape_of(op.operands[0])
    if not _counts_once(op.operands[count], combiner.op, shape[axis]):
        return None

    def flipped(tensors: Tensors) -> Tensors:
        return [reverse(x, [axis]) for x in tensors] if is_backwards else tensors

    operands = op.operands[:count], op.operands[count:]
    inputs, initial = (without_signs(as_results(side, op)) for side in operands)
    totals = flipped(scan(flipped(inputs), axis, replace(combiner, identity=initial)))
    results = pointwise(shape, lambda p: combiner.combine(each_at(initial, ()), each_at(totals, p)))
    return as_results(results, op)


def _direction(op: ir.OpView) -> tuple[int, bool] | None:
    """The axis, and whether the totals run backwards along it."""
    shape = shape_of(op.operands[0])
    sizes = window_numbers(op, "window_dimensions", rank := len(shape))
    steps = (window_numbers(op, name, rank) for name in ("window_strides", "window_dilations"))
    match [axis for axis, size in enumerate(sizes) if size != 1]:
        case [axis] if is_at_least(sizes[axis], shape[axis]) and set(chain(*steps)) == {1}:
            padding, reach = tuple(window_padding(op, "base_dilations", rank)), sizes[axis] - 1
            for is_backwards, edges in (False, (reach, 0, 0)), (True, (0, reach, 0)):
                if padding == along([(0, 0, 0)] * rank, axis, edges):
                    return axis, is_backwards
    return None


def _counts_once(initial: ir.Value, combiner: str, extent: int) -> bool:
    """Whether it is all the same how often the first value, which is also the padding, is taken.

    StableHLO lets us assume so, but we do so only of an unknown combiner, as in a logsumexp, and
    then only of an infinity or on a long axis.
    """
    if combiner in _IDENTITIES:
        return scalar_constant(initial) == _IDENTITIES[combiner]
    is_long = not is_at_least(_LONG_AXIS, extent)
    return bool(combiner) or is_long or scalar_constant(initial) in (-inf, inf)
