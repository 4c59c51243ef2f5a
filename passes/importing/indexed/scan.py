"""Running totals along an axis, in work that is proportional to its length.

The axis is cut into blocks. The blocks' totals are scanned in the same way, and each element then
folds the part of its own block that leads up to it, and adds what the earlier blocks came to:

    1 2 3 4 | 5 6 7 8 | 9        totals 10 26, scanned 10 36
    1 3 6 10 | 10+5 10+11 10+18 10+26 | 36+9

The combiner must be associative. If it also commutes and has an identity, these are all reductions
of masked elements, which threads can share; otherwise each is a fold in order.

A symbolic length cannot say how many levels it needs. It gets enough for its hint, and at least so
many that the last, where each total folds all those before it, is cheap up to ten million elements.
"""

from functools import partial
from math import prod

from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.size import hint, is_at_least, is_symbolic, largest
from ....dialects.support.mlir import ir
from ....dialects.support.ops import shape_of
from ...arithmetic.scalar import Scalar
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
    reduction,
)
from .scan_op import ScanOp, converted

_BLOCK, _SMALL_BLOCK = 16, 4
_HEAVY = 1 << 20
"""A block's size is also the work for each element. With more than this, in wide rows that keep
any block on grain, that counts for more than the launches of another level."""
_LEAST_COVERED = 1024
"""How many elements of a symbolic axis each total of the last level stands for, at least."""
MOST_IN_ORDER = 1024
"""So few elements are summed as a plain loop would. Threads could gain nothing by sharing them."""


def scan(
    tensors: Tensors, axis: int, combiner: ScanOp, keys: ir.Value | None = None
) -> list[ir.Value]:
    """With `keys`, each run of equal ones is scanned by itself. They may be broadcast, and
    need a combiner that `can_reorder`.
    """
    if 0 in shape_of(tensors[0]):
        return list(tensors)
    totals = _scan(combiner.accumulating_in(tensors), axis, combiner, [keys] if keys else [])
    return [converted(x, like.type.element_type) for x, like in zip(totals, tensors, strict=True)]


def _scan(
    tensors: Tensors, axis: int, combiner: ScanOp, keys: Tensors, covered: int = 1
) -> Tensors:
    """Each element is the total of `covered` of the first level's."""
    shape = shape_of(tensors[0])
    if shape[axis] == 1:
        return tensors
    is_heavy = hint(prod(shape[axis + 1 :])) >= _BLOCK and hint(prod(shape)) > _HEAVY
    size = _SMALL_BLOCK if is_heavy else _BLOCK
    if not is_symbolic(extent := shape[axis]):
        size = min(size, extent)
    elif is_at_least(size, extent) or (covered >= _LEAST_COVERED and hint(extent) <= size):
        return _prefixes(tensors, axis, combiner, keys, shape)
    elif covered >= _BLOCK:  # So few totals can afford longer blocks, which spare a level.
        size *= _SMALL_BLOCK
        if is_at_least(size, extent):
            return _prefixes(tensors, axis, combiner, keys, shape)
    tensors, keys = (_in_blocks(group, axis, size) for group in (tensors, keys))
    blocked = shape_of(tensors[0])
    totals = _prefixes(tensors, axis + 1, combiner, keys, blocked)
    if blocked[axis] != 1:
        totals = _with_earlier_blocks(totals, tensors, axis, combiner, keys, covered * size)
    return pointwise(shape, lambda p: each_at(totals, _spliced(p, axis, *divided(p[axis], size))))


def _in_blocks(tensors: Tensors, axis: int, size: int) -> Tensors:
    """The axis becomes two: the block, and the place in it."""
    if not tensors:
        return []
    whole = padded_to_multiple(tensors, axis, size)
    shape = shape_of(whole[0])

    def element(point: Point) -> Terms:
        place = point[axis] * size + point[axis + 1]
        return each_at(whole, (*point[:axis], place, *point[axis + 2 :]))

    return pointwise((*shape[:axis], shape[axis] // size, size, *shape[axis + 1 :]), element)


def _spliced(point: Point, axis: int, block: Scalar, place: Scalar) -> Point:
    return *point[:axis], block, place, *point[axis + 1 :]


def _with_earlier_blocks(
    within: Tensors, tensors: Tensors, axis: int, combiner: ScanOp, keys: Tensors, covered: int
) -> Tensors:
    """Combines each total within a block with what the blocks before it come to."""
    blocked = shape_of(tensors[0])

    def of_whole_blocks(tensor: ir.Value) -> Shape:
        return along(along(shape_of(tensor), axis, largest(blocked[axis] - 1, 0)), axis + 1, 1)

    def last(point: Point) -> Terms:
        return each_at(keys, along(point, axis + 1, number(blocked[axis + 1] - 1)))

    totals = _prefixes(tensors, axis + 1, combiner, keys, of_whole_blocks(tensors[0]))
    last_keys = pointwise(of_whole_blocks(keys[0]), last) if keys else []
    carried = [_delayed(x, axis) for x in _scan(totals, axis, combiner, last_keys, covered)]
    carried_keys = [_delayed(x, axis) for x in last_keys]

    def total(point: Point) -> Terms:
        continues, own = point[axis].compare("ne", 0), each_at(within, point)
        for key, before in zip(keys, carried_keys, strict=True):
            continues &= at(key, point).compare("eq", at(before, point))
        return choose(continues, combiner.combine(each_at(carried, point), own), own)

    return pointwise(blocked, total)


def _delayed(tensor: ir.Value, axis: int) -> ir.Value:
    shape = shape_of(tensor)
    return padded(tensor, along(shape, axis, shape[axis] + 1), along([0] * len(shape), axis, 1))


def _prefixes(
    tensors: Tensors, axis: int, combiner: ScanOp, keys: Tensors, shape: Shape
) -> Tensors:
    """The total up to each place along the axis; or up to the last, if the shape has only one."""
    size = shape_of(tensors[0])[axis]

    def end(point: Point) -> Point:
        return along(point, axis, point[axis] + (size - shape[axis]))

    def masked(point: Point, step: Scalar) -> Terms:
        there, counts = along(point, axis, step), step.compare("sle", end(point)[axis])
        for key in keys:
            counts &= at(key, there).compare("eq", at(key, end(point)))
        elements = each_at(tensors, there)
        return choose(counts, elements, neutral()) if keys or shape[axis] != 1 else elements

    def in_order(point: Point, step: Scalar, so_far: Terms) -> Terms:
        total = combiner.combine(so_far, each_at(tensors, along(point, axis, step + 1)))
        return choose(step.compare("slt", end(point)[axis]), total, so_far)

    neutral = partial(combiner.neutral, tensors)
    if keys or (combiner.can_reorder and hint(prod(shape_of(tensors[0]))) > MOST_IN_ORDER):
        return reduction(shape, size, masked, neutral, combiner.combine)
    steps = largest(size - 1, 0)
    return fold(shape, steps, lambda p: each_at(tensors, along(p, axis, number(0))), in_order)
