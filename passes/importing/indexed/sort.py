"""Stable sorting along an axis, of no more elements than will be read.

Where only the first few are wanted, only the groups whose best elements come first are sorted; and
a very few are found by a reduction each. Along a symbolic axis there are no groups.

A CPU has a cheap scatter, and its launches cost next to nothing. So it takes smaller groups, in as
many levels as it needs to count at each. Where many are wanted, and the order is that of one key,
it selects them by that key's bits.
"""

from collections.abc import Sequence
from math import isqrt

from ....dialects.algebra.size import (
    Size,
    ceil_div,
    hint,
    is_at_least,
    is_symbolic,
)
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
    concatenated,
    current_target,
    divided,
    each_at,
    fold,
    negated,
    number,
    padded,
    padded_to_multiple,
    pointwise,
    reduction,
)
from .merge_sort import LONGEST_COUNTED, LONGEST_RANKED, by_rank, merge_sort
from .orders import Key, Precedes, as_position, by_position_too, position_at
from .radix_select import least_places

_MOST_ONE_BY_ONE, _MOST_BY_LEVELS = 8, 64
_GROUPS, _SMALL_GROUPS = range(8, 65), range(3, 17)
_WORTH_LEVELS = 1 << 14
"""If finding them one by one would look at more elements, a CPU is faster by levels."""


def sort(
    tensors: Tensors, axis: int, precedes: Precedes, first: int = 0, key: Key | None = None
) -> Tensors:
    """If only the `first` few along the axis will be read, the others may be anything."""
    shape = shape_of(tensors[0])
    if shape[axis] == 1 or 0 in shape:
        return tensors
    if key and _gains_by_keys(shape[axis], first):
        return [padded(tensor, shape) for tensor in _least(tensors, axis, key, first)]
    if first and (few := _first_few(tensors, axis, precedes, first)):
        return [padded(tensor, shape) for tensor in few]
    return merge_sort(tensors, axis, precedes)


def _gains_by_keys(extent: Size, first: int) -> bool:
    fewest = _MOST_ONE_BY_ONE if is_symbolic(extent) else _MOST_BY_LEVELS
    are_some = first > fewest and is_at_least(extent, first) and 3 * first <= 2 * hint(extent)
    return are_some and current_target().sorts_by_rank


def _least(tensors: Tensors, axis: int, key: Key, first: int) -> Tensors:
    def gathered(sources: Tensors, places: ir.Value) -> Tensors:
        return pointwise(
            shape_of(places), lambda p: each_at(sources, along(p, axis, at(places, p)))
        )

    [keys] = pointwise(shape_of(tensors[0]), lambda point: [key(at(tensors[0], point))])
    places = least_places(keys, axis, first)
    chosen = [*gathered([keys], places), places]
    return gathered(tensors, sort(chosen, axis, lambda a, b: a[0].compare("slt", b[0]))[1])


