"""Reads and writes at positions that data decides."""

from collections.abc import Mapping, Sequence

from ....dialects.algebra.size import is_symbolic
from ....dialects.support.elements import integer
from ....dialects.support.mlir import ir, stablehlo
from ....dialects.support.ops import create, shape_of
from ..extents import (
    require_alike,
    require_at_least,
)
from .basic import (
    Operand,
    array,
    build_op,
    element_of,
    full,
    reshape,
)
from .reductions import (
    combining,
    with_body,
)


def gather(value: ir.Value, axes: Sequence[int], indices: ir.Value, batches: int = 0) -> ir.Value:
    """The last dimension of `indices` holds a position along each of the adjacent `axes`.

    Its other dimensions take their place. The first `batches` of both tensors run together.
    """
    require_alike([shape_of(value)[:batches], shape_of(indices)], "as the batches of a gather")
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
    # A symbolic size is read from the result's type.
    sizes = array(
        1 if i in axes or i < batches or is_symbolic(n) else n for i, n in enumerate(whole)
    )
    return build_op("gather", [value, indices], shape, dimension_numbers=numbers, slice_sizes=sizes)


def scatter(
    value: ir.Value,
    axes: Sequence[int],
    indices: ir.Value,
    updates: ir.Value,
    window: Sequence[int],
    combiner: str | None,
    is_unique: bool = False,
) -> ir.Value:
    """The last dimension of `indices` holds a position along each of the `axes`.

    `window` has the dimension of the updates for each of the value's other axes.
    """
    axes, vector = list(axes), indices.type.rank - 1
    rows = tuple(n for dim, n in enumerate(shape_of(updates)) if dim not in window)
    require_alike([shape_of(indices)[:-1], rows], "since a scatter has an index for each update")
    others = (n for axis, n in enumerate(shape_of(value)) if axis not in axes)
    for extent, dim in zip(others, window, strict=False):
        require_at_least(extent, shape_of(updates)[dim], "so that a scatter's updates fit")
    numbers = stablehlo.ScatterDimensionNumbers.get(list(window), axes, [], [], axes, vector)
    operands = [value, indices, updates]
    op = create("stablehlo.scatter", operands, [value.type], 1, scatter_dimension_numbers=numbers)
    if is_unique:
        op.attributes["unique_indices"] = ir.BoolAttr.get(True)
    body = combining(combiner) if combiner else lambda _, new: [new]
    return with_body(op, [element_of(value)] * 2, body)[0]


def update_slice(value: ir.Value, piece: ir.Value, starts: Mapping[int, Operand]) -> ir.Value:
    """A start is a number or a tensor of one element, and 0 along the axes that have none."""
    for extent, size in zip(shape_of(value), shape_of(piece), strict=False):
        require_at_least(extent, size, "so that an update fits in its tensor")
    shape = shape_of(value)
    given = [starts.get(axis, 0) for axis in range(len(shape))]
    corner = [
        reshape(x, ()) if isinstance(x, ir.Value) else full(x, (), integer(64)) for x in given
    ]
    return build_op("dynamic_update_slice", [value, piece, *corner], shape)
