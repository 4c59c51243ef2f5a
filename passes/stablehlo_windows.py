"""Convolution and pooling, as a product or a reduce over a view of sliding windows.

Element (o, k) of the view is element o * stride + k * dilation of the padded input. So a 1-D
convolution is the product of an [output, kernel, channel] view with the weights, whatever its
dimension numbers. Like any view, this one becomes an index map of its consumer.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import inf, prod
from typing import Any

from ..dialects.attributes import from_attribute
from ..dialects.constants import constant_array
from ..dialects.index import Index
from ..dialects.index_map import IndexMap, dims_of
from ..dialects.mlir import ir, stablehlo
from ..dialects.ops import add_block, body_of, create, defining_op, name_of, shape_of, tensor_type
from .arithmetic.term import Term, integer
from .indexed.building import (
    Point,
    Tensors,
    Terms,
    along,
    at,
    choose,
    digits,
    divided,
    each_at,
    fold,
    negated,
    number,
    pointwise,
)
from .indexed.scan import scan
from .indexed.sort import position_at
from .signature import signless
from .stablehlo_indexed import as_function, as_results, combiner_of, without_signs
from .stablehlo_ops import array, broadcast, build, convert, splat

Padding = tuple[int, int, int]
"""Elements before, after and between those of one dimension."""

_IDENTITIES = {"addf": 0, "addi": 0, "xori": 0, "mulf": 1, "muli": 1}
"""The other associative ops are not changed by meeting a value twice."""
_KEEP_IDENTITIES = "stablehlo.broadcast_in_dim", "stablehlo.convert", "stablehlo.reshape"
_LONG_AXIS = 64


def expand_reduce_window(op: ir.OpView) -> Sequence[ir.Value]:
    return _running_totals(op) or _reduced_windows(op)


def _running_totals(op: ir.OpView) -> Sequence[ir.Value] | None:
    """Windows that each reach back to the start of one axis, or on to its end, are a scan."""
    count, shape = len(op.results), shape_of(op.operands[0])
    sizes, *steps = (
        _numbers(op, f"window_{name}", len(shape))
        for name in ("dimensions", "strides", "dilations")
    )
    sliding, padding = (
        [a for a, size in enumerate(sizes) if size > 1],
        _padding(op, "base_dilations", len(shape)),
    )
    if len(sliding) != 1 or any(step != 1 for each in steps for step in each):
        return None
    [axis], combiner = sliding, combiner_of(body_of(op))
    reach, plain = sizes[axis] - 1, [(0, 0, 0)] * len(shape)
    forwards, backwards = (list(along(plain, axis, p)) for p in ((reach, 0, 0), (0, reach, 0)))
    if padding not in (forwards, backwards) or sizes[axis] < shape[axis]:
        return None
    if not _counts_once(op.operands[count], combiner.op, shape[axis]):
        return None

    def turned(tensors: Tensors) -> Tensors:
        flips = (build("reverse", [x], shape, dimensions=array([axis])) for x in tensors)
        return tensors if padding == forwards else list(flips)

    operands = (op.operands[:count], op.operands[count:])
    inputs, initial = (without_signs(as_results(side, op)) for side in operands)
    totals = turned(scan(turned(inputs), axis, replace(combiner, identity=initial)))
    results = pointwise(shape, lambda p: combiner.combine(each_at(initial, ()), each_at(totals, p)))
    return as_results(results, op)


def _counts_once(initial: ir.Value, combiner: str, extent: int) -> bool:
    """Whether it is all the same how often the first value, which is also the padding, is taken.

    StableHLO lets us assume so, but we do so only of an unknown combiner, as in a logsumexp, and
    then only of an infinity or on a long axis.
    """
    if combiner not in _IDENTITIES:
        return bool(combiner) or extent > _LONG_AXIS or _constant_of(initial) in (-inf, inf)
    return _constant_of(initial) == _IDENTITIES[combiner]


def _constant_of(scalar: ir.Value) -> float | None:
    source = defining_op(scalar)
    while source is not None and name_of(source) in _KEEP_IDENTITIES:
        source = defining_op(source.operands[0])
    if source is None or name_of(source) != "stablehlo.constant":
        return None
    return float(constant_array(source).item())


def _reduced_windows(op: ir.OpView) -> Sequence[ir.Value]:
    count, shape = len(op.results), shape_of(op.results[0])
    rank = len(shape)
    sizes, strides, dilations = (
        _numbers(op, f"window_{name}", rank) for name in ("dimensions", "strides", "dilations")
    )
    sliding = [axis for axis in range(rank) if sizes[axis] > 1]
    box = (*shape, *(sizes[axis] for axis in sliding))
    dims = _coordinates(box)
    coordinates = [dims[axis] * strides[axis] for axis in range(rank)]
    for axis, step in zip(sliding, dims[rank:], strict=True):
        coordinates[axis] += step * dilations[axis]

    inputs, initial = list(op.operands)[:count], list(op.operands)[count:]
    padding = _padding(op, "base_dilations", rank)
    windows = [
        indexed_view(_pad(tensor, fill, padding), box, coordinates)
        for tensor, fill in zip(inputs, initial, strict=True)
    ]
    reduce = create(
        "stablehlo.reduce",
        [*windows, *initial],
        [result.type for result in op.results],
        regions=1,
        dimensions=array(range(rank, len(box))),
    )
    body_of(op).append_to(reduce.regions[0])
    return list(reduce.results)


def expand_select_and_scatter(op: ir.OpView) -> Sequence[ir.Value]:
    """Each window notes its choice, and each element then asks the windows that it lies in."""
    [operand], shape = without_signs(op.operands[:1]), shape_of(op.result)
    source, initial = (without_signs(as_results([x], op))[0] for x in op.operands[1:])
    if 0 in shape + shape_of(source):
        return as_results([broadcast(initial, shape)], op)
    sizes, strides = (_numbers(op, f"window_{n}", len(shape)) for n in ("dimensions", "strides"))
    padding = [(low, high, 0) for low, high, _ in _padding(op, "", len(shape))]
    choices = _choices(op, operand, sizes, strides, padding)
    reach = [-(-size // stride) for size, stride in zip(sizes, strides, strict=True)]
    # Windows that are not there choose nothing. They make every read a view.
    margins = [
        (
            count - 1 + max(-(low // stride), 0),
            max((extent + low - 1) // stride + 1 - windows, 0),
            0,
        )
        for count, extent, (low, _, _), stride, windows in zip(
            reach, shape, padding, strides, shape_of(source), strict=True
        )
    ]
    choices = _pad(choices, splat(-1, (), choices.type.element_type), margins)
    source, combiner = _pad(source, initial, margins), combiner_of(op.regions[1].blocks[0])

    def step(point: Point, step: Term, so_far: Terms) -> Terms:
        window, offset, is_inside = [], number(0), number(1, integer(1))
        for axis, nth in enumerate(digits(step, reach)):
            stride, margin = strides[axis], margins[axis][0] - reach[axis] + 1
            last, within = divided(point[axis] + (padding[axis][0] + margin * stride), stride)
            place = within + (number(reach[axis] - 1) - nth) * stride
            window.append(last + nth)
            offset, is_inside = (
                offset * sizes[axis] + place,
                is_inside & place.compare("slt", sizes[axis]),
            )
        chose = position_at(choices, window).compare("eq", offset) & is_inside
        return choose(chose, combiner.combine(so_far, [at(source, window)]), so_far)

    return as_results(fold(shape, prod(reach), lambda _: [at(initial, ())], step), op)


def _choices(
    op: ir.OpView,
    operand: ir.Value,
    sizes: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[Padding],
) -> ir.Value:
    """For each window, the place in it of the element that it selects. Padding is never that."""
    keeps, element = as_function(body_of(op)), operand.type.element_type
    padded = _pad(operand, splat(0, (), element), padding)

    def step(point: Point, step: Term, so_far: Terms) -> Terms:
        places, is_real = [], number(1, integer(1))
        for axis, offset in enumerate(digits(step, sizes)):
            places.append(point[axis] * strides[axis] + offset)
            is_real &= (places[-1] - padding[axis][0]).compare("ult", shape_of(operand)[axis])
        rival = [at(padded, places), step.apply("arith.index_cast", to=integer(32))]
        loses = so_far[1].compare("sge", 0) & keeps([so_far[0], rival[0]])[0]
        return choose(is_real & negated(loses), rival, so_far)

    windows = shape_of(op.operands[1])
    return fold(
        windows, prod(sizes), lambda _: [number(0, element), number(-1, integer(32))], step
    )[1]


def expand_convolution(op: ir.OpView) -> Sequence[ir.Value]:
    """[group, batch, output..., kernel..., feature] times [group, kernel..., feature, filter]."""
    numbers = stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"])
    result, spatial = shape_of(op.result), numbers.output_spatial_dimensions
    if 0 in result:
        return [splat(0, result, op.result.type.element_type)]
    groups = op.attributes["feature_group_count"].value * op.attributes["batch_group_count"].value
    windows, filters = _input_windows(op, numbers, groups), _filters(op, numbers, groups)

    rank = len(spatial)
    contraction = stablehlo.DotDimensionNumbers.get(
        lhs_batching_dimensions=[0],
        rhs_batching_dimensions=[0],
        lhs_contracting_dimensions=list(range(2 + rank, 3 + 2 * rank)),
        rhs_contracting_dimensions=list(range(1, 2 + rank)),
    )
    width = shape_of(filters)[-1]
    shape = (*shape_of(windows)[: 2 + rank], width)
    element = op.result.type.element_type
    product = build(
        "dot_general", [windows, filters], shape, element, dot_dimension_numbers=contraction
    )

    # Back to the result's order, with the group as the slow part of the feature.
    axes = {numbers.output_batch_dimension: [1], numbers.output_feature_dimension: [0, 2 + rank]}
    axes |= {axis: [2 + position] for position, axis in enumerate(spatial)}
    order = [axis for position in sorted(axes) for axis in axes[position]]
    ordered = build("transpose", [product], [shape[a] for a in order], permutation=array(order))
    return [build("reshape", [ordered], result)]


def _input_windows(op: ir.OpView, numbers: Any, groups: int) -> ir.Value:
    (tensor, kernel), spatial = op.operands, numbers.input_spatial_dimensions
    rank, result = len(spatial), shape_of(op.result)
    batches = result[numbers.output_batch_dimension]
    features = shape_of(kernel)[numbers.kernel_input_feature_dimension]
    outputs = [result[axis] for axis in numbers.output_spatial_dimensions]
    sizes = [shape_of(kernel)[axis] for axis in numbers.kernel_spatial_dimensions]
    box = (groups, batches, *outputs, *sizes, features)
    group, batch, *places, feature = _coordinates(box)
    if op.attributes["batch_group_count"].value > 1:
        batch += group * batches
    else:
        feature += group * features

    coordinates = {numbers.input_batch_dimension: batch, numbers.input_feature_dimension: feature}
    strides, dilations = _numbers(op, "window_strides", rank), _numbers(op, "rhs_dilation", rank)
    for i, axis in enumerate(spatial):
        coordinates[axis] = places[i] * strides[i] + places[rank + i] * dilations[i]
    padding = dict(zip(spatial, _padding(op, "lhs_dilation", rank), strict=True))
    zero, axes = splat(0, (), tensor.type.element_type), range(rank + 2)
    padded = _pad(tensor, zero, [padding.get(axis, (0, 0, 0)) for axis in axes])
    return indexed_view(padded, box, [coordinates[axis] for axis in axes])


def _filters(op: ir.OpView, numbers: Any, groups: int) -> ir.Value:
    kernel, spatial = op.operands[1], numbers.kernel_spatial_dimensions
    shape, inner = shape_of(kernel), [*spatial, numbers.kernel_input_feature_dimension]
    if "window_reversal" in op.attributes:
        flags = zip(spatial, op.attributes["window_reversal"], strict=True)
        if reversed_axes := [axis for axis, flag in flags if flag]:
            kernel = build("reverse", [kernel], shape, dimensions=array(reversed_axes))
    width = shape[numbers.kernel_output_feature_dimension] // groups
    box = (groups, *(shape[axis] for axis in inner), width)
    group, *places, output = _coordinates(box)
    coordinates = dict(zip(inner, places, strict=True))
    coordinates[numbers.kernel_output_feature_dimension] = group * width + output
    return indexed_view(kernel, box, [coordinates[axis] for axis in range(len(shape))])


def indexed_view(source: ir.Value, shape: Sequence[int], coordinates: Sequence[Index]) -> ir.Value:
    """A generic that only copies. linalg wants its integers signless."""
    original, element = source.type.element_type, signless(source.type).element_type
    if 0 in shape:
        return splat(0, shape, original)
    source, result = _crop(source, coordinates), tensor_type(shape, element)
    generic = create(
        "linalg.generic",
        [convert(source, element), create("tensor.empty", [], [result]).result],
        [result],
        regions=1,
        indexing_maps=[IndexMap(tuple(shape), tuple(coordinates)), _identity(len(shape))],
        iterator_types=[ir.Attribute.parse("#linalg.iterator_type<parallel>")] * len(shape),
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([1, 1]),
    )
    block = add_block(generic, [element, element])
    with ir.InsertionPoint(block):
        create("linalg.yield", [block.arguments[0]])
    return convert(generic.result, original)


def _crop(tensor: ir.Value, coordinates: Sequence[Index]) -> ir.Value:
    """Drops what no window reaches: where a coordinate is a bare loop, linalg wants its extent."""
    shape = tuple(coordinate.bounds[1] + 1 for coordinate in coordinates)
    if shape == shape_of(tensor):
        return tensor
    starts, steps = array([0] * len(shape)), array([1] * len(shape))
    return build(
        "slice", [tensor], shape, start_indices=starts, limit_indices=array(shape), strides=steps
    )


def _pad(tensor: ir.Value, fill: ir.Value, padding: Sequence[Padding]) -> ir.Value:
    if not any(map(any, padding)):
        return tensor
    shape = [
        low + high + extent + max(extent - 1, 0) * between
        for extent, (low, high, between) in zip(shape_of(tensor), padding, strict=True)
    ]
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    columns = dict(zip(names, map(array, zip(*padding, strict=True)), strict=True))
    return build("pad", [tensor, fill], shape, **columns)


def _padding(op: ir.OpView, dilation: str, rank: int) -> list[Padding]:
    edges = [0] * 2 * rank
    if "padding" in op.attributes:
        edges = [op.attributes["padding"][position] for position in range(2 * rank)]
    gaps = [step - 1 for step in _numbers(op, dilation, rank)]
    return list(zip(edges[::2], edges[1::2], gaps, strict=True))


def _numbers(op: ir.OpView, name: str, rank: int) -> Sequence[int]:
    """A window's sizes, strides or dilations, which are ones if they are left out."""
    return (name in op.attributes and from_attribute(op.attributes[name])) or (1,) * rank


def _coordinates(shape: Sequence[int]) -> list[Index]:
    return [Index.of(dim) for dim in dims_of(shape)]


def _identity(rank: int) -> ir.Attribute:
    return ir.AffineMapAttr.get(ir.AffineMap.get_identity(rank))
