"""Builds ops on whole tensors, in StableHLO, at the current insertion point.

The front ends and the import passes are all written in these, and only here is the type of such an
op's result worked out. An op that would change nothing is not built. Axes count from the front,
and nothing is verified: each caller reports in its own terms what does not fit.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from math import inf
from typing import Any, TypeAlias

import numpy as np

from ...dialects.algebra.index import Index
from ...dialects.algebra.index_map import IndexMap, Shape
from ...dialects.support.constants import Array, dense_attribute
from ...dialects.support.elements import integer, number_attribute
from ...dialects.support.mlir import ir, stablehlo
from ...dialects.support.ops import create, shape_of, tensor_type, types_of
from ...errors import CompileError
from ..support.generics import empty, generic
from ..support.regions import Body, Region, add_region, drafted
from ..support.signature import is_unsigned, signless

Operand: TypeAlias = ir.Value | float
Padding = tuple[int, int, int]
"""Elements before, after and between those of one dimension."""

SKIPS_ZEROS = "ongrain.skips_zeros"
"""On a convolution: its holes and padding hold nothing, where StableHLO's hold zeros."""


def element_of(value: ir.Value) -> ir.Type:
    return value.type.element_type


def is_float(value: ir.Value) -> bool:
    return isinstance(element_of(value), ir.FloatType)


def is_boolean(value: ir.Value) -> bool:
    return bool(element_of(value) == integer(1))


def array(numbers: Iterable[int]) -> ir.Attribute:
    return ir.DenseI64ArrayAttr.get(list(numbers))


def _type(shape: Sequence[int], element: ir.Type) -> ir.RankedTensorType:
    if shape and min(shape) < 0:
        raise CompileError(f"its result would have the shape {tuple(shape)}")
    return tensor_type(shape, element)


def _build(
    name: str,
    operands: Sequence[ir.Value],
    shape: Sequence[int],
    element: ir.Type | None = None,
    **attributes: Any,
) -> ir.Value:
    """By default the result's elements are of the first operand's type."""
    result = _type(shape, element or element_of(operands[0]))
    return create(f"stablehlo.{name}", operands, [result], **attributes).result


# Constants


def constant(data: Array, element: ir.Type) -> ir.Value:
    return _build("constant", [], data.shape, element, value=dense_attribute(data, element))


def full(number: float, shape: Sequence[int], element: ir.Type) -> ir.Value:
    """An integer that does not fit wraps around, and any but 0 is true."""
    if isinstance(element, ir.FloatType):
        scalar = ir.FloatAttr.get(element, float(number))
    else:
        scalar = number_attribute(element, bool(number) if element.width == 1 else number)
    value = ir.DenseElementsAttr.get_splat(kind := _type(shape, element), scalar)
    return create("stablehlo.constant", [], [kind], value=value).result


def like(number: float, value: ir.Value) -> ir.Value:
    return full(number, shape_of(value), element_of(value))


def iota(shape: Sequence[int], axis: int, element: ir.Type | None = None) -> ir.Value:
    return _build("iota", [], shape, element or integer(64), iota_dimension=axis)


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
    return create(name, operands, [operands[-1].type]).result


def compare(direction: str, left: ir.Value, right: Operand) -> ir.Value:
    shape, how = shape_of(left), stablehlo.ComparisonDirectionAttr.get(direction)
    operands = [left, expand(right, shape, element_of(left))]
    return _build("compare", operands, shape, integer(1), comparison_direction=how)


def is_nan(value: ir.Value) -> ir.Value:
    return compare("NE", value, value)


def convert(value: ir.Value, element: ir.Type) -> ir.Value:
    if element_of(value) == element:
        return value
    return _build("convert", [value], shape_of(value), element)


def without_sign(value: ir.Value) -> ir.Value:
    """With signless integers, as linalg and arith want them."""
    return convert(value, signless(value.type).element_type)


