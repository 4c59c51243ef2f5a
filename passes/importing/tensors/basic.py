"""Constants, elementwise ops and moves. Each is built from the others."""

from collections.abc import Iterable, Sequence
from math import inf
from typing import Any, TypeAlias

from ....dialects.algebra.index import Index
from ....dialects.algebra.index_map import IndexMap, Shape
from ....dialects.algebra.size import Size, is_symbolic, largest
from ....dialects.layout import view
from ....dialects.support.constants import Array, dense_attribute
from ....dialects.support.elements import integer, number_attribute
from ....dialects.support.mlir import ir, stablehlo
from ....dialects.support.ops import create, shape_of, tensor_type
from ....errors import CompileError
from ...support.generics import empty, generic
from ...support.regions import Body
from ...support.signature import is_named, is_unsigned, signless
from ..extents import (
    Span,
    any_symbolic,
    current,
    require_alike,
    require_as_many,
    require_at_least,
    require_broadcast,
)
from ..indexed import building
from ..indexed.building import along
from ..rewriting import STANDS_FOR, names_an_op

Operand: TypeAlias = ir.Value | float
Padding = tuple[int, int, int]
"""Elements before, after and between those of one dimension."""

SKIPS_ZEROS = "ongrain.skips_zeros"
"""On a convolution: its holes and padding hold nothing, where StableHLO's hold zeros."""
SYMBOLIC = "ongrain.symbolic_"
"""Before the name of an attribute: its true sizes, where it only holds stand-ins."""


def element_of(value: ir.Value) -> ir.Type:
    return value.type.element_type


def is_float(value: ir.Value) -> bool:
    return isinstance(element_of(value), ir.FloatType)


def is_boolean(value: ir.Value) -> bool:
    return bool(element_of(value) == integer(1))


def array(numbers: Iterable[int]) -> ir.Attribute:
    return ir.DenseI64ArrayAttr.get(list(numbers))


def result_type(shape: Sequence[int], element: ir.Type) -> ir.RankedTensorType:
    return tensor_type(_possible(shape), element)


def _possible(shape: Sequence[Size]) -> Shape:
    for extent in shape:
        require_at_least(extent, 0, "since it is the extent of a tensor")
    shape = current(shape)
    if any(not is_symbolic(extent) and extent < 0 for extent in shape):
        raise CompileError(f"its result would have the shape {shape}")
    return shape


def up_to_date(value: ir.Value) -> ir.Value:
    """With a type that names its sizes as they are now. Most dialects want equal types."""
    if not is_named(value.type):
        return value
    kind = tensor_type(shape_of(value), element_of(value))
    return value if value.type == kind else create("tensor.cast", [value], [kind]).result


def of_one_shape(values: Sequence[ir.Value]) -> list[ir.Value]:
    if all(value.type.has_static_shape for value in values):
        return list(values)
    whole = [value for value in values if value.type.rank]
    require_alike(list(map(shape_of, whole)), "since their tensors are combined element by element")
    return [conformed(x, shape_of(whole[0])) if x.type.rank else x for x in values]


def conformed(value: ir.Value, shape: Shape) -> ir.Value:
    """Extents that are required to be equal may still be different expressions."""
    own = shape_of(value)
    if own == shape or not any_symbolic(own, shape):
        return up_to_date(value)
    return _viewed(value, IndexMap.identity(shape))


def build_op(
    name: str,
    operands: Sequence[ir.Value],
    shape: Sequence[int],
    element: ir.Type | None = None,
    **attributes: Any,
) -> ir.Value:
    """By default the result's elements are of the first operand's type."""
    result = result_type(shape, element or element_of(operands[0]))
    operands = list(map(up_to_date, operands))
    return create(f"stablehlo.{name}", operands, [result], **attributes).result


# Constants


def constant(data: Array, element: ir.Type) -> ir.Value:
    return build_op("constant", [], data.shape, element, value=dense_attribute(data, element))


