"""Sliding windows as a view, and pooling as a reduce over it.

Element (o, k) of the view is element o * stride + k * dilation of the padded input. Like any view,
it becomes an index map of its consumer.
"""

from collections.abc import Sequence
from itertools import product
from math import prod

from ....dialects.algebra.index import Index
from ....dialects.algebra.index_map import Shape, dims_of
from ....dialects.algebra.size import ceil_div, hint
from ....dialects.support.attributes import from_attribute
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, shape_of
from ..extents import any_symbolic
from ..indexed.building import Point, Tensors, Terms, at, each_at, number, pointwise
from ..indexed.scan import MOST_IN_ORDER
from ..indexed.scan_op import ScanOp
from ..rewriting import scalar_constant
from ..tensors import SYMBOLIC, Padding, element_of, indexed_view, is_float, pad, reduce
from .indexed import as_results, combiner_of

_MOST_UNROLLED = 16


def expand_reduce_window(op: ir.OpView) -> Sequence[ir.Value]:
    count, shape = len(op.results), shape_of(op.results[0])
    rank = len(shape)
    sizes, strides, dilations = (
        window_numbers(op, f"window_{name}", rank)
        for name in ("dimensions", "strides", "dilations")
    )
    inputs, initial = list(op.operands)[:count], list(op.operands)[count:]
    padding, combiner = window_padding(op, "base_dilations", rank), combiner_of(body_of(op))
    if combiner.op.startswith(("max", "min")) or (
        "add" in combiner.op and scalar_constant(initial[0]) == 0
    ):
        axes = zip(shape_of(inputs[0]), shape, sizes, strides, dilations, padding, strict=True)
        trimmed = [_without_idle_taps(*axis) for axis in axes]
        sizes, padding = [size for size, _ in trimmed], [edges for _, edges in trimmed]
    sliding = [axis for axis in range(rank) if sizes[axis] != 1]
    box = (*shape, *(sizes[axis] for axis in sliding))
    dims = coordinates_in(box)
    coordinates = [dims[axis] * strides[axis] for axis in range(rank)]
    for axis, step in zip(sliding, dims[rank:], strict=True):
        coordinates[axis] += step * dilations[axis]

    windows = [
        indexed_view(pad(tensor, fill, padding), box, coordinates)
        for tensor, fill in zip(inputs, initial, strict=True)
    ]
    is_small = hint(prod(shape)) <= MOST_IN_ORDER and not any_symbolic(sizes)
    is_small = is_small and 0 < prod(box[rank:]) <= _MOST_UNROLLED
    windows, initial = as_results(windows, op), as_results(initial, op)
    is_pair = count == 2 and all(map(is_float, windows))
    if is_small and (combiner.op == "addf" or is_pair):  # As a complex product's parts are
        return as_results(_in_order(windows, initial, shape, combiner), op)
    return reduce(windows, initial, range(rank, len(box)), body_of(op))


def _without_idle_taps(
    extent: int, count: int, size: int, stride: int, dilation: int, padding: Padding
) -> tuple[int, Padding]:
    """Those that meet only padding in every window, as in a pool that is wider than its image."""
    low, high, gaps = padding
    if gaps or any_symbolic((extent, count, size, stride, dilation, low, high)):
        return size, padding
    first = max(0, ceil_div(low - (count - 1) * stride, dilation))
    stop = min(size, ceil_div(low + extent, dilation))
    if first >= stop or not count:
        return size, padding
    return stop - first, (low - first * dilation, high - (size - stop) * dilation, 0)


def _in_order(windows: Tensors, initial: Tensors, shape: Shape, combiner: ScanOp) -> Tensors:
    """Threads could gain nothing by sharing so few sums, so they round as a plain loop would."""
    wide = combiner.accumulating_in(windows)

    def total(point: Point) -> Terms:
        so_far: Terms = [
            at(start, ()).to_float(element_of(x)) for start, x in zip(initial, wide, strict=True)
        ]
        for place in product(*map(range, shape_of(wide[0])[len(shape) :])):
            so_far = combiner.combine(so_far, each_at(wide, (*point, *map(number, place))))
        return so_far

    return pointwise(shape, total)


def window_padding(op: ir.OpView, dilation: str, rank: int) -> list[Padding]:
    edges = [0] * 2 * rank
    if SYMBOLIC + "padding" in op.attributes:
        edges = from_attribute(op.attributes[SYMBOLIC + "padding"])
    elif "padding" in op.attributes:
        edges = [op.attributes["padding"][position] for position in range(2 * rank)]
    gaps = [step - 1 for step in window_numbers(op, dilation, rank)]
    return list(zip(edges[::2], edges[1::2], gaps, strict=True))


def window_numbers(op: ir.OpView, name: str, rank: int) -> Sequence[int]:
    """A window's sizes, strides or dilations, which are ones if they are left out."""
    name = SYMBOLIC + name if SYMBOLIC + name in op.attributes else name
    return (name in op.attributes and from_attribute(op.attributes[name])) or (1,) * rank


def coordinates_in(shape: Sequence[int]) -> list[Index]:
    return [Index.of(dim) for dim in dims_of(shape)]
