"""Stable sorting along an axis: a merge sort in which every element is found by a gather.

Short runs are sorted by counting, for each element, those that go before it. Then a loop doubles
the runs. Each trip has two steps. The first takes a chunk of 16 places at a time: a binary search
finds how far into both runs the merge is when it gets there, and the next 16 choices are noted as
bits. In the second, each place counts the bits below its own, which tells where its element is.

    left 1 4 6   right 2 3 9     choices L R R L L R     place 3 follows 2 Rs: it is left[3 - 2]

That is n log n comparisons, and a body that is compiled once. Along a symbolic axis a call counts
the trips. A CPU has a cheap scatter, and its launches cost next to nothing, so it counts in longer
runs.
"""

from functools import partial

from ....dialects.algebra.size import (
    Size,
    ceil_div,
    is_symbolic,
    largest,
    limits,
)
from ....dialects.layout import REPLACE
from ....dialects.support.elements import integer
from ....dialects.support.limits import MAX_TENSOR_BYTES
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
    current_target,
    divided,
    each_at,
    fold,
    negated,
    number,
    padded_to_multiple,
    pointwise,
    repeat,
    scattered,
)
from .orders import Precedes, position_at, positions, stably

_CHUNK = 16
LONGEST_COUNTED = 64
"""A row up to this long is one run. That is more comparisons, but fewer launches."""
LONGEST_RANKED = 256
"""The same on a CPU, where merging a longer row is the faster."""


def merge_sort(tensors: Tensors, axis: int, precedes: Precedes) -> Tensors:
    shape = shape_of(tensors[0])
    if not is_symbolic(extent := shape[axis]):
        if _CHUNK < extent <= LONGEST_RANKED and current_target().sorts_by_rank:
            return by_rank([*tensors, positions(shape, axis)], axis, stably(precedes))[:-1]
        if extent <= LONGEST_COUNTED:
            return _sorted_runs(tensors, axis, precedes, extent)
    runs = _sorted_runs(tensors, axis, precedes, _CHUNK)
    trips = _bit_length(largest(extent - 1, 0) // _CHUNK)
    return repeat(trips, runs, partial(_merged, axis=axis, precedes=precedes))


def _bit_length(size: Size) -> Scalar:
    if not is_symbolic(size):
        return number(size.bit_length())
    bits = number(64, integer(64)) - number(size, integer(64)).apply("math.ctlz")
    return bits.apply("arith.index_cast", to=ir.IndexType.get())


def _sorted_runs(tensors: Tensors, axis: int, precedes: Precedes, run: int) -> Tensors:
    shape, whole = shape_of(tensors[0]), padded_to_multiple(tensors, axis, run)

    def in_run(point: Point, place: Scalar) -> Point:
        return along(point, axis, divided(point[axis], run)[0] * run + place)

    def zero(_: Point) -> Terms:
        return [number(0, integer(32))]

    def count(point: Point, step: Scalar, so_far: Terms) -> Terms:
        there, here = in_run(point, step), point[axis]
        own, other = each_at(whole, point), each_at(whole, there)
        is_real = here.compare("slt", shape[axis]) & there[axis].compare("slt", shape[axis])
        stays = there[axis].compare("slt", here) & negated(precedes(own, other) & is_real)
        overtakes = there[axis].compare("sgt", here) & precedes(other, own) & is_real
        return [so_far[0] + (stays | overtakes).apply("arith.extui", to=integer(32))]

    [ranks] = fold(shape_of(whole[0]), run, zero, count)

    def find(point: Point, step: Scalar, so_far: Terms) -> Terms:
        misses = position_at(ranks, in_run(point, step)).compare("ne", divided(point[axis], run)[1])
        return [so_far[0] + step.apply("arith.index_cast", to=integer(32)).where(misses, 0)]

    [sources] = fold(shape, run, zero, find)
    return pointwise(shape, lambda p: each_at(tensors, in_run(p, position_at(sources, p))))


def by_rank(tensors: Tensors, axis: int, precedes: Precedes) -> Tensors:
    """Each element counts those that go before it, and is sent there. Of a tie, one is lost."""
    shape = shape_of(tensors[0])

    def zero(_: Point) -> Terms:
        return [number(0, integer(32))]

    def count(point: Point, step: Scalar, so_far: Terms) -> Terms:
        own, other = each_at(tensors, point), each_at(tensors, along(point, axis, step))
        return [so_far[0] + precedes(other, own).apply("arith.extui", to=integer(32))]

    [ranks] = fold(shape, shape[axis], zero, count)
    places = {axis: pointwise(shape, lambda point: [position_at(ranks, point)])[0]}
    sources = scattered(pointwise(shape, zero)[0], positions(shape, axis), places, combine=REPLACE)
    return pointwise(shape, lambda p: each_at(tensors, along(p, axis, position_at(sources, p))))


def _merged(trip: Scalar, tensors: Tensors, axis: int, precedes: Precedes) -> Tensors:
    shape = shape_of(tensors[0])
    run, extent = number(_CHUNK).apply("arith.shli", trip), shape[axis]
    longest = min(limits(extent)[1], MAX_TENSOR_BYTES)

    def pair(place: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        """Where the two runs start that are merged there, and where they end."""
        left = place & (number(0) - run * 2)
        right = (left + run).apply("arith.minsi", extent)
        return left, right, (right + run).apply("arith.minsi", extent)

    def plan(point: Point) -> Terms:
        def right_goes_first(i: Scalar, j: Scalar) -> Scalar:
            return precedes(*(each_at(tensors, along(point, axis, index)) for index in (j, i)))

        start = point[axis] * _CHUNK
        left, right, end = pair(start)
        # With the left run at i, the right one is at both - i.
        both = start + right
        i, most = (both - end).apply("arith.maxsi", left), start.apply("arith.minsi", right)
        for power in reversed(range((longest // 2).bit_length())):
            further = i + (1 << power)
            too_far = further.compare("sgt", most) | right_goes_first(further - 1, both - further)
            i = further.where(too_far, i)
        j, noted = both - i, i << _CHUNK
        for bit in range(_CHUNK):
            from_right = j.compare("slt", end) & (i.compare("sge", right) | right_goes_first(i, j))
            i, j = choose(from_right, [i, j + 1], [i + 1, j])
            noted = noted.where(from_right, noted | 1 << bit)
        return [noted]

    [plans] = pointwise(along(shape, axis, ceil_div(extent, _CHUNK)), plan)

    def element(point: Point) -> Terms:
        chunk, place = divided(point[axis], _CHUNK)
        noted, bit = at(plans, along(point, axis, chunk)), number(1).apply("arith.shli", place)
        _, right, _ = pair(chunk * _CHUNK)
        i = (noted >> _CHUNK) + place - (noted & (bit - 1)).apply("math.ctpop")
        source = i.where((noted & bit).compare("ne", 0), point[axis] + right - i)
        return each_at(tensors, along(point, axis, source))

    return pointwise(shape, element)
