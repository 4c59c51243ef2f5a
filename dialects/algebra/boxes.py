"""When a load's tiles are boxes of a strided array, which is what TMA can copy.

An address is a sum of coordinates times strides. A coordinate is whatever a guard limits, or else
one atom, and its range is the array's extent, outside which a copy gives zeros just as a guard
does. So `96*d1 + d2 - 8` where `8 <= d2 < 88` reads an array of rows of 80, 96 apart, at
`(d2 - 8, d1)`. A tile is a box if each of its two sides moves one coordinate, in steps of 1.

The limits are those that the driver documents, so the rows of an array may not overlap. Extents,
strides and the start may be symbolic. There is no map of an empty array, so the load must then have
no tiles.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

from ..targets import VECTOR_BYTES
from .index import Dim, Index
from .index_map import Shape, dims_of
from .size import (
    Derived,
    Size,
    constant_part,
    hint,
    is_at_least,
    known_divisor,
    largest,
    limits,
    smallest,
    variables_of,
)
from .swizzle import FixedSwizzle

TENSOR_MAP_BYTES, TENSOR_MAP_ALIGNMENT = 128, 64
MOST_EXTENT = (1 << 31) - 1
"""Coordinates have 32 bits. A call checks the symbolic extents."""
_MOST_DIMS, _MOST_SIDE, _MOST_STRIDE = 5, 256, 1 << 40


class TensorView(NamedTuple):
    """What a tensor map says, but for its buffer's address. Dimensions go fastest first."""

    element_bytes: int
    extents: Sequence[Size]
    strides: Sequence[Size]
    """In bytes, of each dimension but the first."""
    box: Sequence[int]
    swizzle: int
    offset: Size
    """These two are in bytes too: the width of a swizzled row, and where the array starts."""
    is_tf32: bool = False
    """Whether a copy rounds its f32 elements to that."""
    windows: Sequence[Sequence[int]] = ()
    """For im2col, whose box is of channels and pixels. Of each dimension between the channels and
    the batch: where the first window starts, how far past the end the last may, and their step."""

    @property
    def sizes(self) -> tuple[Size, ...]:
        return *self.extents, *self.strides, self.offset

    @property
    def is_empty(self) -> bool:
        """At the sizes of a call. Then no copy uses the map."""
        return min(self.extents) <= 0

    def with_sizes(self, change: Callable[[Any], Any]) -> "TensorView":
        extents, strides = (tuple(map(change, row)) for row in (self.extents, self.strides))
        return self._replace(extents=extents, strides=strides, offset=change(self.offset))


class Boxes(NamedTuple):
    view: TensorView
    coordinates: tuple[Index, ...]
    """Of each point of the load, in the array. For im2col, of its window, and then within that."""
    swizzle: FixedSwizzle


class _Coordinate(NamedTuple):
    stride: Size
    value: Index
    extent: Size


def find_boxes(
    address: Index, guards: Sequence[Index], space: Shape, tile: Shape, size: int, elements: Size
) -> Boxes | None:
    """For a load of `size` bytes at a time, from a buffer of so many elements."""
    coordinates = _coordinates(address, guards)
    if not 2 <= len(coordinates) <= _MOST_DIMS or coordinates[0].stride != 1:
        return None
    strides, indices, extents = zip(*coordinates, strict=True)
    start = (address - Index.sum(zip(indices, strides, strict=True))).constant
    last = start + sum(each.stride * (each.extent - 1) for each in coordinates)
    if not (is_at_least(start, 0) and is_at_least(elements - 1, last)):
        return None
    if not all(_is_in_reach(x) and _has_tiles_only_with(x.extent, space) for x in coordinates):
        return None
    if not all(is_at_least(b.stride, a.stride * a.extent) for a, b in pairwise(coordinates)):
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
    unit = known_divisor(start, indices[0].substitute(corner).alignment, *strides[1:])
    if unit * size % VECTOR_BYTES or hint(strides[-1]) * size >= _MOST_STRIDE:
        return None

    swizzle = FixedSwizzle(tile, steps.index(moves[0]), size)
    box = swizzle.width, *(move.bounds[1] + 1 for move in moves[1:])
    if max(box) > _MOST_SIDE:
        return None
    in_bytes = tuple(stride * size for stride in strides[1:])
    view = TensorView(size, extents, in_bytes, box, swizzle.row_bytes, start * size)
    return Boxes(view, indices, swizzle)


def _is_in_reach(coordinate: _Coordinate) -> bool:
    """Whether no place outside the array wraps round into it, in 32 bits."""
    low, high = coordinate.value.bounds
    is_near = is_at_least(low, -MOST_EXTENT) and is_at_least(MOST_EXTENT + coordinate.extent, high)
    return is_near and hint(coordinate.extent) <= MOST_EXTENT


def _has_tiles_only_with(extent: Size, space: Shape) -> bool:
    """Whether it is proved that the space is empty if the array has nothing along this extent."""

    def counts_its_pieces(size: Size) -> bool:
        return constant_part(size) == 0 and all(
            isinstance(x, Derived) and x.kind == "//" and is_at_least(extent + x.right - 1, x.left)
            for x in variables_of(size)
        )

    return is_at_least(extent, 1) or any(
        is_at_least(extent * limits(size)[1], size) or counts_its_pieces(size) for size in space
    )


def _coordinates(address: Index, guards: Sequence[Index]) -> list[_Coordinate]:
    """By stride, each counted from the first value that is read. Empty if a guard limits none."""
    strides, rest = dict[Index, Size](), dict(address.terms)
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
        sign = 1 if hint(stride) > 0 else -1
        strides[index * sign] = stride * sign
    strides |= {Index([(atom, 1)]): stride for atom, stride in rest.items()}
    coordinates = []
    for index, stride in strides.items():
        lows = (-guard.constant for guard in guards if guard.variable_part == index)
        highs = (guard.constant for guard in guards if guard.variable_part == index * -1)
        low, high = reduce(largest, lows, index.bounds[0]), reduce(smallest, highs, index.bounds[1])
        coordinates.append(_Coordinate(stride, index - low, high - low + 1))
    return sorted(coordinates, key=lambda each: hint(each.stride))
