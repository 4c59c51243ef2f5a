"""Stable sorting along an axis: a merge sort in which every element is found by a gather.

Short runs are sorted by counting, for each element, those that go before it. Then a loop doubles
the runs. Each trip has two steps. The first takes a chunk of 16 places at a time: a binary search
finds how far into both runs the merge is when it gets there, and the next 16 choices are noted as
bits. In the second, each place counts the bits below its own, which tells where its element is.

    left 1 4 6   right 2 3 9     choices L R R L L R     place 3 follows 2 Rs: it is left[3 - 2]

That is n log n comparisons, and a body that is compiled once. Where only the first few elements
are wanted, only the groups whose best elements come first are sorted; and a very few are found
by a reduction each. Along a symbolic axis there are no groups, and a call counts the trips.

A CPU has a cheap scatter, and its launches cost next to nothing. So it sorts longer runs by
counting, and takes smaller groups, in as many levels as it needs to count at each. Where many are
wanted, and the order is that of one key, it selects them by that key's bits.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import isqrt

from ....dialects.algebra.size import (
    Size,
    ceil_div,
    hint,
    is_at_least,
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
    repeat,
    scattered,
)
from .radix_select import least_places

Precedes = Callable[[Terms, Terms], Scalar]
"""Whether the first elements, one of each tensor, must go before the second."""
Key = Callable[[Scalar], Scalar]
"""From an element of the first tensor to a signed integer, if those alone decide the order."""

_CHUNK = 16
_LONGEST_COUNTED = 64
"""A row up to this long is one run. That is more comparisons, but fewer launches."""
_LONGEST_RANKED = 256
"""The same on a CPU, where merging a longer row is the faster."""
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
    if not is_symbolic(extent := shape[axis]):
        if _CHUNK < extent <= _LONGEST_RANKED and current_target().sorts_by_rank:
            return _by_rank([*tensors, positions(shape, axis)], axis, _stably(precedes))[:-1]
        if extent <= _LONGEST_COUNTED:
            return _sorted_runs(tensors, axis, precedes, extent)
    runs = _sorted_runs(tensors, axis, precedes, _CHUNK)
    trips = _bit_length(largest(extent - 1, 0) // _CHUNK)
    return repeat(trips, runs, partial(_merged, axis=axis, precedes=precedes))


def _bit_length(size: Size) -> Scalar:
    if not is_symbolic(size):
        return number(size.bit_length())
    bits = number(64, integer(64)) - number(size, integer(64)).apply("math.ctlz")
    return bits.apply("arith.index_cast", to=ir.IndexType.get())


def interleaved(left: Terms, right: Terms) -> Terms:
    """The order in which a comparator's region takes them."""
    return [term for pair in zip(left, right, strict=True) for term in pair]


def with_nans_largest(precedes: Precedes) -> Precedes:
    """A bare < or > on the first tensor's floats is no order, and could lose elements."""

    def ordered(left: Terms, right: Terms) -> Scalar:
        nans = [side[0].compare("uno", side[0]) for side in (left, right)]
        sides = (
            [key.where(nans[0] | nans[1], key.constant(0).where(nan, 1)), *rest]
            for (key, *rest), nan in zip((left, right), nans, strict=True)
        )
        return precedes(*sides)

    return ordered


def positions(shape: tuple[int, ...], axis: int) -> ir.Value:
    """Each element's place along the axis, in a form that `position_at` reads."""
    return pointwise(shape, lambda point: [_position(point[axis], shape[axis])])[0]


def position_at(tensor: ir.Value, point: Point) -> Scalar:
    return at(tensor, point).apply("arith.index_cast", to=ir.IndexType.get())


def _position(place: Scalar, extent: int) -> Scalar:
    return place.apply(
        "arith.index_cast", to=integer(32 if is_at_least((1 << 30) - 1, extent) else 64)
    )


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


def _by_rank(tensors: Tensors, axis: int, precedes: Precedes) -> Tensors:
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
    has_levels = first <= _LONGEST_RANKED and _small_group(extent, first)
    if are_many and has_levels and current_target().sorts_by_rank:
        return _by_levels(tensors, axis, precedes, first, [extent])[:-1]
    if first <= min(_MOST_ONE_BY_ONE, extent // 4):
        return _one_by_one(tensors, axis, precedes, first)
    if extent > _LONGEST_COUNTED and (group := min(isqrt(extent // first), _GROUPS[-1])) in _GROUPS:
        return _from_best_groups(tensors, axis, precedes, first, group)
    return []


def _small_group(length: int, first: int) -> int:
    """A size of which `first` groups can be sorted by rank, or 0 if none is of any use."""
    longest = max(_LONGEST_RANKED, _SMALL_GROUPS[0] * first)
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
    shape, is_before = shape_of(tensors[0]), _by_position_too(precedes, lengths[0])
    if not (size := _small_group(shape[axis], first)):
        return _by_rank(tensors, axis, is_before)
    groups, whole = -(-shape[axis] // size), padded_to_multiple(tensors, axis, size)

    def member(point: Point, step: Scalar) -> Terms:
        place = step * groups + point[axis]
        terms, here = each_at(whole, along(point, axis, place)), _position(place, lengths[0])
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

    return _by_rank(pointwise(along(shape, axis, first * size), candidate), axis, is_before)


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
        return [*each_at(tensors, along(point, axis, place)), _position(place, shape[axis])]

    candidates = pointwise(along(shape, axis, first * group), candidate)
    return sort(candidates, axis, _by_position_too(precedes, shape[axis]))[:-1]


def _best_of_groups(
    tensors: Tensors, axis: int, precedes: Precedes, group: int, after: Tensors = ()
) -> Tensors:
    """Each group's first element, or its first `after` another, and then its position."""
    extent, whole = shape_of(tensors[0])[axis], padded_to_multiple(tensors, axis, group)
    is_before = _by_position_too(precedes, extent)

    def element(point: Point, step: Scalar) -> Terms:
        place = point[axis] * group + step
        values, position = each_at(whole, along(point, axis, place)), _position(place, extent)
        if after:
            is_left = is_before(each_at(after, point), [*values, position])
            position = position.where(negated(is_left), extent)
        return [*values, position]

    def nothing() -> Terms:
        return [
            *(number(0, x.type.element_type) for x in tensors),
            _position(number(extent), extent),
        ]

    shape = along(shape_of(tensors[0]), axis, ceil_div(extent, group))
    return reduction(shape, group, element, nothing, lambda a, b: choose(is_before(b, a), b, a))


def _by_position_too(precedes: Precedes, extent: int) -> Precedes:
    """As `_stably`, and an element whose position is past the end goes before none."""

    def is_before(left: Terms, right: Terms) -> Scalar:
        wins = _stably(precedes)(left, right)
        return left[-1].compare("slt", extent) & (wins | right[-1].compare("sge", extent))

    return is_before


def _stably(precedes: Precedes) -> Precedes:
    """For elements that end with their position, which breaks ties."""

    def is_before(left: Terms, right: Terms) -> Scalar:
        (*a, i), (*b, j) = left, right
        ahead, behind = precedes(a, b), precedes(b, a)
        return ahead.where(ahead.compare("eq", behind), i.compare("slt", j))

    return is_before