def _first_few(tensors: Tensors, axis: int, precedes: Precedes, first: int) -> Tensors:
    """Tensors that start with them; or none, if sorting it all is as good."""
    if is_symbolic(extent := shape_of(tensors[0])[axis]):
        are_few = first <= _MOST_ONE_BY_ONE and is_at_least(extent, first)
        return _one_by_one(tensors, axis, precedes, first) if are_few else []
    are_many = first > (1 if first * extent > _WORTH_LEVELS else _MOST_ONE_BY_ONE)
    has_levels = first <= LONGEST_RANKED and _small_group(extent, first)
    if are_many and has_levels and current_target().sorts_by_rank:
        return _by_levels(tensors, axis, precedes, first, [extent])[:-1]
    if first <= min(_MOST_ONE_BY_ONE, extent // 4):
        return _one_by_one(tensors, axis, precedes, first)
    if extent > LONGEST_COUNTED and (group := min(isqrt(extent // first), _GROUPS[-1])) in _GROUPS:
        return _from_best_groups(tensors, axis, precedes, first, group)
    return []


def _small_group(length: int, first: int) -> int:
    """A size of which `first` groups can be sorted by rank, or 0 if none is of any use."""
    longest = max(LONGEST_RANKED, _SMALL_GROUPS[0] * first)
    wanted = max(isqrt(length // first), _SMALL_GROUPS[0] * (length > longest))
    group = min(wanted, longest // first, _SMALL_GROUPS[-1])
    return group if group in _SMALL_GROUPS else 0


def _by_levels(
    tensors: Tensors, axis: int, precedes: Precedes, first: int, lengths: Sequence[int]
) -> Tensors:
    """As `_from_best_groups`, but elements are dealt out in turn, so groups are vectors' lanes.

    `lengths` has that of the row, and of each level of best elements down to this one. The results,
    and the tensors of any level below the row, end with the elements' positions in the row.
    """
    shape, is_before = shape_of(tensors[0]), by_position_too(precedes, lengths[0])
    if not (size := _small_group(shape[axis], first)):
        return by_rank(tensors, axis, is_before)
    groups, whole = -(-shape[axis] // size), padded_to_multiple(tensors, axis, size)

    def member(point: Point, step: Scalar) -> Terms:
        place = step * groups + point[axis]
        terms, here = each_at(whole, along(point, axis, place)), as_position(place, lengths[0])
        if len(lengths) == 1:
            return [*terms, here]
        return [*terms[:-1], terms[-1].where(here.compare("sge", shape[axis]), lengths[0])]

    def better(point: Point, step: Scalar, best: Terms) -> Terms:
        new = member(point, step + 1)
        return choose(is_before(new, best), new, best)

    bests = fold(along(shape, axis, groups), size - 1, lambda p: member(p, number(0)), better)
    chosen = _by_levels(bests, axis, precedes, first, [*lengths, groups])[-1]

    def candidate(point: Point) -> Terms:
        rank, step = divided(point[axis], size)
        group = position_at(chosen, along(point, axis, rank))
        for length in (*lengths[1:], groups):
            _, group = divided(group, length)
        return member(along(point, axis, group), step)

    return by_rank(pointwise(along(shape, axis, first * size), candidate), axis, is_before)


def _one_by_one(tensors: Tensors, axis: int, precedes: Precedes, first: int) -> Tensors:
    """Each is the best of those that come after the one before."""
    extent, found = shape_of(tensors[0])[axis], list[Tensors]()
    for _ in range(first):
        found.append(_best_of_groups(tensors, axis, precedes, extent, found[-1] if found else ()))
    return [concatenated(pieces, axis) for pieces in zip(*found, strict=True)][:-1]


def _from_best_groups(
    tensors: Tensors, axis: int, precedes: Precedes, first: int, group: int
) -> Tensors:
    """The first k elements lie in the k groups whose best elements come first."""
    shape = shape_of(tensors[0])
    bests = _best_of_groups(tensors, axis, precedes, group)
    chosen = sort(bests, axis, lambda a, b: precedes(a[:-1], b[:-1]), first)[-1]

    def candidate(point: Point) -> Terms:
        rank, within = divided(point[axis], group)
        leader = position_at(chosen, along(point, axis, rank))
        place = divided(leader, group)[0] * group + within
        return [*each_at(tensors, along(point, axis, place)), as_position(place, shape[axis])]

    candidates = pointwise(along(shape, axis, first * group), candidate)
    return sort(candidates, axis, by_position_too(precedes, shape[axis]))[:-1]


def _best_of_groups(
    tensors: Tensors, axis: int, precedes: Precedes, group: int, after: Tensors = ()
) -> Tensors:
    """Each group's first element, or its first `after` another, and then its position."""
    extent, whole = shape_of(tensors[0])[axis], padded_to_multiple(tensors, axis, group)
    is_before = by_position_too(precedes, extent)

    def element(point: Point, step: Scalar) -> Terms:
        place = point[axis] * group + step
        values, position = each_at(whole, along(point, axis, place)), as_position(place, extent)
        if after:
            is_left = is_before(each_at(after, point), [*values, position])
            position = position.where(negated(is_left), extent)
        return [*values, position]

    def nothing() -> Terms:
        return [
            *(number(0, x.type.element_type) for x in tensors),
            as_position(number(extent), extent),
        ]

    shape = along(shape_of(tensors[0]), axis, ceil_div(extent, group))
    return reduction(shape, group, element, nothing, lambda a, b: choose(is_before(b, a), b, a))