def full(number: float, shape: Sequence[int], element: ir.Type) -> ir.Value:
    """An integer that does not fit wraps around, and any but 0 is true."""
    number, *shape = current((number, *shape))  # type: ignore[arg-type]
    if is_symbolic(number):
        [size] = building.pointwise((), lambda _: [building.number(number, integer(64))])
        return expand(size, shape, element)
    if any_symbolic(shape):
        return broadcast(full(number, (), element), shape)
    if isinstance(element, ir.FloatType):
        scalar = ir.FloatAttr.get(element, float(number))
    else:
        scalar = number_attribute(element, bool(number) if element.width == 1 else number)
    value = ir.DenseElementsAttr.get_splat(kind := result_type(shape, element), scalar)
    return create("stablehlo.constant", [], [kind], value=value).result


def like(number: float, value: ir.Value) -> ir.Value:
    return full(number, shape_of(value), element_of(value))


def iota(shape: Sequence[int], axis: int, element: ir.Type | None = None) -> ir.Value:
    shape, element = _possible(shape), element or integer(64)
    if not any_symbolic(shape):
        return build_op("iota", [], shape, element, iota_dimension=axis)
    [places] = building.pointwise(
        shape, lambda point: [point[axis].apply("arith.index_cast", to=integer(64))]
    )
    return convert(places, element)


def extreme(element: ir.Type, largest: bool) -> float:
    if isinstance(element, ir.FloatType):
        return inf if largest else -inf
    count = 1 << int(element.width)
    least = 0 if count == 2 or is_unsigned(element) else -count // 2
    return least + count - 1 if largest else least


def neutral(combiner: str, element: ir.Type) -> float:
    """What changes nothing in an add, a multiply, a maximum or a minimum."""
    return {"add": 0, "multiply": 1}.get(combiner, extreme(element, combiner == "minimum"))


# Elementwise ops


def apply(name: str, *operands: ir.Value) -> ir.Value:
    """An op of StableHLO, unless it names its dialect. Its type is that of its last operand."""
    name = name if "." in name else f"stablehlo.{name}"
    alike = of_one_shape(operands)
    return create(name, alike, [alike[-1].type]).result


def compare(direction: str, left: ir.Value, right: Operand) -> ir.Value:
    shape, how = shape_of(left), stablehlo.ComparisonDirectionAttr.get(direction)
    operands = [left, expand(right, shape, element_of(left))]
    return build_op("compare", operands, shape, integer(1), comparison_direction=how)


def is_nan(value: ir.Value) -> ir.Value:
    return compare("NE", value, value)


def convert(value: ir.Value, element: ir.Type) -> ir.Value:
    if element_of(value) == element:
        return value
    return build_op("convert", [value], shape_of(value), element)


def without_sign(value: ir.Value) -> ir.Value:
    """With signless integers, as linalg and arith want them."""
    return convert(value, signless(value.type).element_type)


