"""The route by which a tile goes from one layout to another."""

from collections.abc import Collection, Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....dialects.algebra.index import Dim
from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.swizzle import derive_swizzle
from ....dialects.algebra.tile_layout import TileLayout
from ....dialects.targets import BANK_BYTES, BANK_ROW_BYTES, SHARED_BYTES, VECTOR_BYTES, WARP_SIZE
from ....dialects.tile.routes import Strides, route_fields, routes_within_warps, shared_bytes

_Integers = NDArray[np.int64]

_TOLERABLE = 3
"""Passes through the banks for each row's worth of data. At 4 they would limit a plain copy."""
_WORTH_SKIPPING = 4
"""With this many copies of each element, staging only one saves more than a swizzle does."""


def choose_route(
    writer: TileLayout, reader: TileLayout, size: int, ignored: Collection[int] = ()
) -> tuple[dict[str, Any], int]:
    """The `through` of a tile.convert, less its offset, and the shared memory that it needs.

    Along the `ignored` dimensions the tile is a broadcast.
    """
    is_linear = writer.axes == reader.axes and writer.padded_size * size <= SHARED_BYTES
    if within_warps := routes_within_warps(writer, reader):
        route = within_warps[0]
    elif is_linear and prod(writer.tile[dim] for dim in ignored) < _WORTH_SKIPPING:
        route = derive_swizzle(writer, reader, size)
    else:
        route = _best_strides(writer, reader, size, ignored)
    return route_fields(route), shared_bytes(route, writer.tile, size)


def _best_strides(
    writer: TileLayout, reader: TileLayout, size: int, ignored: Collection[int]
) -> Strides:
    """The fewest passes through the banks, as counted for the first warp of each side.

    Rotating costs arithmetic for each element, so it is kept for when padding is not enough.
    """
    sides = [_coordinates(writer), _coordinates(reader)]
    tolerable = _TOLERABLE * sum(side[0].size for side in sides) * size // BANK_ROW_BYTES

    def price(route: Strides) -> tuple[int, ...]:
        footprint = shared_bytes(route, writer.tile, size)
        passes = sum(_wavefronts(route.offset(side, size), size) for side in sides)
        return footprint > SHARED_BYTES, max(passes, tolerable), route.rotation, passes, footprint

    padded = dict.fromkeys(
        s for side in (writer, reader) for s in _padded_strides(side, size, ignored)
    )
    rotations = 0, max(1, BANK_BYTES // size)
    routes = (Strides(strides, rotation) for strides in padded for rotation in rotations)
    return min(routes, key=price)


def _padded_strides(layout: TileLayout, size: int, ignored: Collection[int]) -> Iterator[Shape]:
    """The tile in the order in which a layout walks it, with a small gap after some dimension."""
    walk = [*layout.thread.images, *layout.register.images]
    axes = sorted(layout.axes, key=lambda axis: min(map(walk.index, layout.bits[axis])))
    order = [dim for axis in axes for dim in reversed(axis) if dim not in ignored]
    gaps = sorted({max(1, gap // size) for gap in (1, BANK_BYTES, 8, VECTOR_BYTES)})
    for padded, gap in [(None, 0), *((dim, gap) for dim in order[:-1] for gap in gaps)]:
        strides, stride = [0] * len(layout.tile), 1
        for dim in order:
            strides[dim] = stride
            stride *= layout.tile[dim]
            if dim == padded:
                # An odd number of gaps keeps that width of vector aligned, and spreads the banks.
                stride = (-(-stride // gap) | 1) * gap
        yield tuple(strides)


def _coordinates(layout: TileLayout) -> _Integers:
    """Of the first warp's elements, by dimension, register and lane."""
    thread = Dim(0, layout.thread.size)
    lanes = np.arange(WARP_SIZE)
    rows = [
        [
            np.broadcast_to(c.evaluate({thread: lanes}), lanes.shape)
            for c in layout.coordinates(place)
        ]
        for place in layout.places(thread).values()
    ]
    return np.array(rows, dtype=np.int64).transpose(1, 0, 2)


def _wavefronts(addresses: _Integers, size: int) -> int:
    """The passes that a warp needs, given its elements' addresses by register and lane."""
    addresses = addresses[np.unique(addresses[:, 0], return_index=True)[1]]
    width = VECTOR_BYTES // size
    while not _forms_vectors(addresses, width):
        width //= 2
    unit = max(width * size, BANK_BYTES)
    banks = BANK_ROW_BYTES // unit
    served = np.sort((addresses[::width] * size // unit).reshape(-1, banks))
    distinct = np.diff(served, prepend=-1) != 0
    in_bank = (served % banks)[:, :, None] == np.arange(banks)
    return int((in_bank & distinct[:, :, None]).sum(axis=1).max(axis=1).sum())


def _forms_vectors(addresses: _Integers, width: int) -> bool:
    if len(addresses) % width:
        return False
    vectors = addresses.reshape(-1, width, WARP_SIZE)
    return bool((vectors[:, 0] % width == 0).all() and (np.diff(vectors, axis=1) == 1).all())
