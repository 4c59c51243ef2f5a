"""select_and_scatter, the gradient of a pooling, with no scatter.

Each window notes which of its elements it selects. Each element then asks the few windows that it
lies in, in their order. All reads are views, since the windows are padded with ones that select
nothing.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from ....dialects.algebra.size import largest
from ....dialects.support.elements import integer
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, shape_of
from ...arithmetic.scalar import Scalar
from ..indexed.building import (
    Point,
    Tensors,
    Terms,
    choose,
    digits,
    divided,
    each_at,
    fold,
    negated,
    number,
)
from ..indexed.orders import position_at
from ..tensors import Padding, broadcast, element_of, pad
from .indexed import as_function, as_results, combiner_of, without_signs
from .windows import window_numbers, window_padding

_NOTHING = -1


class _Axis(NamedTuple):
    extent: int
    windows: int
    size: int
    stride: int
    padding: Padding

    @property
    def overlap(self) -> int:
        """The most windows that one element lies in."""
        return -(-self.size // self.stride)

    @property
    def margins(self) -> Padding:
        """The windows that are not there, but that some element would ask."""
        low = self.padding[0]
        before = self.overlap - 1 + largest(-(low // self.stride), 0)
        return before, largest((self.extent + low - 1) // self.stride + 1 - self.windows, 0), 0

    def around(self, index: Scalar, nth: Scalar) -> tuple[Scalar, Scalar]:
        """An element's nth window, counted with the margin, and its place there."""
        shift = self.padding[0] + (self.margins[0] - self.overlap + 1) * self.stride
        first, within = divided(index + shift, self.stride)
        return first + nth, within + (number(self.overlap - 1) - nth) * self.stride


def expand_select_and_scatter(op: ir.OpView) -> Sequence[ir.Value]:
    """Each operand may be several tensors, as the parts of a complex one are."""
    count, shape = len(op.results), shape_of(op.results[0])
    operands, *others = (op.operands[at : at + count] for at in range(0, 3 * count, count))
    sources, initial = (without_signs(as_results(side, op)) for side in others)
    if 0 in shape + shape_of(sources[0]):
        return as_results([broadcast(each, shape) for each in initial], op)
    numbers = (window_numbers(op, f"window_{n}", len(shape)) for n in ("dimensions", "strides"))
    padding = window_padding(op, "base_dilations", len(shape))
    axes = list(map(_Axis, shape, shape_of(sources[0]), *numbers, padding))

    margins, overlaps = [axis.margins for axis in axes], [axis.overlap for axis in axes]
    choices = pad(_choices(op, without_signs(operands), axes), _NOTHING, margins)
    sources = [pad(source, fill, margins) for source, fill in zip(sources, initial, strict=True)]
    combiner = combiner_of(op.regions[1].blocks[0])

    def step(point: Point, step: Scalar, so_far: Terms) -> Terms:
        window, offset, is_inside = [], number(0), number(1, integer(1))
        for axis, index, nth in zip(axes, point, digits(step, overlaps), strict=True):
            which, place = axis.around(index, nth)
            window.append(which)
            offset = offset * axis.size + place
            is_inside &= place.compare("slt", axis.size)
        is_chosen = position_at(choices, window).compare("eq", offset) & is_inside
        return choose(is_chosen, combiner.combine(so_far, each_at(sources, window)), so_far)

    return as_results(fold(shape, prod(overlaps), lambda _: each_at(initial, ()), step), op)


def _choices(op: ir.OpView, operands: Tensors, axes: Sequence[_Axis]) -> ir.Value:
    """For each window, the place in it of the element that it selects. Padding is never that."""
    keeps = as_function(body_of(op))
    padded = [pad(operand, 0, [axis.padding for axis in axes]) for operand in operands]
    sizes = [axis.size for axis in axes]

    def nothing(_: Point) -> Terms:
        return [*(number(0, element_of(x)) for x in operands), number(_NOTHING, integer(32))]

    def step(point: Point, step: Scalar, so_far: Terms) -> Terms:
        places, is_real = [], number(1, integer(1))
        for axis, window, offset in zip(axes, point, digits(step, sizes), strict=True):
            places.append(window * axis.stride + offset)
            is_real &= (places[-1] - axis.padding[0]).compare("ult", axis.extent)
        candidate = [*each_at(padded, places), step.apply("arith.index_cast", to=integer(32))]
        loses = so_far[-1].compare("ne", _NOTHING) & keeps([*so_far[:-1], *candidate[:-1]])[0]
        return choose(is_real & negated(loses), candidate, so_far)

    return fold(tuple(axis.windows for axis in axes), prod(sizes), nothing, step)[-1]
