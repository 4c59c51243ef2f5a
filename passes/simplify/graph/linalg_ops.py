"""What linalg's ops mean.

Named or generic, a structured op is its indexing maps and its body. Its iterator types are not
consulted: the loops that index a result are that result's parallel loops, and the rest reduce.
"""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import IndexMap, Shape, dims_of
from ....dialects.algebra.size import Size, is_long
from ....dialects.support.attributes import from_attribute, index_from
from ....dialects.support.entry import REORDERABLE
from ....dialects.support.memo import memoized
from ....dialects.support.mlir import ir, linalg
from .generics import accumulate, accumulators_in, elementwise, read, reduce
from .inserts import Canvas
from .nodes import Accumulator, Recurrence, ScalarNode, TensorNode, refusal, replaced
from .requirements import require_equal
from .scalars import apply, arith, literal, loop
from .views import splat, view

# From a body's arguments and the value of each linalg.index, to what it yields.
Body = Callable[[Sequence[ScalarNode], Sequence[ScalarNode]], list[ScalarNode]]


class _Axis(NamedTuple):
    """Along one axis of a result, a loop writes at start + step * i."""

    loop: Dim | None
    start: int
    step: int


class _Order(NamedTuple):
    """The loops renumbered for some results: those of their axes, then the rest."""

    shape: Shape
    reduced: Shape
    dims: list[Dim]
    coordinates: list[tuple[Index, ...]]
    """Of each operand."""


class _Loops:
    """All that follows from an op's maps and shapes, which repeat from layer to layer."""

    def __init__(self, maps: ir.Attribute, shapes: Sequence[Shape], outs: int) -> None:
        self._maps = [list(each.value.results) for each in maps]
        self.dims = dims_of(self._extents(shapes))
        self.shapes = [
            tuple(
                self.dims[x.position].extent if _is_loop(x) else n
                for n, x in zip(*pair, strict=True)
            )
            for pair in zip(shapes, self._maps, strict=True)
        ]
        """Of the operands, with each loop's extent written in one way."""
        self.placements = [self._placement(out) for out in range(len(shapes) - outs, len(shapes))]
        self.reduced = [self._reduced(axes) for axes in self.placements]
        self._orders: dict[int, _Order] = {}

    def order(self, number: int) -> _Order:
        if number not in self._orders:
            parallel, others = [axis.loop for axis in self.placements[number]], self.reduced[number]
            shape = tuple(dim.extent if dim else 1 for dim in parallel)
            reduced = tuple(dim.extent for dim in others)
            renumbered = dict(zip([*parallel, *others], dims_of(shape + reduced), strict=True))
            dims = [renumbered.get(dim, Dim(0, 1)) for dim in self.dims]
            points = [self._coordinates(operand, dims) for operand in range(len(self._maps))]
            self._orders[number] = _Order(shape, reduced, dims, points)
        return self._orders[number]

    def _extents(self, shapes: Sequence[Shape]) -> list[Size]:
        extents: dict[int, Size] = {}
        for shape, results in zip(shapes, self._maps, strict=True):
            for size, result in zip(shape, results, strict=True):
                first = extents.setdefault(result.position, size) if _is_loop(result) else size
                if first != size:
                    message = f"this op's operands give a loop the extents {first} and {size}"
                    require_equal(first, size, message)
        return [extents[position] for position in range(len(extents))]

    def _coordinates(self, operand: int, loops: Sequence[Dim]) -> tuple[Index, ...]:
        point = [Index.of(dim) for dim in loops]
        try:
            return tuple(index_from(result, point) for result in self._maps[operand])
        except ValueError as failure:
            raise refusal(f"in this op's indexing maps, {failure}") from None

    def _placement(self, out: int) -> tuple[_Axis, ...]:
        axes: list[_Axis] = []
        for index in self._coordinates(out, self.dims):
            match index.terms:
                case []:
                    axes.append(_Axis(None, index.constant, 1))
                case [(Dim() as dim, step)] if all(axis.loop != dim for axis in axes):
                    axes.append(_Axis(dim, index.constant, step))
                case _:
                    raise refusal(
                        "each dimension of a result must be written by a loop of its own",
                        "give the result a dimension for each loop, and reshape it afterwards",
                    )
        return tuple(axes)

    def _reduced(self, axes: Sequence[_Axis]) -> list[Dim]:
        parallel = [axis.loop for axis in axes]
        return [dim for dim in self.dims if dim not in parallel and is_long(dim.extent)]


def _is_loop(result: ir.AffineExpr) -> bool:
    return isinstance(result, ir.AffineDimExpr)


_loops_of = memoized(_Loops)


