"""Ops that move data, where data also says how: a shape, the ends of a slice, or a pad's widths.

Only the result's extents are found. Where the elements come from stays a matter of tensors.
"""

from collections.abc import Sequence
from itertools import zip_longest
from math import prod

import numpy as np

from .....dialects.algebra.index_map import Shape
from .....dialects.algebra.size import Size, hint
from .....passes.importing import tensors
from .....passes.importing.extents import Span
from ..finding import Amount, has_data
from ..node import Node
from ..tensor import INDEX, Operand, Tensor, apply, as_tensor, chain, clip, iota, where
from .indexing import take, with_spare

NO_END = 2**31 - 1, 2**63 - 1
"""ONNX Runtime takes these for the far end of a backward slice too, and exporters rely on it."""
_LONGEST_STEP = 1 << 62


def _scalars(*amounts: Amount) -> list[Tensor]:
    return [as_tensor(amount, INDEX) for amount in amounts]


def _steps_within(distance: Tensor, step: Tensor) -> Tensor:
    """How many steps start short of a distance, which is measured the way that they go."""
    tensors.check(step.differs(0).value, "a step is 0")
    distance = where(step < 0, -distance, distance)
    return where(distance > 0, (distance - 1) / abs(step) + 1, 0)


def range_length(node: Node) -> Size:
    start, limit, delta = (x.reshape() for x in node.inputs)
    if start.is_float:
        tensors.check(delta.differs(0).value, "a step is 0")
        distance = (limit.widened() - start.widened()).astype(np.float64)
        count = apply("maximum", apply("ceil", distance / delta.astype(np.float64)), 0)
    else:
        count = _steps_within(limit.astype(INDEX) - start.astype(INDEX), delta.astype(INDEX))
    return node.find(count.astype(INDEX), "the length")


def reshaped(node: Node, x: Tensor, given: Sequence[Amount]) -> Tensor:
    shape = list(given)
    for axis, own in enumerate(() if node.attribute("allowzero") else x.shape[: len(shape)]):
        if isinstance(extent := shape[axis], Tensor):
            shape[axis] = where(extent.equals(0), as_tensor(own, INDEX), extent)
        elif extent == 0:
            shape[axis] = own
    known = [extent for extent in shape if not isinstance(extent, Tensor)]
    rest = as_tensor(x.size, INDEX) / apply("maximum", -chain("multiply", _scalars(*shape)), 1)
    share = hint(x.size) / max(abs(hint(prod(known))), 1)
    usual = round(share ** (1 / (len(shape) - len(known) + (-1 in known))))
    if -1 not in known:
        shape = [where(n.equals(-1), rest, n) if isinstance(n, Tensor) else n for n in shape]
    return x.reshape(*(node.find(extent, usual=usual) for extent in shape))


def expansion(node: Node) -> Shape:
    """The shape that an Expand is given. Data can only agree with an extent that is not 1."""
    shape: list[Size] = []
    for extent, own in zip_longest(node.amounts(1)[::-1], node[0].shape[::-1], fillvalue=1):
        if isinstance(extent, Tensor) and own != 1:
            fits = extent.equals(1) | extent.equals(own)
            tensors.check(fits.value, f"an Expand's shape does not fit the extent {own}")
            extent = own
        shape.insert(0, node.find(extent))
    return tuple(shape)


def sliced(node: Node, x: Tensor, axis: int, *bounds: Amount) -> Tensor:
    (start, end, step), extent = _scalars(*bounds), x.shape[axis]
    step, is_backward = clip(step, -_LONGEST_STEP, _LONGEST_STEP), (step < 0).astype(INDEX)

    def place(position: Tensor, low: Operand) -> Tensor:
        return clip(where(position < 0, position + extent, position), low, extent - is_backward)

    has_no_end = (step < 0) & (end.equals(NO_END[0]) | end.equals(NO_END[1]))
    first, last = place(start, 0), where(has_no_end, -1, place(end, -is_backward))
    count = node.find(_steps_within(last - first, step), "the length", extent)
    if not has_data(bounds[0], bounds[2]) and bounds[::2] == (0, 1):
        return x.slice(axis, Span(0, count))
    return take(x, axis, first + iota([count], 0) * step)


def padded(
    node: Node, x: Tensor, axis: int, before: Amount, after: Amount, fill: Operand | str
) -> Tensor:
    """The fill is a value or a mode. A negative pad crops, before the other side is padded."""
    (before, after), extent = _scalars(before, after), x.shape[axis]
    size = node.find(total := before + extent + after, usual=extent)
    start = apply("maximum", -before, 0)
    kept = extent + apply("minimum", after, 0) - start
    places = iota([size], 0) - apply("maximum", before, 0)
    if not isinstance(fill, str):
        places = where((places >= 0) & (places < kept), start + places, extent)
        return take(with_spare(x, axis, fill), axis, places)
    tensors.check(((kept > 0) | total.equals(0)).value, "a Pad has no element to repeat")
    if fill == "edge":
        return take(x, axis, start + clip(places, 0, kept - 1))
    period = apply("maximum", kept if fill == "wrap" else 2 * kept - 2, 1)
    places = apply("remainder", apply("remainder", places, period) + period, period)
    return take(x, axis, start + where(places < kept, places, period - places))
