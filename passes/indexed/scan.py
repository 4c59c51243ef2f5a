"""Running totals along an axis, in work that is proportional to its length.

The axis is cut into blocks. The blocks' totals are scanned in the same way, and each element then
folds the part of its own block that leads up to it, and adds what the earlier blocks came to:

    1 2 3 4 | 5 6 7 8 | 9        totals 10 26, scanned 10 36
    1 3 6 10 | 10+5 10+11 10+18 10+26 | 36+9

The combiner must be associative, but need not commute or have an identity.
"""

from collections.abc import Callable

from ...dialects.mlir import ir
from ...dialects.ops import shape_of
from ..arithmetic.term import Term
from .building import (
    Point,
    Tensors,
    Terms,
    along,
    at,
    choose,
    divided,
    each_at,
    fold,
    number,
    padded,
    padded_to_multiple,
    pointwise,
)
from .combiner import Combiner, converted

BLOCK = 16


def scan(
    tensors: Tensors, axis: int, combiner: Combiner, keys: ir.Value | None = None
) -> list[ir.Value]:
    """With `keys`, each run of equal ones is scanned by itself. They may be broadcast."""
    if 0 in shape_of(tensors[0]):
        return list(tensors)
    totals = _scan(combiner.accumulating_in(tensors), axis, combiner, [keys] if keys else [])
    return [converted(x, like.type.element_type) for x, like in zip(totals, tensors, strict=True)]


def _scan(tensors: Tensors, axis: int, combiner: Combiner, keys: Tensors) -> Tensors:
    shape = shape_of(tensors[0])
    if shape[axis] == 1:
        return tensors
    size = min(BLOCK, shape[axis])
    blocks = _Blocks(tensors, axis, size, combiner, keys)
    within = blocks.fold(shape[axis], lambda index: divided(index, size))
    if not (earlier := (shape[axis] - 1) // size):
        return within

    def ends(point: Point) -> Terms:
        return each_at(keys, along(point, axis, point[axis] * size + (size - 1)))

    totals = blocks.fold(earlier, lambda index: (index, number(size - 1)))
    last_keys = pointwise(along(shape_of(keys[0]), axis, earlier), ends) if keys else []
    carried = [_delayed(x, axis) for x in _scan(totals, axis, combiner, last_keys)]
    carried_keys = [_delayed(x, axis) for x in last_keys]

    def total(point: Point) -> Terms:
        block, own = along(point, axis, divided(point[axis], size)[0]), each_at(within, point)
        continues = block[axis].compare("ne", 0)
        for key, before in zip(keys, carried_keys, strict=True):
            continues &= at(key, point).compare("eq", at(before, block))
        return choose(continues, combiner.combine(each_at(carried, block), own), own)

    return pointwise(shape, total)


def _delayed(tensor: ir.Value, axis: int) -> ir.Value:
    shape = shape_of(tensor)
    return padded(tensor, along(shape, axis, shape[axis] + 1), along([0] * len(shape), axis, 1))


class _Blocks:
    def __init__(
        self, tensors: Tensors, axis: int, size: int, combiner: Combiner, keys: Tensors
    ) -> None:
        self._axis, self._size, self._combiner = axis, size, combiner
        self._tensors = padded_to_multiple(tensors, axis, size)
        self._keys = keys and padded_to_multiple(keys, axis, size)

    def fold(self, extent: int, prefix: Callable[[Term], tuple[Term, Term]]) -> Tensors:
        """For each of `extent` indices, the total of a block up to a place, as `prefix` says."""
        axis = self._axis

        def first(point: Point) -> Terms:
            return each_at(self._tensors, along(point, axis, prefix(point[axis])[0] * self._size))

        def step(point: Point, step: Term, so_far: Terms) -> Terms:
            block, last = prefix(point[axis])
            before = block * self._size + step
            elements = each_at(self._tensors, along(point, axis, before + 1))
            total = self._combiner.combine(so_far, elements)
            for key in self._keys:
                old, new = (at(key, along(point, axis, index)) for index in (before, before + 1))
                total = choose(old.compare("eq", new), total, elements)
            return choose(step.compare("slt", last), total, so_far)

        shape = along(shape_of(self._tensors[0]), axis, extent)
        return fold(shape, self._size - 1, first, step)
