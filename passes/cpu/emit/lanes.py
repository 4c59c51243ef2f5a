"""Evaluates terms at a box of points, in vectors.

The caller gives each of a stage's dimensions as an index of loop counters and lanes. With lanes of
8 along two dimensions, a copy is a transpose in registers. With no lanes, the code is scalar.
Every point must lie inside the stage's space.
"""

from collections.abc import Generator, Iterable, Mapping, Sequence
from functools import reduce

import numpy as np

from ....dialects.algebra.index import Dim, Index, Quotient
from ....dialects.algebra.size import is_at_least, limits
from ....dialects.layout import REPLACE
from ....dialects.panel import WORD
from ....dialects.support.elements import integer
from ....dialects.support.mlir import ir
from ...arithmetic.arith import INTEGER_PREDICATES
from ...emit.builder import unsigned_division
from ...kernel_ir.stage import Store, size_of
from ...kernel_ir.terms import (
    Apply,
    Coordinate,
    Load,
    Substitution,
    Term,
    Test,
    simplest_condition,
    simplest_guards,
)
from ...support.recursion import Memoized
from .function import KernelFunction
from .shuffles import join, length_of
from .transfers import Transfer
from .vector_tile import (
    Box,
    VectorTile,
    coordinates,
    elementwise,
    gather,
    literal,
    positions,
    spread,
)

_SIGNED_AT_LEAST = INTEGER_PREDICATES.index("sge")