def bitcast(value: ir.Value, element: ir.Type) -> ir.Value:
    """The narrower type has a last dimension for the parts of one element of the wider."""
    shape, old, new = shape_of(value), element_of(value).width, element.width
    if old != new:
        shape = (*shape, old // new) if old > new else shape[:-1]
    return _build("bitcast_convert", [value], shape, element)


def map_scalars(inputs: Sequence[ir.Value], element: ir.Type, body: Body) -> ir.Value:
    """A generic from a body on signless scalars. The inputs have one shape."""
    shape = shape_of(inputs[0])
    out = empty(shape, signless(_type((), element)).element_type)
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


def common_shape(shapes: Iterable[Shape]) -> Shape:
    """By NumPy's rules of broadcasting. Raises ValueError."""
    common: list[int] = []
    for extents in zip_longest(*map(reversed, shapes), fillvalue=1):
        [extent] = set(extents) - {1} or {1}
        common.insert(0, extent)
    return tuple(common)


def broadcast(value: ir.Value, shape: Sequence[int], kept: Iterable[int] = ()) -> ir.Value:
    """`kept` has the result's axis for each of the value's."""
    return _build("broadcast_in_dim", [value], shape, broadcast_dimensions=array(kept))


def expand(value: Operand, shape: Sequence[int], element: ir.Type | None = None) -> ir.Value:
    """A number or a tensor, converted, and broadcast by NumPy's rules."""
    if not isinstance(value, ir.Value):
        return full(value, shape, element)
    value, own = convert(value, element) if element else value, shape_of(value)
    if own == tuple(shape):
        return value
    return broadcast(value, shape, range(len(shape) - len(own), len(shape)))


def reshape(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    return value if shape_of(value) == tuple(shape) else _build("reshape", [value], shape)


def transpose(value: ir.Value, order: Sequence[int]) -> ir.Value:
    shape = shape_of(value)
    if list(order) == list(range(len(shape))):
        return value
    return _build("transpose", [value], [shape[axis] for axis in order], permutation=array(order))


def reverse(value: ir.Value, axes: Sequence[int]) -> ir.Value:
    return _build("reverse", [value], shape_of(value), dimensions=array(axes)) if axes else value


def sliced(value: ir.Value, ranges: Sequence[range]) -> ir.Value:
    """There is a range for each axis, with a positive step."""
    if list(ranges) == list(map(range, shape_of(value))):
        return value
    shape = list(map(len, ranges))
    if 0 in shape:
        return full(0, shape, element_of(value))
    return _build(
        "slice",
        [value],
        shape,
        start_indices=array(each[0] for each in ranges),
        limit_indices=array(each[-1] + 1 for each in ranges),
        strides=array(each.step if len(each) > 1 else 1 for each in ranges),
    )


def narrow(value: ir.Value, axis: int, taken: range) -> ir.Value:
    return sliced(
        value, [taken if at == axis else range(n) for at, n in enumerate(shape_of(value))]
    )


def leading_part(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    """The first elements along each axis."""
    return sliced(value, list(map(range, shape)))


def pad(value: ir.Value, fill: Operand, padding: Sequence[Padding]) -> ir.Value:
    if not any(map(any, padding)):
        return value
    shape = [
        low + _spread(extent, between + 1) + high
        for extent, (low, high, between) in zip(shape_of(value), padding, strict=True)
    ]
    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    columns = dict(zip(names, map(array, zip(*padding, strict=True)), strict=True))
    return _build("pad", [value, _scalar(fill, value)], shape, **columns)


def concatenate(pieces: Sequence[ir.Value], axis: int) -> ir.Value:
    pieces = [piece for piece in pieces if 0 not in shape_of(piece)] or pieces
    if len(pieces) == 1:
        return pieces[0]
    shape = list(shape_of(pieces[0]))
    shape[axis] = sum(shape_of(piece)[axis] for piece in pieces)
    return _build("concatenate", pieces, shape, dimension=axis)


def indexed_view(source: ir.Value, shape: Sequence[int], coordinates: Sequence[Index]) -> ir.Value:
    """A generic that only copies: the coordinates say where in the source each element lies."""
    if 0 in shape:
        return full(0, shape, element_of(source))
    # Where a coordinate is a bare loop, linalg wants the source to end where the loop does.
    bits = without_sign(leading_part(source, [each.bounds[1] + 1 for each in coordinates]))
    point, out = IndexMap(tuple(shape), tuple(coordinates)), empty(shape, element_of(bits))
    return convert(generic([bits], [point], [out], lambda x, _: [x]).result, element_of(source))


def _spread(extent: int, step: int) -> int:
    """How far so many elements reach, one at each step."""
    return extent and (extent - 1) * step + 1


def _scalar(operand: Operand, beside: ir.Value) -> ir.Value:
    return operand if isinstance(operand, ir.Value) else full(operand, (), element_of(beside))


# Reads and writes at positions that data decides


def gather(value: ir.Value, axes: Sequence[int], indices: ir.Value, batches: int = 0) -> ir.Value:
    """The last dimension of `indices` holds a position along each of the adjacent `axes`.

    Its other dimensions take their place. The first `batches` of both tensors run together.
    """
    whole, picked = shape_of(value), shape_of(indices)[batches:-1]
    shape = (*whole[: axes[0]], *picked, *whole[axes[-1] + 1 :])
    if 0 in shape + whole:
        return full(0, shape, element_of(value))
    numbers = stablehlo.GatherDimensionNumbers.get(
        offset_dims=[*range(batches, axes[0]), *range(axes[0] + len(picked), len(shape))],
        collapsed_slice_dims=list(axes),
        operand_batching_dims=list(range(batches)),
        start_indices_batching_dims=list(range(batches)),
        start_index_map=list(axes),
        index_vector_dim=indices.type.rank - 1,
    )
    sizes = array(1 if at in axes or at < batches else n for at, n in enumerate(whole))
    return _build("gather", [value, indices], shape, dimension_numbers=numbers, slice_sizes=sizes)


def scatter(
    value: ir.Value,
    axes: Sequence[int],
    indices: ir.Value,
    updates: ir.Value,
    window: Sequence[int],
    combiner: str | None,
) -> ir.Value:
    """The last dimension of `indices` holds a position along each of the `axes`.

    `window` has the dimension of the updates for each of the value's other axes.
    """
    axes, vector = list(axes), indices.type.rank - 1
    numbers = stablehlo.ScatterDimensionNumbers.get(list(window), axes, [], [], axes, vector)
    operands = [value, indices, updates]
    op = create("stablehlo.scatter", operands, [value.type], 1, scatter_dimension_numbers=numbers)
    body = combining(combiner) if combiner else lambda _, new: [new]
    return _with_body(op, [element_of(value)] * 2, body)[0]


def update_slice(value: ir.Value, piece: ir.Value, starts: Mapping[int, Operand]) -> ir.Value:
    """A start is a number or a tensor of one element, and 0 along the axes that have none."""
    shape = shape_of(value)
    given = [starts.get(axis, 0) for axis in range(len(shape))]
    corner = [full(at, (), integer(64)) if isinstance(at, int) else reshape(at, ()) for at in given]
    return _build("dynamic_update_slice", [value, piece, *corner], shape)


# Reductions, windows and products


@dataclass(frozen=True)
class Slide:
    """How a window moves along one dimension."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, extent: int) -> int:
        return (self.before + extent + self.after - self.reach) // self.stride + 1


def window_along(rank: int, axis: int, size: int, before: int) -> list[Slide]:
    """One window for each element, which starts so many places before it."""
    slide = Slide(size, before=before, after=size - 1 - before)
    return [slide if at == axis else Slide() for at in range(rank)]


def edges_attribute(edges: Any) -> ir.Attribute:
    """A window's padding, from the amounts before and after each dimension."""
    return dense_attribute(np.array(edges, np.int64), integer(64))


def combining(name: str) -> Body:
    return lambda left, right: [apply(name, left, right)]


def reduce(
    values: Sequence[ir.Value], starts: Sequence[Operand], axes: Sequence[int], body: Region
) -> list[ir.Value]:
    """Of several tensors together. The body takes an element of each, twice."""
    shape = [extent for axis, extent in enumerate(shape_of(values[0])) if axis not in axes]
    return _reduction("reduce", values, starts, shape, body, dimensions=array(sorted(axes)))


def reduce_window(
    values: Sequence[ir.Value], starts: Sequence[Operand], slides: Sequence[Slide], body: Region
) -> list[ir.Value]:
    """The starts are also the padding."""
    shape = [slide.count(n) for slide, n in zip(slides, shape_of(values[0]), strict=True)]
    window = {
        "window_dimensions": array(slide.size for slide in slides),
        "window_dilations": array(slide.dilation for slide in slides),
    }
    return _reduction("reduce_window", values, starts, shape, body, **window, **_steps(slides))


def sort(values: Sequence[ir.Value], axis: int, precedes: Body) -> list[ir.Value]:
    """Stable. The body takes two elements of the first tensor, then two of the next."""
    op = create("stablehlo.sort", values, types_of(values), 1, dimension=axis, is_stable=True)
    return _with_body(op, [element_of(value) for value in values for _ in "lr"], precedes)


def dot(
    left: ir.Value,
    right: ir.Value,
    batched: Sequence[Sequence[int]],
    summed: Sequence[Sequence[int]],
    element: ir.Type,
) -> ir.Value:
    """`batched` and `summed` each list axes of the left, and then the matching ones of the right.

    The result has the batch's dimensions, the left's others, and the right's others.
    """
    shapes = shape_of(left), shape_of(right)
    shape = [shapes[0][axis] for axis in batched[0]]
    for own, batch, sums in zip(shapes, batched, summed, strict=True):
        shape += [n for axis, n in enumerate(own) if axis not in batch and axis not in sums]
    numbers = stablehlo.DotDimensionNumbers.get(*map(list, (*batched, *summed)))
    return _build("dot_general", [left, right], shape, element, dot_dimension_numbers=numbers)


def convolution(
    image: ir.Value,
    filters: ir.Value,
    slides: Sequence[Slide],
    groups: int,
    element: ir.Type,
    spread: Sequence[int] = (),
) -> ir.Value:
    """Of [batch, feature, place...] by [filter, feature of a group, tap...].

    With a `spread` it is a transposed one: the image's elements lie so many places apart, and a
    tap between or beyond them adds nothing, even if its weight is not finite.
    """
    batch, _, *extents = shape_of(image)
    marks = {SKIPS_ZEROS: ir.UnitAttr.get()} if spread else {}
    spread = spread or [1] * len(extents)
    counts = [s.count(_spread(n, step)) for s, n, step in zip(slides, extents, spread, strict=True)]
    places = list(range(2, 2 + len(slides)))
    return _build(
        "convolution",
        [image, filters],
        (batch, shape_of(filters)[0], *counts),
        element,
        dimension_numbers=stablehlo.ConvDimensionNumbers.get(
            0, 1, places, 1, 0, places, 0, 1, places
        ),
        lhs_dilation=array(spread),
        rhs_dilation=array(slide.dilation for slide in slides),
        feature_group_count=groups,
        batch_group_count=1,
        **_steps(slides),
        **marks,
    )


def _steps(slides: Sequence[Slide]) -> dict[str, ir.Attribute]:
    return {
        "window_strides": array(slide.stride for slide in slides),
        "padding": edges_attribute([(slide.before, slide.after) for slide in slides]),
    }


def _reduction(
    name: str,
    values: Sequence[ir.Value],
    starts: Sequence[Operand],
    shape: Sequence[int],
    body: Region,
    **attributes: Any,
) -> list[ir.Value]:
    initial = [_scalar(start, value) for start, value in zip(starts, values, strict=True)]
    elements = list(map(element_of, values))
    types = [_type(shape, element) for element in elements]
    op = create(f"stablehlo.{name}", [*values, *initial], types, 1, **attributes)
    return _with_body(op, elements * 2, body)


def _with_body(op: ir.OpView, elements: Sequence[ir.Type], body: Region) -> list[ir.Value]:
    add_region(op, [tensor_type((), element) for element in elements], body, "stablehlo.return")
    return list(op.results)


# Control flow


def branch(condition: ir.Value, then: Body, otherwise: Body) -> list[ir.Value]:
    with drafted(then, "stablehlo.return") as (block, results):
        op = create("stablehlo.if", [condition], types_of(results), 2)
        for region, body in enumerate((block, otherwise)):
            add_region(op, [], body, "stablehlo.return", region)
    return list(op.results)


def while_loop(state: Sequence[ir.Value], goes_on: Body, step: Body) -> list[ir.Value]:
    op = create("stablehlo.while", state, types_of(state), 2)
    for region, body in enumerate((goes_on, step)):
        add_region(op, types_of(state), body, "stablehlo.return", region)
    return list(op.results)
