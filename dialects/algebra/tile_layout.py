"""Tile layouts: which register of which thread holds each element of a tile.

The tile's dimensions are grouped into axes, and each axis is padded to a power of two. An element's
position is its row-major number in that padded box, and three linear layouts map register, lane
and warp bits to it. Each bit goes to one bit of the position, or to none.

Most axes are one dimension. Merging is how odd extents keep every lane busy: 1024 RGB pixels as
one axis are a flat run of 3072 that any vector width divides. They pad to 4096, but the top two
bits belong to registers, and a register that lies wholly in the padding is never generated.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod

from .index import Dim, Index
from .index_map import Shape, delinearize
from .linear_layout import LinearLayout, ceil_log2

Axis = tuple[int, ...]
"""Dimensions of the tile, slowest first."""


def axis_bits(tile: Shape, axes: Sequence[Axis]) -> dict[Axis, list[int]]:
    """The bits of the position that belong to each axis, lowest first."""
    bits, used = {}, 0
    for axis in sorted(axes, reverse=True):
        count = ceil_log2(prod(tile[dim] for dim in axis))
        bits[axis] = [1 << bit for bit in range(used, used + count)]
        used += count
    return bits


@dataclass(frozen=True)
class TileLayout:
    tile: Shape
    axes: tuple[Axis, ...]
    """Sorted. Dimensions of which the tile holds one element are left out."""
    register: LinearLayout
    lane: LinearLayout
    warp: LinearLayout

    @staticmethod
    def for_one_thread(tile: Shape) -> TileLayout:
        axes = tuple((dim,) for dim, size in enumerate(tile) if size > 1)
        bits = tuple(bit for bits in axis_bits(tile, axes).values() for bit in bits)
        return TileLayout(tile, axes, LinearLayout(bits), LinearLayout(()), LinearLayout(()))

    @property
    def thread(self) -> LinearLayout:
        return self.lane + self.warp

    @cached_property
    def bits(self) -> dict[Axis, list[int]]:
        return axis_bits(self.tile, self.axes)

    @property
    def padded_size(self) -> int:
        return 1 << sum(map(len, self.bits.values()))

    @property
    def is_valid(self) -> bool:
        """Whether every element is held, and every bit selects one bit of the position or none."""
        listed = sorted(dim for axis in self.axes for dim in axis)
        if not all(self.axes) or listed != [dim for dim, size in enumerate(self.tile) if size > 1]:
            return False
        images = sorted(filter(None, (self.register + self.thread).images))
        return images == sorted(bit for bits in self.bits.values() for bit in bits)

    @cached_property
    def holder(self) -> LinearLayout:
        """From a position to the first who holds it: the thread's bits, then the register's."""
        return (self.thread + self.register).inverse()

    def extent(self, axis: Axis) -> int:
        return prod(self.tile[dim] for dim in axis)

    def mask(self, dims: Sequence[int]) -> int:
        """The bits of the position that tell elements apart along these dimensions."""
        return sum(sum(bits) for axis, bits in self.bits.items() if axis[0] in dims)

    def partial_results(self, reduced: Sequence[int]) -> int:
        """How many values the warps must exchange to reduce along these dimensions."""
        mask = self.mask(reduced)
        if not any(image & mask for image in self.warp.images):
            return 0
        apart = [image for image in (self.register + self.lane).images if not image & mask]
        return self.warp.size << len(apart)

    def position(self, point: Sequence[int]) -> int:
        """Of the element with these coordinates in the tile."""
        return sum(
            reduce(lambda distance, dim: distance * self.tile[dim] + point[dim], axis, 0) * bits[0]
            for axis, bits in self.bits.items()
        )

    def distances(self, position: int) -> dict[Axis, int]:
        """How far along each axis a position lies."""
        return {axis: (position & sum(bits)) // bits[0] for axis, bits in self.bits.items()}

    def leading(self, position: int, count: int) -> int:
        """The same in a tile of only the first dimensions, if none is merged."""
        return position >> self.mask(range(count, len(self.tile))).bit_length()

    def is_padding(self, position: int) -> bool:
        """If so, then so is every position that has these bits and more."""
        return any(step >= self.extent(axis) for axis, step in self.distances(position).items())

    def places(self, thread: Dim) -> dict[int, dict[Axis, Index]]:
        """For each register that holds anything: how far along each axis its element lies."""
        steps = [self.distances(image) for image in self.thread.images]
        start = {
            axis: Index.sum((bit_of(thread, n), step[axis]) for n, step in enumerate(steps))
            for axis in self.bits
        }
        return {
            register: {axis: start[axis] + step for axis, step in self.distances(position).items()}
            for register, position in enumerate(map(self.register, range(self.register.size)))
            if not self.is_padding(position)
        }

    def coordinates(self, place: dict[Axis, Index]) -> list[Index]:
        """An element's coordinates in the tile. Padding overflows an axis's first dimension."""
        coordinates = [Index.of(0)] * len(self.tile)
        for axis, distance in place.items():
            digits = delinearize(distance, [self.tile[dim] for dim in axis])
            for dim, digit in zip(axis, digits, strict=True):
                coordinates[dim] = digit
        return coordinates

    def replica(self, thread: Dim) -> Index:
        """0 in exactly one of the threads that hold the same elements."""
        spare = (n for n, image in enumerate(self.thread.images) if not image)
        return Index.sum((bit_of(thread, n), 1 << n) for n in spare)


def bit_of(thread: Dim, number: int) -> Index:
    return Index.of(thread) // (1 << number) % 2