class Lanes:
    def __init__(
        self,
        function: KernelFunction,
        point: Substitution,
        box: Sequence[Dim],
        given: Mapping[Term, VectorTile | ir.Value] | None = None,
        assumed: Sequence[Index] = (),
    ) -> None:
        """`given` has the values of some terms: vector tiles, scalars, or vectors of the whole box.

        The `assumed` conditions, on the stage's dimensions, are known to hold all over the box.
        """
        self._guards, self._given = assumed, dict[Term, VectorTile]()
        self._assumed = {guard.variable_part: guard.constant for guard in assumed}
        self.function, self.point = function, point
        self.box = tuple(lane for lane in box if lane.extent > 1)
        self.tile_of = Memoized(self._evaluate)
        for term, value in (given or {}).items():
            if not isinstance(value, VectorTile):
                box = self.box if isinstance(value.type, ir.VectorType) else ()
                value = gather(function, [value], np.arange(size_of(box)), box)
            self.give(term, value)

    def give(self, term: Term, value: VectorTile) -> None:
        self.tile_of.known[term] = self._given[term] = value

    def value(self, term: Term) -> ir.Value:
        """One vector of the whole box, or a scalar if there are no lanes."""
        whole = spread(self.function, self.tile_of(term), self.box)
        return join(self.function.builder, whole.pieces)

    def store(self, store: Store) -> None:
        offsets = [self.tile_of(offset) for offset in store.offsets]
        address, value = store.address.substitute(self.point), self.tile_of(store.value)
        box = self._box(address.dims, *(offset.box for offset in offsets))
        transfer = Transfer(self.function, store.buffer, store.value.type, address, box, *offsets)
        transfer.store(value, store.order.combine if store.order else REPLACE)

    def _box(self, *dims: Iterable[Dim]) -> Box:
        used = set[Dim]().union(*dims)
        return tuple(lane for lane in self.box if lane in used)

    def _evaluate(self, term: Term) -> Generator[Term, VectorTile, VectorTile]:
        match term:
            case Apply(name="arith.select", operands=[Test() as test, first, second]):
                condition = self._condition(test)
                if condition.is_never_negative or condition.is_always_negative:
                    return (yield first if condition.is_never_negative else second)
                if self._is_fixed(condition, self.box):
                    if self._joins_columns(condition, term):
                        return self._joined(condition, first, second)
                    return self._merge(condition, (yield first), (yield second))
                if condition.dims.isdisjoint(self.box):
                    return self._pick((yield test), (yield first), (yield second))
        operands = []
        for operand in term.operands:
            operands.append((yield operand))
        match term:
            case Apply() if term.name == WORD:
                return self._word(operands, term.type)
            case Apply():
                return self._apply(term.name, operands, term.type, **dict(term.attributes))
            case Load():
                return self._load(term, operands)
            case Coordinate():
                index = self._index(term.index.substitute(self.point))
                return self._apply("arith.index_cast", [index], term.type)
        assert isinstance(term, Test), "a reduction's value must be given"
        return self._holds(self._condition(term))

    def _condition(self, test: Test) -> Index:
        if self._is_known(-1 - test.condition):
            return Index.of(-1)
        if self._is_known(test.condition):
            return Index.of(0)
        return simplest_condition(test.condition.substitute(self.point))

    def _is_known(self, condition: Index) -> bool:
        assumed = self._assumed.get(condition.variable_part)
        return assumed is not None and is_at_least(condition.constant, assumed)

    @staticmethod
    def _is_fixed(index: Index, lanes: Box) -> bool:
        """Whether each of these lanes has a value that is known now."""
        return index.dims <= set(lanes) and not index.sizes

    def _apply(
        self, name: str, operands: Sequence[VectorTile], element: ir.Type, /, **attributes: object
    ) -> VectorTile:
        box = self._box(*(operand.box for operand in operands))
        return elementwise(self.function, name, operands, box, element, **attributes)

    def _word(self, parts: Sequence[VectorTile], type: ir.Type) -> VectorTile:
        builder, width, shifted = self.function.builder, parts[0].element.width, []
        for number, part in enumerate(parts):
            bits = self._apply("arith.bitcast", [part], integer(width))
            shift = VectorTile((), [builder.constant(number * width, builder.i32)])
            wide = self._apply("arith.extui", [bits], builder.i32)
            shifted.append(self._apply("arith.shli", [wide, shift], builder.i32))
        word = reduce(lambda a, b: self._apply("arith.ori", [a, b], builder.i32), shifted)
        return self._apply("arith.bitcast", [word], type)

    def _joins_columns(self, condition: Index, choice: Term) -> bool:
        """Whether it is one of several choices that share out the box's fastest lane."""
        *rows, columns = self.box
        if not rows or condition.terms not in (((columns, 1),), ((columns, -1),)):
            return False
        test, *sides = choice.operands
        tests = (x.operands[0] for x in sides if isinstance(x, Apply) and x.name == "arith.select")
        has_more = any(isinstance(x, Test) and x.dims == test.dims for x in tests)
        return has_more and all(columns not in tile.box for tile in self._given.values())

    def _joined(self, condition: Index, first: Term, second: Term) -> VectorTile:
        """Each side is worked out on its own columns alone, in full vectors.

        So n thin pieces are interleaved in log n rounds, where each vector would draw on them all.
        """
        columns, points = self.box[-1], coordinates(self.box)
        holds = condition.evaluate({columns: np.arange(columns.extent)}) >= 0
        sources, indices = list[ir.Value](), np.zeros(size_of(self.box), np.int64)
        for term, places in (first, np.flatnonzero(holds)), (second, np.flatnonzero(~holds)):
            start, own = int(places[0]), columns._replace(extent=len(places))
            moved = {columns: Index.of(own) + start}
            point = {dim: index.substitute(moved) for dim, index in self.point.items()}
            part = Lanes(self.function, point, (*self.box[:-1], own), self._given, self._guards)
            tile = part.tile_of(term)
            at = positions(tile.box, points | {own: points[columns] - start}, len(indices))
            at += sum(map(length_of, sources))
            indices = np.where(np.isin(points[columns], places), at, indices)
            sources += tile.pieces
        return gather(self.function, sources, indices, self.box)

    def _merge(self, condition: Index, first: VectorTile, second: VectorTile) -> VectorTile:
        """A choice that depends on the lane alone is a shuffle."""
        box = self._box(condition.dims, first.box, second.box)
        points = coordinates(box)
        in_first, in_second = (positions(x.box, points, size_of(box)) for x in (first, second))
        indices = np.where(
            condition.evaluate(points) >= 0, in_first, in_second + size_of(first.box)
        )
        return gather(self.function, first.pieces + second.pieces, indices, box)

    def _pick(self, holds: VectorTile, first: VectorTile, second: VectorTile) -> VectorTile:
        """One choice for all lanes stays a scalar, which LLVM joins with the loads' branches."""
        box, select = self._box(first.box, second.box), self.function.builder.op
        pairs = zip(*(spread(self.function, x, box).pieces for x in (first, second)), strict=True)
        return VectorTile(
            box, [select("arith.select", [*holds.pieces, a, b], a.type) for a, b in pairs]
        )

    def _load(self, load: Load, offsets: Sequence[VectorTile]) -> VectorTile:
        address = load.address.substitute(self.point)
        open_guards = (guard for guard in load.guards if not self._is_known(guard))
        guards = simplest_guards(guard.substitute(self.point) for guard in open_guards)
        read = self._box(address.dims, *(offset.box for offset in offsets))
        binding = self._binding(guards, read)
        box = self._box(read, *(guard.dims for guard in binding))
        return Transfer(self.function, load.buffer, load.type, address, box, *offsets).load(binding)

    def _binding(self, guards: Sequence[Index], read: Box) -> Sequence[Index]:
        """Without those on lanes that all read the same, provided that one of them may."""
        others = tuple(lane for lane in self.box if lane not in read)
        apart = [guard for guard in guards if not guard.dims.isdisjoint(others)]
        if not apart or not all(self._is_fixed(guard, others) for guard in apart):
            return guards
        points = coordinates(others)
        if not np.all([guard.evaluate(points) >= 0 for guard in apart], axis=0).any():
            return guards
        return [guard for guard in guards if guard not in apart]

    def _holds(self, condition: Index) -> VectorTile:
        builder = self.function.builder
        if condition.dims.isdisjoint(self.box):
            return VectorTile((), [builder.holds([condition])])
        index = self._index(condition)
        zero = VectorTile((), [builder.constant(0, index.element)])
        return self._apply("arith.cmpi", [index, zero], builder.i1, predicate=_SIGNED_AT_LEAST)

    def _index(self, index: Index, type: ir.Type | None = None) -> VectorTile:
        builder = self.function.builder
        if type is None:
            every = index, *(division.operand for division in index.divisions())
            is_small = all(abs(end) < 1 << 30 for each in every for end in each.limits)
            is_small &= all(limits(x.divisor)[1] < 1 << 30 for x in index.divisions())
            type = builder.i32 if is_small else builder.i64

        def apply(name: str, tile: VectorTile, number: int) -> VectorTile:
            return self._apply(name, [tile, VectorTile((), [builder.constant(number, type)])], type)

        scalar = Index(term for term in index.terms if Index([term]).dims.isdisjoint(self.box))
        fixed = Index(term for term in index.terms if self._is_fixed(Index([term]), self.box))
        parts = [VectorTile((), [builder.index(scalar + index.constant, type)])]
        if box := self._box(fixed.dims):
            parts.append(literal(self.function, fixed.evaluate(coordinates(box)), box, type))
        for atom, scale in index.terms:
            if (atom, scale) in scalar.terms + fixed.terms:
                continue
            if isinstance(atom, Dim):
                part = self._index(Index.of(atom), type)
            else:
                moved, divisor, shift = unsigned_division(atom)
                part = self._index(moved, type)
                if isinstance(atom, Quotient):
                    part = apply("arith.subi", apply("arith.divui", part, divisor), shift)
                else:
                    part = apply("arith.remui", part, divisor)
            parts.append(apply("arith.muli", part, scale))
        return reduce(lambda total, part: self._apply("arith.addi", [total, part], type), parts)