def bitcast(value: ir.Value, element: ir.Type) -> ir.Value:
    """The narrower type has a last dimension for the parts of one element of the wider."""
    shape, old, new = shape_of(value), element_of(value).width, element.width
    if old != new:
        shape = (*shape, old // new) if old > new else shape[:-1]
    return build_op("bitcast_convert", [value], shape, element)


def map_scalars(inputs: Sequence[ir.Value], element: ir.Type, body: Body) -> ir.Value:
    """A generic from a body on signless scalars. The inputs have one shape."""
    inputs = of_one_shape(inputs)
    shape = shape_of(inputs[0])
    out = empty(shape, signless(result_type((), element)).element_type)
    op = generic(inputs, [range(len(shape))] * len(inputs), [out], lambda *x: body(*x[:-1]))
    return convert(op.result, element)


def checked(value: ir.Value, condition: ir.Value, message: str) -> ir.Value:
    """The same integers, in a program that fails unless the condition holds for each."""

    def check(element: ir.Value, holds: ir.Value) -> list[ir.Value]:
        create("cf.assert", [holds], msg=message)
        return [element]

    return map_scalars([without_sign(value), condition], element_of(value), check)


def check(condition: ir.Value, message: str) -> None:
    """The program fails unless this tensor's one element is true."""
    holds = create("tensor.extract", [reshape(condition, ())], [integer(1)]).result
    create("cf.assert", [holds], msg=message)


# Ops that only move elements


def _viewed(source: ir.Value, index_map: IndexMap, name: str = "stablehlo.reshape") -> ir.Value:
    """A report lists it as the op that it is at static sizes."""
    viewed = view(without_sign(source), index_map)
    if not names_an_op(ir.Location.current):
        viewed.owner.attributes[STANDS_FOR] = ir.StringAttr.get(name)
    return convert(viewed, element_of(source))


def broadcast(value: ir.Value, shape: Sequence[int], kept: Iterable[int] = ()) -> ir.Value:
    """`kept` has the result's axis for each of the value's."""
    shape, kept = _possible(shape), list(kept)
    for own, axis in enumerate(kept):
        require_broadcast(shape_of(value)[own], *current([shape[axis]]))
    if not any_symbolic(source := shape_of(value), shape := current(shape)):
        return build_op("broadcast_in_dim", [value], shape, broadcast_dimensions=array(kept))
    point = IndexMap.identity(shape).results
    read = (point[axis] * int(extent != 1) for axis, extent in zip(kept, source, strict=True))
    return _viewed(value, IndexMap(shape, tuple(read)), "stablehlo.broadcast_in_dim")


def expand(value: Operand, shape: Sequence[int], element: ir.Type | None = None) -> ir.Value:
    """A number or a tensor, converted, and broadcast by NumPy's rules."""
    if not isinstance(value, ir.Value):
        return full(value, shape, element)
    value, own = convert(value, element) if element else value, shape_of(value)
    if own == current(shape):
        return value
    return broadcast(value, shape, range(len(shape) - len(own), len(shape)))


def reshape(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    require_as_many(shape_of(value), current(shape := _possible(shape)))
    source, shape = shape_of(value), current(shape)
    if source == shape:
        return value
    if not any_symbolic(source, shape):
        return build_op("reshape", [value], shape)
    if 0 in source + shape:
        return full(0, shape, element_of(value))
    return _viewed(value, IndexMap.reshape(source, shape))


def transpose(value: ir.Value, order: Sequence[int]) -> ir.Value:
    shape = shape_of(value)
    if list(order) == list(range(len(shape))):
        return value
    return build_op("transpose", [value], [shape[axis] for axis in order], permutation=array(order))


def reverse(value: ir.Value, axes: Sequence[int]) -> ir.Value:
    if not axes:
        return value
    if not any_symbolic(shape := shape_of(value)):
        return build_op("reverse", [value], shape, dimensions=array(axes))
    point = enumerate(IndexMap.identity(shape).results)
    return indexed_view(value, shape, [shape[n] - 1 - x if n in axes else x for n, x in point])


def sliced(value: ir.Value, ranges: Sequence[Span | range]) -> ir.Value:
    """There is a range for each axis, with a positive step."""
    for span, extent in zip(map(Span.of, ranges), shape_of(value), strict=False):
        if span.count != 0:
            require_at_least(span.count, 0, "since it is the length of a slice")
            require_at_least(span.start, 0, "since a slice starts there")
            require_at_least(extent, span.end, "so that a slice lies inside its tensor")
    spans, source = list(map(Span.of, ranges)), shape_of(value)
    starts, shape, steps = ([getattr(x, key) for x in spans] for key in ("start", "count", "step"))
    steps = [1 if count == 1 else step for count, step in zip(shape, steps, strict=True)]
    if tuple(shape) == source and all(x == 0 for x in starts) and all(x == 1 for x in steps):
        return value
    if 0 in shape:
        return full(0, shape, element_of(value))
    if any_symbolic(source, starts, shape, steps):
        return _viewed(value, IndexMap.slice(shape, starts, steps), "stablehlo.slice")
    ends = array(span.end for span in spans)
    box = {"start_indices": array(starts), "limit_indices": ends, "strides": array(steps)}
    return build_op("slice", [value], shape, **box)


def narrow(value: ir.Value, axis: int, taken: Span | range) -> ir.Value:
    return sliced(
        value, [taken if i == axis else Span(0, n) for i, n in enumerate(shape_of(value))]
    )


def leading_part(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    """The first elements along each axis."""
    return sliced(value, [Span(0, largest(extent, 0)) for extent in current(shape)])


def pad(value: ir.Value, fill: Operand, padding: Sequence[Padding]) -> ir.Value:
    rows = list(map(current, padding))
    if all(amount == 0 for row in rows for amount in row):
        return value
    fill = as_scalar(fill, value)
    if any_symbolic(shape_of(value), *rows):
        for axis in reversed(range(len(rows))):
            value = _padded_along(value, fill, axis, *rows[axis])
        return value
    shape = [
        low + spread_of(extent, between + 1) + high
        for extent, (low, high, between) in zip(shape_of(value), rows, strict=True)
    ]
    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    columns = dict(zip(names, map(array, zip(*rows, strict=True)), strict=True))
    return build_op("pad", [value, fill], shape, **columns)


def _padded_along(
    value: ir.Value, fill: ir.Value, axis: int, low: Size, high: Size, between: Size
) -> ir.Value:
    """As concats. What a negative amount crops is sliced off afterwards."""
    shape = shape_of(value)
    spread = spread_of(shape[axis], between + 1)
    if between != 0:
        rows = reshape(value, (*shape[: axis + 1], 1, *shape[axis + 1 :]))
        rows = _padded_along(rows, fill, axis + 1, 0, between, 0)
        flat = reshape(rows, along(shape, axis, shape[axis] * (between + 1)))
        value = narrow(flat, axis, Span(0, spread))

    def edge(amount: Size) -> list[ir.Value]:
        width = largest(amount, 0)
        return [] if width == 0 else [broadcast(fill, along(shape, axis, width))]

    whole = concatenate([*edge(low), value, *edge(high)], axis)
    return narrow(whole, axis, Span(largest(-low, 0), low + spread + high))


def concatenate(pieces: Sequence[ir.Value], axis: int) -> ir.Value:
    pieces = [piece for piece in pieces if 0 not in shape_of(piece)] or pieces
    if len(pieces) == 1:
        return pieces[0]
    others = [along(shape_of(piece), axis, 0) for piece in pieces]
    require_alike(others, "since their tensors are concatenated along another axis")
    shape = along(shape_of(pieces[0]), axis, sum(shape_of(piece)[axis] for piece in pieces))
    pieces = [conformed(x, along(shape, axis, shape_of(x)[axis])) for x in pieces]
    return build_op("concatenate", pieces, shape, dimension=axis)


def indexed_view(source: ir.Value, shape: Sequence[int], coordinates: Sequence[Index]) -> ir.Value:
    """A generic that only copies: the coordinates say where in the source each element lies."""
    if 0 in shape:
        return full(0, shape, element_of(source))
    if any_symbolic(shape, shape_of(source), *(index.sizes for index in coordinates)):
        return _viewed(source, IndexMap(tuple(shape), tuple(coordinates)), "linalg.generic")
    # Where a coordinate is a bare loop, linalg wants the source to end where the loop does.
    bits = without_sign(leading_part(source, [each.bounds[1] + 1 for each in coordinates]))
    point, out = IndexMap(tuple(shape), tuple(coordinates)), empty(shape, element_of(bits))
    return convert(generic([bits], [point], [out], lambda x, _: [x]).result, element_of(source))


def spread_of(extent: int, step: int) -> int:
    """How far so many elements reach, one at each step."""
    return largest((extent - 1) * step + 1, 0)


def as_scalar(operand: Operand, beside: ir.Value) -> ir.Value:
    return operand if isinstance(operand, ir.Value) else full(operand, (), element_of(beside))
