"""Scatters, with the same result on every run however often a place is named.

The store itself is a layout.update. A CPU applies its rows one after another, if they replace what
is there or combine with it by one op. Otherwise no two rows may meet. So of the rows that go to one
place only the last is written, and it carries what all of them come to, in their order:

    few rows                   each row looks at all the others
    many, to replace           the rows' places are sorted, which shows the last of each
    many, to add or the like   if places are few, each is a masked reduction of all rows; else
                               the rows are sorted by place, and each run is scanned
    many, any other combiner   a loop, whose trip n applies the nth row of every place

Sorting a symbolic number of rows makes a GPU wait for the host, so more of them count as few.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.size import hint, is_at_least, is_symbolic
from ....dialects.layout import REPLACE, combiners_of
from ....dialects.support.elements import integer
from ....dialects.support.mlir import ir
from ....dialects.support.ops import shape_of
from ...arithmetic.scalar import Scalar, is_half
from .building import (
    Point,
    Tensors,
    Terms,
    along,
    at,
    choose,
    current_target,
    digits,
    each_at,
    fold,
    number,
    placed,
    pointwise,
    reduction,
    repeat,
    scattered,
)
from .orders import position_at, positions
from .scan import scan
from .scan_op import ScanOp, converted
from .sort import sort

_MOST_COMBINED_DIRECTLY = 16
_MOST_COMPARED_DIRECTLY = 1024
_SORT_STEPS, _SCAN_STEPS = 512, 32
"""Roughly what sorting takes for each row, and scanning for each element, in masked additions."""
_WORTH_WIDENING = 32
"""A base up to so many times the size of its piece is converted sooner than the rows are sorted."""
_NOWHERE = -1


def scatter(
    bases: Tensors,
    pieces: Tensors,
    places: Mapping[int, ir.Value],
    combiner: ScanOp | None,
    unique: bool = False,
) -> Tensors:
    """Writes each piece into its base, or with a combiner, combines it with what is there.

    A piece has its base's rank. On the axes in `places`, those tensors say where each element goes,
    and on the others it keeps its own coordinate. It lists its rows along the first of those axes,
    and has extent 1 on the rest. The places are indices of one shape, which is broadcast to the
    pieces'. What they send outside is dropped.
    """
    if 0 in shape_of(bases[0]) + shape_of(pieces[0]):
        return bases
    rows = _Rows(shape_of(bases[0]), {axis: places[axis] for axis in sorted(places)})
    if unique or rows.count == 1:
        return rows.apply(bases, pieces, combiner)
    if current_target().scatters_in_order and (done := _in_order(rows, bases, pieces, combiner)):
        return done
    if combiner is None:
        return rows.only(_are_last(rows)).apply(bases, pieces, None)
    is_short = is_symbolic(rows.count) and hint(rows.count) <= _MOST_COMPARED_DIRECTLY
    if is_short and combiner.op and hint(rows.room) <= hint(rows.count):
        return _reduced_by_place(rows, bases, pieces, combiner)
    if is_short or is_at_least(_MOST_COMBINED_DIRECTLY, rows.count):
        totals = _combined_directly(rows, bases, pieces, combiner)
        return rows.only(_are_last(rows)).apply(bases, totals, None)
    window = hint(prod(shape_of(pieces[0]))) // max(hint(prod(rows.shape)), 1)
    if combiner.op and hint(rows.room) * window <= _SORT_STEPS + _SCAN_STEPS * window:
        return _reduced_by_place(rows, bases, pieces, combiner)
    keys, order = rows.sorted_keys()
    moved = rows.taken([*rows.places.values()], order)
    ordered = replace(rows, places=dict(zip(rows.places, moved, strict=True)))
    pieces = rows.taken(pieces, order)
    if not combiner.op:
        return _in_rounds(ordered, keys, bases, pieces, combiner)
    totals = scan(combiner.accumulating_in(pieces), rows.axis, combiner, keys)
    return ordered.only(_end_runs(keys, rows.axis)).apply(bases, totals, combiner)


@dataclass(frozen=True)
class _Rows:
    """Where the rows of a piece go, in a base of the shape `into`."""

    into: Shape
    places: dict[int, ir.Value]

    @property
    def axis(self) -> int:
        return min(self.places)

    @property
    def shape(self) -> Shape:
        return shape_of(self.places[self.axis])

    @property
    def count(self) -> int:
        return self.shape[self.axis]

    @property
    def room(self) -> int:
        """The number of places that a row could go to."""
        return prod(self.into[axis] for axis in self.places)

    def target(self, point: Point) -> Point:
        return [at(self.places[n], point) if n in self.places else x for n, x in enumerate(point)]

    def keys(self) -> ir.Value:
        """Equal for the rows that go to one place, and for all that are dropped."""

        def key(point: Point) -> Terms:
            place, is_outside = number(0), number(0, integer(1))
            for axis, places in self.places.items():
                place = place * self.into[axis] + at(places, point)
                is_outside |= at(places, point).compare("uge", self.into[axis])
            return [place.where(is_outside, _NOWHERE)]

        return pointwise(self.shape, key)[0]

    def sorted_keys(self) -> Tensors:
        """With the row that each came from."""
        unsorted = self.keys(), positions(self.shape, self.axis)
        return sort(unsorted, self.axis, lambda a, b: a[0].compare("slt", b[0]))

    def taken(self, tensors: Tensors, order: ir.Value) -> Tensors:
        return pointwise(
            shape_of(tensors[0]),
            lambda point: each_at(tensors, along(point, self.axis, position_at(order, point))),
        )

    def only(self, kept: ir.Value) -> "_Rows":
        """The other rows are sent outside."""

        def place(point: Point) -> Terms:
            return [number(_NOWHERE).where(at(kept, point), at(self.places[self.axis], point))]

        return replace(self, places=self.places | {self.axis: pointwise(self.shape, place)[0]})

    def apply(self, bases: Tensors, pieces: Tensors, combiner: ScanOp | None) -> Tensors:
        """No two rows may meet. The pieces may be wider floats than their bases."""

        def combined(point: Point) -> Terms:
            new = each_at(pieces, point)
            if combiner is None:
                return new
            return combiner.combine(_like(new, each_at(bases, self.target(point))), new)

        totals = pointwise(shape_of(pieces[0]), combined)
        return [
            scattered(base, converted(total, base.type.element_type), self.places)
            for base, total in zip(bases, totals, strict=True)
        ]


def _like(models: Terms, terms: Terms) -> Terms:
    """The terms, in the models' widths."""
    return [term.to_float(model.element) for model, term in zip(models, terms, strict=True)]


