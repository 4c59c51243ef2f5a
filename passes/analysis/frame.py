"""What one thread sees of a stage: where its registers lie, and which of them form vectors.

Vectors are found, not assumed. Each register's address is an index in the numbers of the tile and
of the thread. Registers whose addresses differ by consecutive constants, under the same guards,
move as one, if the coefficients prove that the first is aligned for every thread of every block.
"""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from math import gcd, prod
from typing import Generic, TypeVar

from ...dialects.index import Dim, Index
from ...dialects.index_map import Shape, dims_of
from ...dialects.targets import VECTOR_BYTES
from ...dialects.tile_layout import Axis, TileLayout
from .terms import simplest_guards

Guards = tuple[Index, ...]
Context = TypeVar("Context", bound=Hashable)


class Frame:
    def __init__(self, space: Shape, tile: Shape, threads: int) -> None:
        self.dims, self.tile = dims_of(space), tile
        self.tile_numbers = dims_of(-(-e // size) for e, size in zip(space, tile, strict=True))
        self.thread = Dim(len(space), threads)
        self.places = cache(self._places)
        self.points = cache(self._points)

    def _places(self, layout: TileLayout) -> dict[int, dict[Axis, Index]]:
        return layout.places(self.thread)

    def _points(self, layout: TileLayout) -> dict[int, dict[Dim, Index]]:
        """For each register, its element's coordinates in the whole space."""
        corner = [
            Index.of(number) * size
            for number, size in zip(self.tile_numbers, self.tile, strict=True)
        ]
        return {
            register: {
                dim: corner[dim.position] + inner
                for dim, inner in zip(self.dims, layout.coordinates(place), strict=True)
            }
            for register, place in self.places(layout).items()
        }

    def within_tile(self, layout: TileLayout, register: int) -> list[Index]:
        place = self.places(layout)[register]
        return [layout.extent(axis) - 1 - distance for axis, distance in place.items()]

    def within_space(self, layout: TileLayout, register: int, dims: Collection[Dim]) -> list[Index]:
        """The conditions under which a register's coordinates along some dimensions are real."""
        conditions = []
        for axis, distance in self.places(layout)[register].items():
            # Only an axis's first dimension can be cut short. Counting in elements of the whole
            # axis gives all of a vector the same condition.
            first, size = self.dims[axis[0]], layout.extent(axis)
            if first in dims:
                total = prod(self.dims[dim].extent for dim in axis)
                passed = Index.of(self.tile_numbers[first.position]) * size
                conditions += [size - 1 - distance, total - 1 - passed - distance]
        return conditions

    def access(
        self, layout: TileLayout, register: int, address: Index, guards: Guards = ()
    ) -> tuple[Index, Guards]:
        """One register's address, and when it may be touched."""
        point = self.points(layout)[register]
        dims = address.dims.union(*(guard.dims for guard in guards))
        conditions = [guard.substitute(point) for guard in guards]
        conditions += self.within_space(layout, register, dims)
        return address.substitute(point), simplest_guards(conditions)

    def store(self, layout: TileLayout, register: int, address: Index) -> tuple[Index, Guards]:
        """As `access`. Of the registers that hold the same element, only the first writes it."""
        at, conditions = self.access(layout, register, address)
        place = self.places(layout)[register]
        copies = [place[axis] for axis in place if not address.slope(self.dims[axis[0]])]
        firsts = (copy * -1 for copy in (*copies, layout.replica(self.thread)))
        return at, simplest_guards([*conditions, *firsts])


@dataclass(frozen=True)
class Vector(Generic[Context]):
    address: Index
    context: Context
    """What its elements have in common, such as their guards."""
    registers: list[list[int]]
    """For each element, the registers that have its address."""


def find_vectors(
    accesses: Mapping[int, tuple[Index, Context]], element_bytes: int, multiple: int = 0
) -> list[Vector[Context]]:
    """Covers the registers with the widest aligned vectors there are.

    Something unknown, a multiple of `multiple`, may be added to the addresses.
    """
    families: dict[tuple[Index, Context], dict[int, list[int]]] = {}
    for register, (address, context) in accesses.items():
        family = families.setdefault((address.variable_part, context), {})
        family.setdefault(address.constant, []).append(register)
    vectors = []
    for (base, context), family in families.items():
        for start in sorted(family):
            if start not in family:
                continue
            width = gcd(VECTOR_BYTES // element_bytes, multiple)
            while (base + start).alignment % width or any(
                start + step not in family for step in range(width)
            ):
                width //= 2
            registers = [family.pop(start + step) for step in range(width)]
            vectors.append(Vector(base + start, context, registers))
    return vectors
