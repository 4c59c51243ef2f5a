"""When a load's tiles are boxes of a strided array, which is what TMA can copy.

An address is a sum of coordinates times strides. A coordinate is whatever a guard limits, or else
one atom, and its range is the array's extent, outside which a copy gives zeros just as a guard
does. So `96*d1 + d2 - 8` where `8 <= d2 < 88` reads an array of rows of 80, 96 apart, at
`(d2 - 8, d1)`. A tile is a box if each of its two sides moves one coordinate, in steps of 1.

The limits are those that the driver documents, so the rows of an array may not overlap. A tensor
map is fixed by the compile, so no size may be symbolic.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ..targets import VECTOR_BYTES
from .index import Dim, Index
from .index_map import Shape, dims_of
from .size import is_symbolic
from .swizzle import FixedSwizzle

TENSOR_MAP_BYTES, TENSOR_MAP_ALIGNMENT = 128, 64
_MOST_DIMS, _MOST_EXTENT, _MOST_STRIDE = 5, 1 << 31, 1 << 40


class TensorView(NamedTuple):
    """What a tensor map says, but for its buffer's address. Dimensions go fastest first."""

    element_bytes: int
    extents: Sequence[int]
    strides: Sequence[int]
    """In bytes, of each dimension but the first."""
    box: Sequence[int]
    swizzle: int
    offset: int
    """These two are in bytes too: the width of a swizzled row, and where the array starts."""


class Boxes(NamedTuple):
    view: TensorView
    coordinates: tuple[Index, ...]
    """Of each point of the load, in the array."""
    swizzle: FixedSwizzle


class _Coordinate(NamedTuple):
    stride: int
    value: Index
    extent: int


def find_boxes(
    address: Index, guards: Sequence[Index], space: Shape, tile: Shape, size: int, elements: int
) -> Boxes | None:
    """For a load of `size` bytes at a time, from a buffer of so many elements."""
    if any(map(is_symbolic, (*space, elements))) or any(x.sizes for x in (address, *guards)):
        return None
    coordinates = _coordinates(address, guards)
    if not 2 <= len(coordinates) <= _MOST_DIMS or coordinates[0].stride != 1:
        return None
    strides, indices, extents = zip(*coordinates, strict=True)
    start = (address - Index.sum(zip(indices, strides, strict=True))).constant
    last = start + sum(each.stride * (each.extent - 1) for each in coordinates)
    if start < 0 or last >= elements or not all(0 < each < _MOST_EXTENT for each in extents):
        return None
    if any(inner.stride * inner.extent > outer.stride for inner, outer in pairwise(coordinates)):
        return None

    numbers = dims_of(-(-extent // side) for extent, side in zip(space, tile, strict=True))
    steps = [Index.of(Dim(len(space) + n, side)) for n, side in enumerate(tile)]
    corner = {
        d: Index.of(n) * side for d, n, side in zip(dims_of(space), numbers, tile, strict=True)
    }
    point = {dim: first + step for (dim, first), step in zip(corner.items(), steps, strict=True)}
    moves = [index.substitute(point) - index.substitute(corner) for index in indices]
    moving = [move for move in moves if move != Index.of(0)]
    if len(moving) != 2 or {*moving} != {*steps[1:]} or moves[0] not in moving:
        return None
    aligned = start, indices[0].substitute(corner).alignment, *strides[1:]
    if any(each * size % VECTOR_BYTES for each in aligned) or strides[-1] * size >= _MOST_STRIDE:
        return None

    swizzle = FixedSwizzle(tile, steps.index(moves[0]), size)
    box = swizzle.width, *(move.bounds[1] + 1 for move in moves[1:])
    in_bytes = tuple(stride * size for stride in strides[1:])
    view = TensorView(size, extents, in_bytes, box, swizzle.row_bytes, start * size)
    return Boxes(view, indices, swizzle)


def _coordinates(address: Index, guards: Sequence[Index]) -> list[_Coordinate]:
    """By stride, each counted from the first value that is read. Empty if a guard limits none."""
    strides, rest = dict[Index, int](), dict(address.terms)
    for guard in guards:
        index = guard.variable_part
        if index in strides or index * -1 in strides:
            continue
        if not index.terms:
            return []
        atom, scale = index.terms[0]
        stride = rest.get(atom, 0) // scale
        if any(rest.pop(atom, None) != stride * scale for atom, scale in index.terms):
            return []
        strides[index if stride > 0 else index * -1] = abs(stride)
    strides |= {Index([(atom, 1)]): stride for atom, stride in rest.items()}
    coordinates = []
    for index, stride in strides.items():
        low = max([index.bounds[0], *(-g.constant for g in guards if g.variable_part == index)])
        high = min(
            [index.bounds[1], *(g.constant for g in guards if g.variable_part == index * -1)]
        )
        coordinates.append(_Coordinate(stride, index - low, high - low + 1))
    return sorted(coordinates, key=lambda each: each.stride)
