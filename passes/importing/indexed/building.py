"""Tensors from Python functions of a point.

    doubled = pointwise(shape, lambda point: [at(x, point) * 2])

Every read is a tensor.extract. `normalize` makes a view of each that the point alone indexes, and
later passes clamp the others, so a read out of range is harmless where its value is not used.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, TypeVar

from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.memory_layout import MemoryLayout
from ....dialects.algebra.size import Size, ceil_div, is_symbolic
from ....dialects.layout import FOR_EACH, layout_attribute, size_value
from ....dialects.support.entry import REORDERABLE, target_around
from ....dialects.support.mlir import ir
from ....dialects.support.ops import DYNAMIC, add_block, create, shape_of, tensor_type
from ....dialects.targets import DEFAULT_TARGET, Target
from ...analysis.graph import UPDATE
from ...arithmetic.arith import Arith
from ...arithmetic.scalar import Scalar
from ...support.generics import empty, generic
from ...support.regions import drafted

Tensors = Sequence[ir.Value]
Terms = Sequence[Scalar]
Point = Sequence[Scalar]
_Item = TypeVar("_Item")


def current_target() -> Target:
    """That of the module that is being written."""
    return target_around(ir.InsertionPoint.current.block.owner) or DEFAULT_TARGET


def number(value: float, kind: ir.Type | None = None) -> Scalar:
    """An index, unless another type is given."""
    return Scalar(Arith().constant(value, kind or ir.IndexType.get()))


def at(tensor: ir.Value, point: Point) -> Scalar:
    """An element. Along an axis of extent 1 the tensor is broadcast."""
    pairs = zip(point, shape_of(tensor), strict=True)
    indices = [(index if extent not in (0, 1) else number(0)).value for index, extent in pairs]
    return Scalar(create("tensor.extract", [tensor, *indices], [tensor.type.element_type]).result)


def each_at(tensors: Tensors, point: Point) -> list[Scalar]:
    return [at(tensor, point) for tensor in tensors]


def along(items: Sequence[_Item], axis: int, item: _Item) -> tuple[_Item, ...]:
    """A shape or a point, changed on one axis."""
    return (*items[:axis], item, *items[axis + 1 :])


def choose(condition: Scalar, these: Terms, those: Terms) -> list[Scalar]:
    return [that.where(condition, this) for this, that in zip(these, those, strict=True)]


def negated(condition: Scalar) -> Scalar:
    return condition ^ 1


def divided(index: Scalar, divisor: Size | Scalar) -> tuple[Scalar, Scalar]:
    """The quotient and the remainder of an index that is not negative."""
    return index.apply("arith.divui", divisor), index.apply("arith.remui", divisor)


def digits(index: Scalar, extents: Sequence[int]) -> list[Scalar]:
    """The point that comes at this place in row-major order."""
    point: list[Scalar] = []
    for extent in reversed(extents):
        index, digit = divided(index, extent)
        point.insert(0, digit)
    return point


def pointwise(shape: Shape, body: Callable[[Point], Terms]) -> list[ir.Value]:
    with drafted(lambda: _values(body(_loops(len(shape)))), "linalg.yield") as (block, results):
        return list(generic([], [], [empty(shape, x.type) for x in results], block).results)


def fold(
    shape: Shape,
    steps: int,
    first: Callable[[Point], Terms],
    body: Callable[[Point, Scalar, Terms], Terms],
) -> list[ir.Value]:
    """At each point, what `body(point, step, so_far)` makes of the `first` values, step by step."""

    def trip(_: ir.Value, *so_far: ir.Value) -> list[ir.Value]:
        *point, step = _loops(len(shape) + 1)
        return _values(body(point, step, list(map(Scalar, so_far))))

    outs, counter = pointwise(shape, first), empty((steps,), ir.IndexType.get())
    return list(generic([counter], [range(len(shape), len(shape) + 1)], outs, trip, 1).results)


def reduction(
    shape: Shape,
    count: int,
    element: Callable[[Point, Scalar], Terms],
    identity: Callable[[], Terms],
    combine: Callable[[Terms, Terms], Terms],
) -> list[ir.Value]:
    """Unlike a fold, it takes its `count` elements in any order, so threads can share them."""
    elements = pointwise((*shape, count), lambda point: element(point[:-1], point[-1]))

    def body(*scalars: ir.Value) -> list[ir.Value]:
        terms = list(map(Scalar, scalars))
        return _values(combine(terms[len(elements) :], terms[: len(elements)]))

    outs = pointwise(shape, lambda _: identity())
    op = generic(elements, [range(len(shape) + 1)] * len(elements), outs, body, 1)
    op.attributes[REORDERABLE] = ir.UnitAttr.get()
    return list(op.results)


def padded(tensor: ir.Value, shape: Shape, corner: Sequence[int] = ()) -> ir.Value:
    """The tensor in a larger one, the rest of which is not to be used."""
    if shape == shape_of(tensor):
        return tensor
    return placed(tensor, empty(shape, tensor.type.element_type), corner)


def placed(tensor: ir.Value, whole: ir.Value, corner: Sequence[Size | Scalar] = ()) -> ir.Value:
    """The whole, with the tensor over it, by default at its start."""
    rank = whole.type.rank
    box = {"offsets": corner or [0] * rank, "sizes": shape_of(tensor), "strides": [1] * rank}
    operands, attributes = [[tensor], [whole]], dict[str, Any]()
    for name, amounts in box.items():
        marks = [DYNAMIC if isinstance(n, Scalar) or is_symbolic(n) else n for n in amounts]
        given = (n for n, mark in zip(amounts, marks, strict=True) if mark == DYNAMIC)
        operands.append([n.value if isinstance(n, Scalar) else size_value(n) for n in given])
        attributes[f"static_{name}"] = ir.DenseI64ArrayAttr.get(marks)
    attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get(list(map(len, operands)))
    return create("tensor.insert_slice", [*chain(*operands)], [whole.type], **attributes).result


def scattered(
    base: ir.Value, piece: ir.Value, places: Mapping[int, ir.Value], **attributes: Any
) -> ir.Value:
    """A layout.update. On some axes, `places` has indices that say where each element goes."""
    indices = [places[axis] for axis in sorted(places)]
    return create(
        UPDATE,
        [base, piece, *pointwise(shape_of(piece), lambda point: each_at(indices, point))],
        [base.type],
        corner=[FOR_EACH if axis in places else 0 for axis in range(base.type.rank)],
        layouts=[layout_attribute(MemoryLayout.dense(shape_of(base)))],
        **attributes,
    ).result


def concatenated(pieces: Tensors, axis: int) -> ir.Value:
    shape = along(shape_of(pieces[0]), axis, sum(shape_of(piece)[axis] for piece in pieces))
    whole = tensor_type(shape, pieces[0].type.element_type)
    return create("tensor.concat", pieces, [whole], dim=axis).result


def padded_to_multiple(tensors: Tensors, axis: int, unit: int) -> list[ir.Value]:
    extent = ceil_div(shape_of(tensors[0])[axis], unit) * unit
    return [padded(tensor, along(shape_of(tensor), axis, extent)) for tensor in tensors]


def repeat(
    trips: Scalar, state: Tensors, body: Callable[[Scalar, Tensors], Tensors]
) -> list[ir.Value]:
    """The state after `body(trip, state)` has run so many times. It is compiled once."""
    bounds, types = [number(0).value, trips.value, number(1).value], [x.type for x in state]
    loop = create("scf.for", [*bounds, *state], types, regions=1)
    with ir.InsertionPoint(block := add_block(loop, [trips.element, *types])):
        create("scf.yield", body(Scalar(block.arguments[0]), list(block.arguments[1:])))
    return list(loop.results)


def _loops(count: int) -> list[Scalar]:
    index = ir.IndexType.get()
    return [Scalar(create("linalg.index", [], [index], dim=loop).result) for loop in range(count)]


def _values(terms: Terms) -> list[ir.Value]:
    return [term.value for term in terms]
