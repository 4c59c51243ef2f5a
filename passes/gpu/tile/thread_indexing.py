"""What one thread sees of a stage: where its registers lie, and when it may touch them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from math import prod

import numpy as np

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import Shape, dims_of
from ....dialects.algebra.tile_layout import Axis, TileLayout
from ....dialects.tile.routes import Strides
from ...kernel_ir.terms import simplest_guards
from .vectors import Guards, Points, Vector, count_requests, find_vectors

_SAMPLES = 4


@lru_cache(maxsize=32)
def thread_indexing(space: Shape, tile: Shape, threads: int) -> ThreadIndexing:
    """Tiling, prediction and code generation ask the same questions, so they share the answers."""
    return ThreadIndexing(space, tile, threads)


class ThreadIndexing:
    def __init__(self, space: Shape, tile: Shape, threads: int) -> None:
        self.dims, self.tile = dims_of(space), tile
        self.tile_numbers = dims_of(-(-e // size) for e, size in zip(space, tile, strict=True))
        self.thread = Dim(len(space), threads)
        self.places = cache(self._places)
        self.points = cache(self._points)
        self._ignored = cache(self._ignored_by)
        self.access = cache(self._access)
        self.store = cache(self._store)
        self._edges = cache(self._edges_of)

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

    def within_space(self, layout: TileLayout, register: int, dims: Collection[Dim]) -> list[Index]:
        """The conditions under which a register's coordinates along some dimensions are real."""
        edges = self._edges(layout, register).items()
        return [condition for first, both in edges if first in dims for condition in both]

    def _edges_of(self, layout: TileLayout, register: int) -> dict[Dim, Guards]:
        """By each axis's first dimension, the only one that can be cut short.

        Counting in elements of the whole axis gives all of a vector the same condition.
        """
        edges = {}
        for axis, distance in self.places(layout)[register].items():
            size, total = layout.extent(axis), prod(self.dims[dim].extent for dim in axis)
            passed = Index.of(self.tile_numbers[axis[0]]) * size
            edges[self.dims[axis[0]]] = simplest_guards(
                [size - 1 - distance, total - 1 - passed - distance]
            )
        return edges

    def _access(
        self, layout: TileLayout, register: int, address: Index, guards: Guards
    ) -> tuple[Index, Guards]:
        """One register's address, and when it may be touched."""
        point = self.points(layout)[register]
        dims = address.dims.union(*(guard.dims for guard in guards))
        conditions = [guard.substitute(point) for guard in guards]
        conditions += self.within_space(layout, register, dims)
        return address.substitute(point), simplest_guards(conditions)

    def _store(self, layout: TileLayout, register: int, address: Index) -> tuple[Index, Guards]:
        """As `access`. Of the registers that hold the same element, only the first writes it."""
        at, conditions = self.access(layout, register, address, ())
        return at, simplest_guards(
            [*conditions, *self._first_copy(layout, register, self._ignored(address))]
        )

    def staged(
        self, layout: TileLayout, route: Strides, element_bytes: int, writing: bool
    ) -> list[Vector[Guards]]:
        """One side's accesses to shared memory. Padding has no address, so it is masked."""
        ignored = [dim for dim, stride in enumerate(route.strides) if not stride]
        accesses = {}
        for register, place in self.places(layout).items():
            conditions = [layout.extent(axis) - 1 - distance for axis, distance in place.items()]
            conditions += self._first_copy(layout, register, ignored) if writing else []
            offset = route.offset(layout.coordinates(place), element_bytes)
            accesses[register] = offset, simplest_guards(conditions)
        return find_vectors(accesses, element_bytes)

    def sectors(self, vectors: Sequence[Vector[Guards]], element_bytes: int) -> tuple[float, float]:
        """The fewest sectors that a block's requests could touch, and those that they do.

        It is the mean over a few tiles, which may be aligned differently.
        """
        samples = np.arange(_SAMPLES)[:, None]
        values = {
            n: (samples * (2 * n.position + 1) + n.extent // 3) % n.extent
            for n in self.tile_numbers
        }
        values[self.thread] = np.arange(self.thread.extent)[None]
        weights = np.full(_SAMPLES, 1 / _SAMPLES)
        requests = count_requests(vectors, element_bytes, Points(values), weights)
        return requests.fewest, requests.touched

    def _first_copy(self, layout: TileLayout, register: int, ignored: Sequence[int]) -> list[Index]:
        """The conditions under which a register is at 0 along some dimensions, and no replica."""
        coordinates = layout.coordinates(self.places(layout)[register])
        return [
            x * -1 for x in (*(coordinates[dim] for dim in ignored), layout.replica(self.thread))
        ]

    def _ignored_by(self, address: Index) -> list[int]:
        """The dimensions along which an address does not change within a tile."""
        steps = [Dim(-1 - position, size) for position, size in enumerate(self.tile)]
        point = {
            dim: Index.of(number) * step.extent + Index.of(step)
            for dim, number, step in zip(self.dims, self.tile_numbers, steps, strict=True)
        }
        varying = address.substitute(point).dims
        return [position for position, step in enumerate(steps) if step not in varying]