def _in_order(rows: _Rows, bases: Tensors, pieces: Tensors, combiner: ScanOp | None) -> Tensors:
    """Nothing, unless an update can combine in this way. 16-bit floats do so in an f32 copy."""
    name, element = combiner.op if combiner else REPLACE, bases[0].type.element_type
    if name in combiners_of(element):
        return [
            scattered(*pair, rows.places, combine=name) for pair in zip(bases, pieces, strict=True)
        ]
    is_dense = hint(prod(rows.into)) <= _WORTH_WIDENING * hint(prod(shape_of(pieces[0])))
    if not (name and is_half(element) and is_dense):
        return []
    base, piece = (converted(tensors[0], ir.F32Type.get()) for tensors in (bases, pieces))
    return [converted(scattered(base, piece, rows.places, combine=name), element)]


def _are_last(rows: _Rows) -> ir.Value:
    """For each row, whether no later one goes to its place."""
    if hint(rows.count) > _MOST_COMPARED_DIRECTLY:
        keys, order = rows.sorted_keys()
        ends = _end_runs(keys, rows.axis)
        [back] = pointwise(rows.shape, lambda point: [position_at(order, point)])
        [blank] = pointwise(rows.shape, lambda _: [number(0, integer(1))])
        return _Rows(rows.shape, {rows.axis: back}).apply([blank], [ends], None)[0]
    keys = rows.keys()

    def step(point: Point, row: Scalar, so_far: Terms) -> Terms:
        differs = at(keys, along(point, rows.axis, row)).compare("ne", at(keys, point))
        return [so_far[0] & (differs | row.compare("sle", point[rows.axis]))]

    return fold(rows.shape, rows.count, lambda _: [number(1, integer(1))], step)[0]