class Structured:
    def __init__(self, op: ir.OpView, operands: Sequence[Any], body: Body) -> None:
        self._op, self._body = op, body
        self._first_out = len(operands) - (outs := len(op.results))
        shapes = tuple(() if isinstance(x, ScalarNode) else x.shape for x in operands)
        self._loops = _loops_of(linalg.get_indexing_maps(op), shapes, outs)
        self._operands: list[Any] = [
            x if own == shape else view(x, IndexMap.identity(shape))
            for x, own, shape in zip(operands, shapes, self._loops.shapes, strict=True)
        ]

    def results(self) -> list[TensorNode]:
        results = list(self._operands[self._first_out :])
        if any(dim.extent == 0 for dim in self._loops.dims):
            return results
        groups: dict[tuple[_Axis, ...], list[int]] = {}
        for number, result in enumerate(self._op.results):
            if any(result.uses):
                groups.setdefault(self._loops.placements[number], []).append(number)
        for axes, numbers in groups.items():
            tensors = self._compute(numbers)
            for number in numbers:
                canvas = Canvas(results[number])
                canvas.place(tensors[number], [a.start for a in axes], [a.step for a in axes])
                results[number] = canvas.finish()
        return results

    def _compute(self, numbers: Sequence[int]) -> dict[int, TensorNode]:
        """Runs the body, with the loops in these results' order."""
        shape, reduced, dims, points = self._loops.order(numbers[0])
        arguments: list[ScalarNode] = []
        starts: dict[int, tuple[Accumulator, TensorNode]] = {}
        for position, (operand, coordinates) in enumerate(zip(self._operands, points, strict=True)):
            number = position - self._first_out
            if isinstance(operand, ScalarNode):
                arguments.append(operand)
            elif number < 0 or not self._loops.reduced[number]:
                arguments.append(read(operand, coordinates))
            else:
                arguments.append(accumulator := Accumulator(number, operand.element))
                if self._loops.reduced[number] == self._loops.reduced[numbers[0]]:
                    starts[number] = accumulator, view(operand, IndexMap(shape, coordinates))

        updates = self._body(arguments, [loop(dim) for dim in dims])
        results: dict[int, TensorNode] = {}
        for group in _interdependent(updates, numbers):
            if not reduced and len(group) == 1:
                results[group[0]] = elementwise(shape, updates[group[0]])
            elif starts.keys() >= set(group):
                recurrences = [Recurrence(*starts[number], updates[number]) for number in group]
                elements = tuple(arguments[number] for number in group)
                reorderable = REORDERABLE in self._op.attributes
                tensors = reduce(reduced, recurrences, elements if reorderable else None)
                results.update(zip(group, tensors, strict=True))
            else:
                raise refusal(
                    "a result depends on the running value of one that reduces other loops",
                    "compute the two in separate ops",
                )
        return results


def _interdependent(updates: Sequence[ScalarNode], wanted: Sequence[int]) -> list[list[int]]:
    """The wanted results and those that they need, in groups that share no accumulator."""
    if len(updates) == 1:
        return [[0]]
    groups: list[set[int]] = []
    needed = list(wanted)
    for number in needed:
        uses = accumulators_in(updates[number])
        needed += [other for other in uses if other not in needed]
        joined = {number, *uses}
        apart = [group for group in groups if group.isdisjoint(joined)]
        groups = [*apart, joined.union(*(group for group in groups if group not in apart))]
    return sorted(map(sorted, groups))


def softmax(op: ir.OpView, source: TensorNode, _: TensorNode) -> TensorNode:
    shape, element, axis = source.shape, source.element, op.attributes["dimension"].value
    if not isinstance(element, ir.FloatType):
        raise refusal(f"a softmax needs floats, not {element}", "convert its input first")
    if 0 in shape:
        return source
    rows: Shape = replaced(shape, axis)
    in_row = replaced(IndexMap.identity(shape).results, axis)
    *row, along = IndexMap.identity((*rows, shape[axis])).results
    across = (*row[:axis], along, *row[axis:])

    def combine(combiner: str, start: float, tensor: TensorNode) -> ScalarNode:
        if shape[axis] == 1:
            return read(tensor)
        init, term = splat(rows, literal(start, element)), read(tensor, across)
        return read(accumulate((shape[axis],), combiner, init, term), in_row)

    shifted = arith("subf", read(source), combine("maximumf", -inf, source))
    powers = elementwise(shape, apply("math.exp", (shifted,), (), (element,)))
    return elementwise(shape, arith("divf", read(powers), combine("addf", 0, powers)))


def _tiling(op: ir.OpView, rank: int) -> tuple[Sequence[int], Sequence[int]]:
    """The plain axis of each outer axis of a packed tensor, and of each inner one."""
    attributes = op.attributes
    outer = "outer_dims_perm" in attributes and from_attribute(attributes["outer_dims_perm"])
    return outer or range(rank), from_attribute(attributes["inner_dims_pos"])


def pack(op: ir.OpView, source: TensorNode, packed: TensorNode, *scalars: ScalarNode) -> TensorNode:
    rank = len(source.shape)
    outer, inner = _tiling(op, rank)
    point = IndexMap.identity(packed.shape).results
    coordinates = [point[outer.index(axis)] for axis in range(rank)]
    padded = [packed.shape[outer.index(axis)] for axis in range(rank)]
    for axis, index, tile in zip(inner, point[rank:], packed.shape[rank:], strict=True):
        coordinates[axis] = coordinates[axis] * tile + index
        padded[axis] *= tile
    has_padding = op.attributes["operandSegmentSizes"][2]
    padding = scalars[0] if has_padding else literal(0, source.element)
    canvas = Canvas(elementwise(tuple(padded), padding))
    canvas.place(source, [0] * rank)
    return view(canvas.finish(), IndexMap(packed.shape, tuple(coordinates)))


def unpack(op: ir.OpView, packed: TensorNode, plain: TensorNode, *_: ScalarNode) -> TensorNode:
    rank = len(plain.shape)
    outer, inner = _tiling(op, rank)
    point = IndexMap.identity(plain.shape).results
    tiles = dict(zip(inner, packed.shape[rank:], strict=True))
    coordinates = [point[axis] // tiles.get(axis, 1) for axis in outer]
    coordinates += [point[axis] % tile for axis, tile in tiles.items()]
    return view(packed, IndexMap(plain.shape, tuple(coordinates)))


RULES: dict[str, Callable[..., TensorNode]] = {
    "linalg.softmax": softmax,
    "linalg.pack": pack,
    "linalg.unpack": unpack,
}
