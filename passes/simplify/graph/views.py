"""Constants, splats, and views that compose as they are built."""

from collections.abc import Sequence
from hashlib import sha256
from math import prod

import numpy as np

from ....dialects.algebra.gather import gather
from ....dialects.algebra.index import Index
from ....dialects.algebra.index_map import IndexMap, Shape, pieces_reached
from ....dialects.algebra.size import Size, is_symbolic
from ....dialects.support.constants import Array, dense_attribute
from ....dialects.support.mlir import ir
from .nodes import (
    Concat,
    Constant,
    Elementwise,
    Literal,
    Read,
    ScalarNode,
    TensorNode,
    View,
    replaced,
)
from .requirements import require_equal
from .scalars import is_tractable, literal

# A view remembers no more source ops than this, or a long chain would take quadratic time.
_MAX_LOCATIONS = 32
_SAMPLES = 64


def splat(shape: Sequence[Size], value: ScalarNode) -> TensorNode:
    return Elementwise(tuple(shape), literal(0, value.type) if 0 in shape else value)


def zeros(shape: Sequence[Size], element: ir.Type) -> TensorNode:
    return splat(shape, literal(0, element))


def is_zero(tensor: TensorNode) -> bool:
    """Of either sign."""
    return isinstance(tensor.uniform, Literal) and not tensor.uniform.value.value


def constant(array: Array, element: ir.Type, attribute: ir.Attribute | None = None) -> TensorNode:
    """`attribute`, if there is one that holds the array already, saves a copy."""
    if not array.size:
        return zeros(array.shape, element)
    # By bits, since NaN is equal to itself here and the two zeros differ.
    bits = array.view(f"u{array.itemsize}")
    sample = bits.flat[:: bits.size // _SAMPLES | 1]
    if (sample == sample[0]).all() and not (any(bits.strides) and (bits != sample[0]).any()):
        return splat(array.shape, Literal(dense_attribute(sample[:1], element).get_splat_value()))
    # Weights are read through only if a sample cannot tell them apart.
    node = Constant(array.shape, element, sample.tobytes())
    if node.is_held and not _are_equal(node.array, bits):
        node = Constant(array.shape, element, sha256(np.ascontiguousarray(bits).data).digest())
    return node.hold(bits, attribute)


def _are_equal(one: Array, other: Array) -> bool:
    return one.__array_interface__ == other.__array_interface__ or np.array_equal(one, other)


def view(
    source: TensorNode, index_map: IndexMap, locations: tuple[ir.Location, ...] = ()
) -> TensorNode:
    """The tensor whose element i is source[index_map(i)]. `locations` are of views it replaces."""
    shape = index_map.shape
    if 0 in shape:
        return zeros(shape, source.element)
    while not index_map.is_identity_on(source.shape):
        if source.uniform:
            return splat(shape, source.uniform)
        if isinstance(source, Constant) and _is_no_larger(index_map, source.shape):
            return constant(gather(source.array, index_map), source.element)
        if isinstance(source, Concat) and (piece := _only_piece(source, index_map)):
            source, index_map = piece
        elif not isinstance(source, View):
            node = View(source, index_map)
            node.locations = tuple(dict.fromkeys(locations + node.locations))[-_MAX_LOCATIONS:]
            return node
        elif composed := _compose(index_map, source.map):
            source, index_map, locations = source.source, composed, source.locations + locations
        else:
            copy = Read(source, IndexMap.identity(source.shape).results)
            source = Elementwise(source.shape, copy)
    return source


def reshape(source: TensorNode, shape: Sequence[Size]) -> TensorNode:
    return view(source, IndexMap.reshape(source.shape, shape))


def with_shape(tensor: TensorNode, shape: Shape, reason: str) -> TensorNode:
    """The same tensor. Its sizes must be these, though their expressions may differ."""
    if tensor.shape == shape:
        return tensor
    for own, wanted in zip(tensor.shape, shape, strict=True):
        require_equal(own, wanted, reason)
    return view(tensor, IndexMap.identity(shape))


def window(source: TensorNode, starts: Sequence[Size], shape: Sequence[Size]) -> TensorNode:
    return view(source, IndexMap.slice(shape, starts, [1] * len(shape)))


def _is_no_larger(index_map: IndexMap, source: Shape) -> bool:
    count = prod(index_map.shape)
    return not (is_symbolic(count) or index_map.sizes) and count <= prod(source)


def _compose(outer: IndexMap, inner: IndexMap) -> IndexMap | None:
    if not is_tractable([*outer.results, *inner.results]):
        return None
    composed = outer.then(inner)
    return composed if is_tractable(composed.results) else None


def _only_piece(concat: Concat, index_map: IndexMap) -> tuple[TensorNode, IndexMap] | None:
    coordinate = index_map.results[concat.axis]
    first, *others = pieces_reached(coordinate, concat.starts)
    if others:
        return None
    results = replaced(index_map.results, concat.axis, coordinate - concat.starts[first])
    return concat.pieces[first], IndexMap(index_map.shape, results)


def is_inside(coordinates: Sequence[Index], shape: Sequence[Size]) -> bool:
    """Whether the bounds prove it."""
    ranges = zip(coordinates, shape, strict=True)
    return all(index.is_within(extent) for index, extent in ranges)