def _end_runs(keys: ir.Value, axis: int) -> ir.Value:
    count = shape_of(keys)[axis]

    def ends(point: Point) -> Terms:
        following = at(keys, along(point, axis, (point[axis] + 1).apply("arith.remui", count)))
        return [following.compare("ne", at(keys, point)) | point[axis].compare("eq", count - 1)]

    return pointwise(shape_of(keys), ends)[0]


def _combined_directly(rows: _Rows, bases: Tensors, pieces: Tensors, combiner: ScanOp) -> Tensors:
    keys, pieces = rows.keys(), combiner.accumulating_in(pieces)

    def first(point: Point) -> Terms:
        return _like(each_at(pieces, point), each_at(bases, rows.target(point)))

    def step(point: Point, row: Scalar, so_far: Terms) -> Terms:
        other = along(point, rows.axis, row)
        meets = at(keys, other).compare("eq", at(keys, point))
        return choose(meets, combiner.combine(so_far, each_at(pieces, other)), so_far)

    def unrolled(point: Point) -> Terms:
        so_far = first(point)
        for row in range(rows.count):
            so_far = step(point, number(row), so_far)
        return so_far

    shape = shape_of(pieces[0])
    if is_symbolic(rows.count):
        return fold(shape, rows.count, first, step)
    return pointwise(shape, unrolled)


def _reduced_by_place(rows: _Rows, bases: Tensors, pieces: Tensors, combiner: ScanOp) -> Tensors:
    pieces, window = combiner.accumulating_in(pieces), shape_of(pieces[0])
    shape = tuple(n if axis in rows.places else window[axis] for axis, n in enumerate(rows.into))

    def masked(point: Point, row: Scalar) -> Terms:
        there, goes_here = along(point, rows.axis, row), number(1, integer(1))
        for axis, places in rows.places.items():
            goes_here &= at(places, there).compare("eq", point[axis])
        return choose(goes_here, each_at(pieces, there), combiner.neutral(pieces))

    totals = reduction(
        shape, rows.count, masked, lambda: combiner.neutral(pieces), combiner.combine
    )

    def combined(point: Point) -> Terms:
        new = each_at(totals, point)
        return combiner.combine(_like(new, each_at(bases, point)), new)

    [piece] = pointwise(shape, combined)
    return [placed(converted(piece, bases[0].type.element_type), bases[0])]


def _in_rounds(
    rows: _Rows, keys: ir.Value, bases: Tensors, pieces: Tensors, combiner: ScanOp
) -> Tensors:
    ones = pointwise(rows.shape, lambda _: [number(1)])
    [ranks] = scan(ones, rows.axis, ScanOp.of("addi"), keys)

    def longest(_: Point, place: Scalar, so_far: Terms) -> Terms:
        point = digits(place, rows.shape)
        rank = at(ranks, point).where(at(keys, point).compare("eq", _NOWHERE), 0)
        return [so_far[0].apply("arith.maxsi", rank)]

    def one_round(trip: Scalar, state: Tensors) -> Tensors:
        [due] = pointwise(rows.shape, lambda point: [at(ranks, point).compare("eq", trip + 1)])
        return rows.only(due).apply(state, pieces, combiner)

    [rounds] = fold((), prod(rows.shape), lambda _: [number(0)], longest)
    return repeat(at(rounds, ()), bases, one_round)
